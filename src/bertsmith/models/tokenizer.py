"""A checkpoint's tokenizer, as one tokenizer.json that the `tokenizers` library runs."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from bertsmith.errors import InputError
from bertsmith.models.config import parse_sizes, read_config
from bertsmith.runtime.child_process import ChildProcess, SendEvent, child_main
from bertsmith.runtime.startup import block_imports, raise_gc_threshold

_SENTENCEPIECE_FILES = ("sentencepiece.bpe.model", "spm.model", "spiece.model")
_CONFIG_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
VOCABULARY_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", *_SENTENCEPIECE_FILES)
TOKENIZER_FILES = (*VOCABULARY_FILES, "merges.txt", *_CONFIG_FILES)
# By a tokenizer's class. Asking transformers takes seconds.
_RETURNS_TYPE_IDS = {"BertTokenizer": True, "BertTokenizerFast": True}


@dataclass(frozen=True)
class TokenizerDefaults:
    max_length: int | None = None
    truncates_left: bool = False
    token_type_ids: bool = True


def load_tokenizer(folder: Path) -> Tokenizer:
    try:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"The tokenizer in {folder} cannot be read: {error}.") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def standardize_tokenizer(folder: Path, vocab_size: int) -> None:
    """Have transformers write tokenizer.json, so that we tokenize exactly as it does.

    Many models ship only a vocabulary, and tokenizer_config.json can override a tokenizer.json.
    """
    with ChildProcess("Converting the tokenizer", __name__, ["convert", str(folder)]) as child:
        list(child.events())
    size = max(load_tokenizer(folder).get_vocab().values()) + 1
    if size > vocab_size:
        raise InputError(
            f"The model's tokenizer has {size:,} tokens but its weights only {vocab_size:,}. "
            "Check that both come from the same model."
        )


def read_tokenizer_defaults(folder: Path) -> TokenizerDefaults:
    """What transformers would use. It must have saved the tokenizer in `folder`."""
    options = json.loads((folder / "tokenizer_config.json").read_bytes())
    length = options.get("model_max_length")
    segments = parse_sizes(read_config(folder)).segments
    return TokenizerDefaults(
        max_length=max(int(length), 8) if isinstance(length, int | float) else None,
        truncates_left=options.get("truncation_side") == "left",
        token_type_ids=segments < 2 or _returns_type_ids(folder, options),
    )


def _returns_type_ids(folder: Path, options: dict[str, Any]) -> bool:
    if "model_input_names" in options:
        return "token_type_ids" in options["model_input_names"]
    name = str(options.get("tokenizer_class"))
    if name not in _RETURNS_TYPE_IDS:
        request = ["inspect", str(folder)]
        with ChildProcess("Reading the tokenizer's input names", __name__, request) as child:
            [event] = child.events()
        _RETURNS_TYPE_IDS[name] = "token_type_ids" in event["names"]
    return _RETURNS_TYPE_IDS[name]


def _load_in_child(request: list[str], send: SendEvent) -> None:
    action, folder = request
    raise_gc_threshold()
    block_imports("torch", "sklearn", "pandas")  # slow, and a tokenizer needs none of them
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False
        )
    except Exception as error:
        raise InputError(f"transformers cannot load the model's tokenizer: {error}") from error
    if action == "inspect":
        send({"kind": "names", "names": list(tokenizer.model_input_names)})
        return
    if not getattr(tokenizer, "is_fast", False):
        raise InputError(
            f"The model's {type(tokenizer).__name__} has no tokenizer.json form, so it cannot be "
            "exported. Choose a model with a fast tokenizer."
        )
    for name in TOKENIZER_FILES:
        Path(folder, name).unlink(missing_ok=True)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    child_main(_load_in_child)
