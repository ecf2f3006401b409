"""How transformers feeds a checkpoint, by what its tokenizer declares."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bertsmith.models.config import read_config, sizes_of
from bertsmith.runtime.child_process import Child, Send, serve
from bertsmith.runtime.startup import do_without

# By a tokenizer's class. Asking transformers takes seconds.
_GIVES_TYPE_IDS = {"BertTokenizer": True, "BertTokenizerFast": True}


@dataclass(frozen=True)
class Conventions:
    max_length: int | None = None
    truncates_left: bool = False
    token_type_ids: bool = True


def read_conventions(folder: Path) -> Conventions:
    """Of a folder whose tokenizer transformers has saved."""
    options = json.loads((folder / "tokenizer_config.json").read_bytes())
    length = options.get("model_max_length")
    segments = sizes_of(read_config(folder)).segments
    return Conventions(
        max_length=max(int(length), 8) if isinstance(length, int | float) else None,
        truncates_left=options.get("truncation_side") == "left",
        token_type_ids=segments < 2 or _gives_type_ids(folder, options),
    )


def _gives_type_ids(folder: Path, options: dict[str, Any]) -> bool:
    if "model_input_names" in options:
        return "token_type_ids" in options["model_input_names"]
    name = str(options.get("tokenizer_class"))
    if name not in _GIVES_TYPE_IDS:
        with Child("Reading the tokenizer's input names", __name__, str(folder)) as child:
            [event] = child.events()
        _GIVES_TYPE_IDS[name] = "token_type_ids" in event["names"]
    return _GIVES_TYPE_IDS[name]


def _send_input_names(folder: Any, send: Send) -> None:
    do_without("torch", "sklearn", "pandas")
    from transformers import AutoTokenizer

    loaded = AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    send({"kind": "names", "names": list(loaded.model_input_names)})


if __name__ == "__main__":
    serve(_send_input_names)
