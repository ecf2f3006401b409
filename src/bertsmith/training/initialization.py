"""The weights that training starts from: the base model's, with its head kept or replaced."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bertsmith.data.labels import canonical_label
from bertsmith.engines.packing import Ints
from bertsmith.metrics.calibration import ShiftAndScale
from bertsmith.models.config import ModelConfig, parse_architecture, read_config
from bertsmith.models.heads import HEADS, OUTPUT_LAYER, Weights, init_dense
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.models.losses import Floats
from bertsmith.models.weights import read_weights
from bertsmith.objectives import get_objective
from bertsmith.objectives.checkpoint_head import (
    checkpoint_head_name,
    checkpoint_labels,
    has_one_logit,
)

if TYPE_CHECKING:
    from bertsmith.engines.torch.transformers_model import TransformersModel

Bias = Floats | float
_NEW_MASKED_HEAD = "The base model has no masked language model head, so a new one is initialized."
_REPLACED_HEAD = "The base model's head is for other labels, so a new head of {} replaces it."


def init_weights(
    base: Path,
    config: InferenceConfig,
    seed: int,
    bias: Bias = 0.0,
    model_config: ModelConfig | None = None,
) -> tuple[Weights, list[str]]:
    """For our own encoder, with any warning about the head. A new output layer gets `bias`."""
    model_config, objective = model_config or read_config(base), get_objective(config.objective)
    architecture, rng = parse_architecture(model_config), np.random.default_rng(seed)
    head, outputs = HEADS[objective.head], objective.num_outputs(config)
    weights = read_weights(base, architecture, objective.head)
    weights |= (new := head.init_missing(weights, architecture, rng))
    if head.tied:
        return weights, [_NEW_MASKED_HEAD] if new else []

    old_outputs, order = len(weights.get("head.bias", ())), _output_order(model_config, config)
    if keeps_one_logit(model_config, config) and old_outputs == 1:
        layer = _from_one_logit(weights["head.weight"], weights["head.bias"], outputs)
        return weights | dict(zip(OUTPUT_LAYER, layer, strict=True)), []
    if order and old_outputs == outputs:
        return weights | {name: weights[name][order] for name in OUTPUT_LAYER}, []
    replaced = _has_task_head(model_config) or "head.weight" in weights
    weights |= init_dense("head", outputs, architecture, rng)
    weights["head.bias"] += bias
    return weights, [_REPLACED_HEAD.format(outputs)] if replaced else []


def init_network(
    base: Path, config: InferenceConfig, seed: int, dropout: float | None, bias: Bias = 0.0
) -> tuple["TransformersModel", list[str]]:
    """The same, for any other encoder, which transformers builds."""
    from bertsmith.engines.torch.transformers_model import load_base, load_fine_tuned

    model_config, objective = read_config(base), get_objective(config.objective)
    outputs = objective.num_outputs(config)
    model, missing = load_base(base, objective.head, outputs, seed, dropout)
    if model.head.tied:
        return model, [_NEW_MASKED_HEAD] if missing else []
    if keeps_one_logit(model_config, config):
        source = model if outputs == 1 else load_fine_tuned(base, objective.head)
        model.set_output_layer(outputs, *_from_one_logit(*source.output_layer(1), outputs))
        return model, []
    if order := _output_order(model_config, config):
        model.set_output_layer(outputs, *(x[order] for x in model.output_layer(outputs)))
        return model, []
    model.set_output_layer(outputs, None, bias)
    return model, [_REPLACED_HEAD.format(outputs)] if _has_task_head(model_config) else []


def keeps_one_logit(model_config: ModelConfig, config: InferenceConfig) -> bool:
    """A cross-encoder's score, or a regression's, can serve as a value or to tell two classes."""
    objective = get_objective(config.objective)
    return has_one_logit(model_config) and objective.can_reuse_single_logit(config)


def fit_one_logit(logits: Floats, targets: Ints) -> ShiftAndScale:
    """Fits such a head to the data: a regression's units, or which class scores high."""
    if logits.shape[1] == 2:
        scores = logits[:, 1] - logits[:, 0]
        return 0.0, -1.0 if (scores * (targets - targets.mean())).sum() < 0 else 1.0
    scores, values = logits[:, 0].astype(np.float64), targets.view(np.float32)
    covariance = float(((scores - scores.mean()) * values).mean())
    slope = covariance / scores.var() if scores.var() else 1.0
    return float(values.mean() - slope * scores.mean()), float(slope)


def _from_one_logit(kernel: Floats, bias: Floats, outputs: int) -> tuple[Floats, Floats]:
    """For two classes, an output layer whose softmax is that logit's sigmoid."""
    if outputs == 1:
        return kernel, bias
    halves = np.array([-0.5, 0.5], np.float32)
    return halves[:, None] * kernel, halves * bias


def _has_task_head(model_config: ModelConfig) -> bool:
    return (head := checkpoint_head_name(model_config)) is not None and not HEADS[head].tied


def _output_order(model_config: ModelConfig, config: InferenceConfig) -> list[int] | None:
    """Which of the base model's outputs serves each of ours. None if its head is of no use."""
    head = get_objective(config.objective).head
    if checkpoint_head_name(model_config) != head or config.scale:
        return None
    if (columns := len(HEADS[head].output_names)) > 1:  # they stand for no labels
        return list(range(columns))
    old = [canonical_label(name) for name in checkpoint_labels(model_config)]
    new = [canonical_label(name) for name in config.labels]
    return [old.index(name) for name in new] if sorted(old) == sorted(new) else None
