"""What a config.json says: whether the model can be run, and its sizes and dropout rates."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from bertsmith.errors import InputError
from bertsmith.models.families import FAMILIES, Family
from bertsmith.runtime.child_process import ChildProcess, SendEvent, child_main
from bertsmith.runtime.startup import block_imports

# A Hugging Face config.json.
ModelConfig = dict[str, Any]

# Settings that neither our own encoder nor transformers may run.
_REFUSED_KEYS = {
    "auto_map": "it comes with code of its own, which is never run",
    "quantization_config": "it is quantized",
    "is_decoder": "it is a decoder",
    "is_encoder_decoder": "it has a decoder",
    "add_cross_attention": "it is a decoder",
    "pruned_heads": "it has pruned heads, which transformers 5 no longer implements",
}
# Settings that change the arithmetic, with the only value that our own encoder implements.
_IMPLEMENTED = {
    "hidden_act": "gelu",
    "activation": "gelu",
    "position_embedding_type": "absolute",
    "sinusoidal_pos_embds": False,
    "is_decoder": False,
    "add_cross_attention": False,
    "pruned_heads": {},
    "quantization_config": None,
    "auto_map": None,
}
_BERT_DROPOUT_KEYS = ("hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout")
_DISTILBERT_DROPOUT_KEYS = ("dropout", "attention_dropout", "seq_classif_dropout", "qa_dropout")


@dataclass(frozen=True)
class DropoutRates:
    hidden: float
    attention: float
    # Before each head's output layer, by the head's name.
    head: Mapping[str, float]
    attention_out: float = 0.0
    before_pooler: float = 0.0


@dataclass(frozen=True)
class Sizes:
    """What is known of any encoder."""

    layers: int
    hidden: int
    vocabulary: int
    positions: int
    segments: int  # type_vocab_size, or 0 for a model without segment embeddings
    # RoBERTa counts positions from just above its padding token's id; the others from 0.
    position_pad_id: int | None

    @property
    def length_limit(self) -> int:
        return self.positions - (0 if self.position_pad_id is None else self.position_pad_id + 1)


@dataclass(frozen=True)
class Architecture(Sizes):
    """All that our own encoder needs."""

    family: Family
    heads: int
    intermediate: int
    norm_epsilon: float
    dropout: DropoutRates
    initializer_range: float


def read_config(folder: Path) -> ModelConfig:
    try:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"The model's config.json is damaged ({error}). Copy it again.") from error
    if not isinstance(config, dict):
        raise InputError("The model's config.json is not a JSON object. Copy it again.")
    return config


def model_type(config: Mapping[str, Any]) -> str:
    return str(config.get("model_type", "unknown"))


def why_unsupported_architecture(config: Mapping[str, Any]) -> str | None:
    """What keeps our own encoder from running this model; None when nothing does."""
    if model_type(config) not in FAMILIES:
        return f"its type is {model_type(config)!r}"
    for key, implemented in _IMPLEMENTED.items():
        if config.get(key) not in (None, implemented):
            return f"its config sets {key} to {config[key]!r}"
    return None


def parse_sizes(config: Mapping[str, Any]) -> Sizes:
    if not why_unsupported_architecture(config):
        return parse_architecture(config)

    def first_of(*keys: str, default: int) -> int:
        return next((int(config[key]) for key in keys if config.get(key)), default)

    positions = first_of("max_position_embeddings", default=512)
    return Sizes(
        layers=first_of("num_hidden_layers", "n_layers", default=12),
        hidden=first_of("hidden_size", "dim", "emb_dim", "d_model", default=768),
        vocabulary=first_of("vocab_size", default=2**31),
        positions=positions,
        segments=first_of("type_vocab_size", default=1),
        # RoBERTa's relatives can be told by their two spare positions, as in 514.
        position_pad_id=1 if positions % 8 == 2 else None,
    )


def with_dropout(config: ModelConfig, rate: float | None) -> ModelConfig:
    keys = _BERT_DROPOUT_KEYS + _DISTILBERT_DROPOUT_KEYS
    return config if rate is None else config | dict.fromkeys(keys, rate)


def parse_architecture(config: Mapping[str, Any]) -> Architecture:
    """Read a config. A key that it leaves out has transformers' default."""
    assert not why_unsupported_architecture(config)
    family = FAMILIES[model_type(config)]
    get = config.get
    distil, roberta = family.prefix == "distilbert", family.prefix == "roberta"
    return Architecture(
        family=family,
        layers=get("n_layers", 6) if distil else get("num_hidden_layers", 12),
        hidden=get("dim" if distil else "hidden_size", 768),
        heads=get("n_heads" if distil else "num_attention_heads", 12),
        intermediate=get("hidden_dim" if distil else "intermediate_size", 3072),
        vocabulary=get("vocab_size", 50265 if model_type(config) == "roberta" else 30522),
        positions=get("max_position_embeddings", 512),
        segments=0 if distil else get("type_vocab_size", 2),
        norm_epsilon=1e-12 if distil else get("layer_norm_eps", 1e-12),
        dropout=_parse_dropout(config, family),
        initializer_range=get("initializer_range", 0.02),
        position_pad_id=get("pad_token_id", 1) if roberta else None,
    )


def _parse_dropout(config: Mapping[str, Any], family: Family) -> DropoutRates:
    get = config.get
    if family.prefix == "distilbert":
        hidden, sequence = get("dropout", 0.1), get("seq_classif_dropout", 0.2)
        heads = {"sequence": sequence, "span": get("qa_dropout", 0.1), "token": hidden}
        return DropoutRates(hidden, get("attention_dropout", 0.1), heads)
    hidden = get("hidden_dropout_prob", 0.1)
    head = hidden if get("classifier_dropout") is None else config["classifier_dropout"]
    return DropoutRates(
        hidden=hidden,
        attention=get("attention_probs_dropout_prob", 0.1),
        head={"sequence": head, "token": head},
        attention_out=hidden,
        before_pooler=head if family.prefix == "roberta" else 0.0,
    )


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
