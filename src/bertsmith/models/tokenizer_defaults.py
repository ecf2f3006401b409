"""The length, truncation side and inputs that transformers uses for a checkpoint's tokenizer."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bertsmith.models.config import parse_sizes, read_config
from bertsmith.models.tokenizer import load_with_transformers
from bertsmith.runtime.child_process import ChildProcess, SendEvent, child_main

# By a tokenizer's class. Asking transformers takes seconds.
_RETURNS_TYPE_IDS = {"BertTokenizer": True, "BertTokenizerFast": True}


@dataclass(frozen=True)
class TokenizerDefaults:
    max_length: int | None = None
    truncates_left: bool = False
    token_type_ids: bool = True


def read_tokenizer_defaults(folder: Path) -> TokenizerDefaults:
    """The tokenizer in `folder` must have been saved by transformers."""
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
        with ChildProcess("Reading the tokenizer's input names", __name__, str(folder)) as child:
            [event] = child.events()
        _RETURNS_TYPE_IDS[name] = "token_type_ids" in event["names"]
    return _RETURNS_TYPE_IDS[name]


def _send_input_names(folder: Any, send: SendEvent) -> None:
    send({"kind": "names", "names": list(load_with_transformers(folder).model_input_names)})


if __name__ == "__main__":
    child_main(_send_input_names)
