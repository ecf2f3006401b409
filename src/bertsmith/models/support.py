"""Which models can be run at all: by our own encoder, or else by transformers."""

from functools import cache
from typing import Any

from bertsmith.errors import InputError
from bertsmith.models.config import ModelConfig, model_type
from bertsmith.models.families import FAMILIES
from bertsmith.runtime.child_process import ChildProcess, SendEvent, child_main
from bertsmith.runtime.startup import block_imports

_REFUSED_KEYS = {
    "auto_map": "it comes with code of its own, which is never run",
    "quantization_config": "it is quantized",
    "is_decoder": "it is a decoder",
    "is_encoder_decoder": "it has a decoder",
    "add_cross_attention": "it is a decoder",
    "pruned_heads": "it has pruned heads, which transformers 5 no longer implements",
}


def check_supported(config: ModelConfig) -> None:
    reason = next((reason for key, reason in _REFUSED_KEYS.items() if config.get(key)), None)
    if str(config.get("position_embedding_type")).startswith("relative_key"):
        # transformers 5 would load it, drop those weights and predict wrongly.
        reason = "it has BERT's relative positions, which transformers 5 no longer implements"
    name = model_type(config)
    if not reason and name not in FAMILIES and name not in _encoder_types():
        reason = f"its type is {name!r}, which in transformers is no text encoder"
    if reason:
        raise InputError(
            f"The model is not supported: {reason}. Choose an encoder such as BERT, RoBERTa, "
            "DeBERTa or ModernBERT."
        )


@cache
def _encoder_types() -> list[str]:
    with ChildProcess("Listing transformers' model types", __name__, None) as child:
        [event] = child.events()
    return list(event["types"])


def _send_encoder_types(_: Any, send: SendEvent) -> None:
    block_imports("torch")
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    send({"kind": "types", "types": list(MODEL_FOR_MASKED_LM_MAPPING_NAMES)})


if __name__ == "__main__":
    child_main(_send_encoder_types)
