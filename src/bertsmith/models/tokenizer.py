"""A checkpoint's tokenizer, as one tokenizer.json that the `tokenizers` library runs."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from bertsmith.errors import InputError
from bertsmith.runtime.child_process import ChildProcess, SendEvent, child_main
from bertsmith.runtime.startup import block_imports, raise_gc_threshold

VOCABULARY_FILES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "sentencepiece.bpe.model",
    "spm.model",
    "spiece.model",
)
TOKENIZER_FILES = (
    *VOCABULARY_FILES,
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)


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
    with ChildProcess("Converting the tokenizer", __name__, str(folder)) as child:
        list(child.events())
    size = max(load_tokenizer(folder).get_vocab().values()) + 1
    if size > vocab_size:
        raise InputError(
            f"The model's tokenizer has {size:,} tokens but its weights only {vocab_size:,}. "
            "Check that both come from the same model."
        )


def load_with_transformers(folder: str) -> Any:
    """Only for a child process: it blocks the slow imports that a tokenizer does not need."""
    block_imports("torch", "sklearn", "pandas")
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    except Exception as error:
        raise InputError(f"transformers cannot load the model's tokenizer: {error}") from error


def _convert(folder: Any, _: SendEvent) -> None:
    raise_gc_threshold()
    tokenizer = load_with_transformers(folder)
    if not getattr(tokenizer, "is_fast", False):
        raise InputError(
            f"The model's {type(tokenizer).__name__} has no tokenizer.json form, so it cannot be "
            "exported. Choose a model with a fast tokenizer."
        )
    for name in TOKENIZER_FILES:
        Path(folder, name).unlink(missing_ok=True)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    child_main(_convert)
