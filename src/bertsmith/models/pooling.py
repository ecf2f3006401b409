"""A sentence encoder's pooling, and the weights that give it to a stock checkpoint.

transformers' sequence heads read the first token. To make that the mean of all tokens, one more
encoder layer is added. Its queries and keys are zero, so attention is uniform over the real tokens,
and its values are so large that they drown the residual. No engine or export needs a new head.
"""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bertsmith.errors import InputError
from bertsmith.models.config import Architecture, ModelConfig, model_type, parse_architecture
from bertsmith.models.heads import Weights
from bertsmith.models.losses import Floats

Pooling = Literal["mean", "cls"]

# sentence-transformers' N_Pooling/config.json, under the name that it is stored by.
POOLING_FILE = "pooling_config.json"
SENTENCE_CONFIG_FILE = "sentence_bert_config.json"
# In config.json: the last layer only pools.
_POOLING_LAYER_KEY = "bertsmith_pooling_layer"
# The square root of the length only scales the mean, which is normalized anyway.
_MODES: dict[str, Pooling] = {"cls_token": "cls", "cls": "cls"}
_MODES |= dict.fromkeys(("mean_tokens", "mean", "mean_sqrt_len_tokens"), "mean")
# Small enough for tanh to be nearly linear. The offset does the same for ReLU.
_POOLER_SCALE, _RELU_OFFSET = 0.3, 0.75
# The residual is then a thousandth of the sum, which still fits float16.
_GAIN = 1024


@dataclass(frozen=True)
class SentenceEncoder:
    """What a model from sentence-transformers declares."""

    modes: tuple[str, ...]
    max_length: int | None

    @property
    def pooling(self) -> Pooling | None:
        """None for a pooling that a stock checkpoint cannot compute, such as the maximum."""
        return _MODES.get(self.modes[0]) if len(self.modes) == 1 else None


def read_sentence_encoder(folder: Path) -> SentenceEncoder | None:
    if not (folder / POOLING_FILE).exists():
        return None
    pooling = _read_json(folder / POOLING_FILE)
    modes = pooling.get("pooling_mode") or [
        key.removeprefix("pooling_mode_")
        for key, enabled in pooling.items()
        if key.startswith("pooling_mode_") and enabled
    ]
    length = _read_json(folder / SENTENCE_CONFIG_FILE).get("max_seq_length")
    length = length or _read_json(folder / "tokenizer_config.json").get("model_max_length")
    return SentenceEncoder(
        tuple([modes] if isinstance(modes, str) else map(str, modes)),
        max(int(length), 8) if isinstance(length, int | float) else None,
    )


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"The model's {path.name} is damaged ({error}). Copy it again.") from error


def has_pooling_layer(config: ModelConfig) -> bool:
    return bool(config.get(_POOLING_LAYER_KEY))


def with_fitted_head(config: ModelConfig, pooling: Pooling) -> ModelConfig:
    """The head gets no dropout, since it was fitted without."""
    distil = model_type(config) == "distilbert"
    config = config | {"seq_classif_dropout" if distil else "classifier_dropout": 0.0}
    return _add_layers(config, 1) | {_POOLING_LAYER_KEY: True} if pooling == "mean" else config


def without_pooling_layer(config: ModelConfig) -> ModelConfig:
    """For a head on each token, which that layer would make all alike."""
    if not has_pooling_layer(config):
        return config
    return {key: x for key, x in _add_layers(config, -1).items() if key != _POOLING_LAYER_KEY}


def _add_layers(config: ModelConfig, count: int) -> ModelConfig:
    key = "n_layers" if model_type(config) == "distilbert" else "num_hidden_layers"
    return config | {key: parse_architecture(config).layers + count}


class Pooler:
    """From pooled vectors to the output layer's input: centred, at a scale of their own."""

    def __init__(self, architecture: Architecture, pooling: Pooling, vectors: Floats) -> None:
        self.architecture, self.pooling = architecture, pooling
        self.center: Floats = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
        self.magnitude = _root_mean_square(vectors) or 1.0
        self.spread = max(_root_mean_square(vectors - self.center), 1e-3 * self.magnitude)
        self.is_relu = architecture.family.pooler_activation == "relu"

    def features(self, vectors: Floats) -> Floats:
        """What a model with `weights` computes."""
        states = (vectors - self.center) / np.float32(self.spread)
        if self.pooling == "mean":  # the added layer's LayerNorm
            states -= states.mean(axis=1, keepdims=True)
            states /= states.std(axis=1, keepdims=True) + 1e-6
        states *= _POOLER_SCALE
        return np.asarray(np.maximum(states + _RELU_OFFSET, 0) if self.is_relu else np.tanh(states))

    def weights(self) -> Weights:
        """The pooler's, and for the mean those of a layer after the architecture's last."""
        hidden, inner = self.architecture.hidden, self.architecture.intermediate
        identity, zeros = np.eye(hidden), np.zeros(hidden)
        offset = zeros + _RELU_OFFSET * self.is_relu
        modules: dict[str, tuple[Any, Any]]
        if self.pooling == "cls":
            scale = _POOLER_SCALE / self.spread
            modules = {"pooler": (scale * identity, offset - scale * self.center)}
        else:
            # Half of it in each matrix, as a power of two, which half precision holds exactly.
            gain = 2.0 ** round(math.log2(_GAIN * max(self.magnitude, 0.1) / self.spread) / 2)
            layer = {
                "query": (0 * identity, zeros),
                "key": (0 * identity, zeros),
                "value": (gain * identity, -gain * self.center),
                "attention_out": (gain * identity, zeros),
                "attention_norm": (zeros + 1, zeros),
                "up": (np.zeros((inner, hidden)), np.zeros(inner)),
                "down": (np.zeros((hidden, inner)), zeros),
                "output_norm": (zeros + 1, zeros),
            }
            modules = {f"{self.architecture.layers}.{name}": x for name, x in layer.items()}
            modules["pooler"] = _POOLER_SCALE * identity, offset
        return {
            f"{name}.{parameter}": values.astype(np.float32)
            for name, pair in modules.items()
            for parameter, values in zip(("weight", "bias"), pair, strict=True)
        }


def _root_mean_square(values: Floats) -> float:
    return math.sqrt(np.square(values).mean(dtype=np.float64))
