"""Small random models of each family, with tokenizers of each family's kind."""

import csv
import re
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
