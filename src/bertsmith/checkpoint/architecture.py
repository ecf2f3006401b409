"""An encoder's sizes and dropout rates, read from its config.json."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bertsmith.checkpoint.families import FAMILIES, Family
from bertsmith.errors import InputError

Config = dict[str, Any]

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


@dataclass(frozen=True)
class Dropout:
    hidden: float
    attention: float
    attention_out: float
    before_pooler: float
    sequence_head: float
    span_head: float


@dataclass(frozen=True)
class Architecture:
    family: Family
    layers: int
    hidden: int
    heads: int
    intermediate: int
    vocabulary: int
    positions: int
    segments: int
    norm_epsilon: float
    dropout: Dropout
    initializer_range: float
    # RoBERTa counts positions from just above its padding token's id; the others from 0.
    position_pad_id: int | None

    @property
    def length_limit(self) -> int:
        return self.positions - (0 if self.position_pad_id is None else self.position_pad_id + 1)


def read_config(folder: Path) -> Config:
    try:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"The model's config.json is damaged ({error}). Copy it again.") from error
    if not isinstance(config, dict):
        raise InputError("The model's config.json is not a JSON object. Copy it again.")
    return config


def model_type(config: Mapping[str, Any]) -> str:
    return str(config.get("model_type", "unknown"))


def why_not_built_in(config: Mapping[str, Any]) -> str | None:
    """What keeps our own encoder from running this model; None when nothing does."""
    if model_type(config) not in FAMILIES:
        return f"its type is {model_type(config)!r}"
    for key, implemented in _IMPLEMENTED.items():
        if config.get(key) not in (None, implemented):
            return f"its config sets {key} to {config[key]!r}"
    return None


def architecture_of(config: Mapping[str, Any]) -> Architecture:
    """Read a config. A key that it leaves out has transformers' default."""
    if reason := why_not_built_in(config):
        raise InputError(
            f"The model is not supported: {reason}. "
            "Choose a standard BERT, DistilBERT, RoBERTa or XLM-R model."
        )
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
        dropout=_dropout(config, family),
        initializer_range=get("initializer_range", 0.02),
        position_pad_id=get("pad_token_id", 1) if roberta else None,
    )


def _dropout(config: Mapping[str, Any], family: Family) -> Dropout:
    get = config.get
    if family.prefix == "distilbert":
        return Dropout(
            hidden=get("dropout", 0.1),
            attention=get("attention_dropout", 0.1),
            attention_out=0.0,
            before_pooler=0.0,
            sequence_head=get("seq_classif_dropout", 0.2),
            span_head=get("qa_dropout", 0.1),
        )
    hidden = get("hidden_dropout_prob", 0.1)
    head = hidden if get("classifier_dropout") is None else config["classifier_dropout"]
    return Dropout(
        hidden=hidden,
        attention=get("attention_probs_dropout_prob", 0.1),
        attention_out=hidden,
        before_pooler=head if family.prefix == "roberta" else 0.0,
        sequence_head=head,
        span_head=0.0,
    )
