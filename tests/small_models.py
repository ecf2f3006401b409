"""Small random models of each family, with tokenizers of each family's kind."""

import csv
import json
import re
import shutil
import string

from bertsmith.examples import TICKETS

FAMILIES = ["bert", "distilbert", "roberta", "xlm-roberta"]
LABELS = ["low", "middle", "high"]
TAGS = ["O", "B-team", "I-team", "B-thing", "I-thing"]


def tickets():
    with TICKETS.open(encoding="utf-8", newline="") as file:
        return [(row["text"], row["label"]) for row in csv.DictReader(file)]


def build_tokenizer(family):
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    words = sorted({word for text, _ in tickets() for word in re.findall(r"[a-z]+", text.lower())})
    letters = string.ascii_lowercase + string.digits + string.punctuation
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if family == "roberta":
        merges = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("i", "n"), ("e", "r"), ("Ġ", "a")]
        tokens = special + sorted(ByteLevel.alphabet()) + ["".join(pair) for pair in merges]
        vocabulary = {token: number for number, token in enumerate(tokens)}
        return transformers.RobertaTokenizer(vocab=vocabulary, merges=merges)
    if family == "xlm-roberta":
        pieces = [*special, "▁", *letters, *string.ascii_uppercase, *(f"▁{w}" for w in words)]
        return transformers.XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces])
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *words, *"北京是首都"]
    tokens = dict.fromkeys([*tokens, *(f"##{letter}" for letter in letters)])
    kind = (
        transformers.DistilBertTokenizer if family == "distilbert" else transformers.BertTokenizer
    )
    return kind(vocab={token: number for number, token in enumerate(tokens)})


def auto_class(head):
    import transformers

    return {
        None: transformers.AutoModel,
        "sequence": transformers.AutoModelForSequenceClassification,
        "span": transformers.AutoModelForQuestionAnswering,
        "token": transformers.AutoModelForTokenClassification,
        "masked": transformers.AutoModelForMaskedLM,
    }[head]


def as_sentence_encoder(model, folder, mode="mean_tokens", max_length=128):
    """A copy with the files that sentence-transformers adds."""
    shutil.copytree(model, folder)
    (folder / "1_Pooling").mkdir()
    modes = {f"pooling_mode_{x}": x == mode for x in ("cls_token", "mean_tokens", "max_tokens")}
    (folder / "1_Pooling/config.json").write_text(json.dumps(modes))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": max_length}))
    (folder / "modules.json").write_text(json.dumps([{"path": ""}, {"path": "1_Pooling"}]))
    return folder


def rescale(folder, suffix, factor):
    """Multiply the weights whose names contain `suffix`, in place."""
    from safetensors.numpy import load_file, save_file

    weights = load_file(folder / "model.safetensors")
    changed = {name: x * factor for name, x in weights.items() if suffix in name}
    assert changed
    save_file(weights | changed, folder / "model.safetensors", {"format": "pt"})
    return folder


def files_of(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def save(folder, family, head, overrides):
    import torch
    import transformers

    tokenizer = build_tokenizer(family)
    if family == "distilbert":
        sizes = {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48}
    else:
        sizes = {
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "intermediate_size": 48,
        }
    if "roberta" in family:
        sizes |= {"type_vocab_size": 1, "layer_norm_eps": 1e-5, "max_position_embeddings": 514}
    if family == "modernbert":
        ids = {"pad": 0, "cls": 2, "sep": 3, "bos": 2, "eos": 3}
        sizes |= {f"{name}_token_id": number for name, number in ids.items()}
        sizes |= {"local_attention": 16}
    if family == "deberta-v2":
        sizes |= {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}
        sizes |= {"position_buckets": 16, "position_biased_input": False}
    if head == "sequence":
        sizes["id2label"] = dict(enumerate(LABELS))
    if head == "token":
        sizes["id2label"] = dict(enumerate(TAGS))
    # Wide enough that attention is far from uniform, so that a wrong mask would show.
    sizes |= {"vocab_size": len(tokenizer), "initializer_range": 0.2, **overrides}
    torch.manual_seed(0)
    model = auto_class(head).from_config(transformers.AutoConfig.for_model(family, **sizes))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:  # biases start at 0 and scales at 1, which would hide a swap
                parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
