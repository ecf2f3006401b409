"""The weights that training starts from."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bertsmith.data.labels import identity
from bertsmith.engines.packing import Ints
from bertsmith.metrics.calibration import Units
from bertsmith.models.config import Config, architecture_of, read_config
from bertsmith.models.inference_config import Settings
from bertsmith.models.weights import Weights, new_dense, read_weights
from bertsmith.objectives import objective_named
from bertsmith.objectives.checkpoint_head import has_one_logit, head_of, labels_of

NEW_MASKED_HEAD = "The base model has no head for masked tokens, so a new one starts from nothing."


def starting_weights(
    base: Path, settings: Settings, seed: int, bias: Any = 0.0
) -> tuple[Weights, list[str]]:
    """The base model with a head for this task, and a warning if that replaces one it had.

    A new head starts with `bias`.
    """
    config, objective = read_config(base), objective_named(settings.objective)
    architecture, random = architecture_of(config), np.random.default_rng(seed)
    weights = read_weights(base, architecture, objective.head)
    if objective.head == "masked":
        new = new_dense("transform", architecture.hidden, architecture, random) | {
            "transform_norm.weight": np.ones(architecture.hidden, np.float32),
            "transform_norm.bias": np.zeros(architecture.hidden, np.float32),
            "vocabulary.bias": np.zeros(len(weights["words.weight"]), np.float32),
        }
        return (weights, []) if new.keys() <= weights.keys() else (weights | new, [NEW_MASKED_HEAD])
    if objective.head == "sequence" and "pooler.weight" not in weights:
        weights |= new_dense("pooler", architecture.hidden, architecture, random)

    outputs = objective.outputs(settings)
    order = kept_outputs(config, settings)
    if keeps_one_logit(config, settings) and len(weights.get("head.bias", ())) == 1:
        spread = from_one_logit(weights["head.weight"], weights["head.bias"], outputs)
        return weights | dict(zip(("head.weight", "head.bias"), spread, strict=True)), []
    if order and len(weights.get("head.bias", ())) == outputs:
        return weights | {key: weights[key][order] for key in ("head.weight", "head.bias")}, []
    warnings = [replaced_head(outputs)] if had_a_head(config) or "head.weight" in weights else []
    head = new_dense("head", outputs, architecture, random)
    head["head.bias"] += bias
    return weights | head, warnings


def had_a_head(config: Config) -> bool:
    return head_of(config) not in (None, "masked")


def in_units(kernel: Any, bias: Any, units: Units) -> tuple[Any, Any]:
    """A head that gives the data's own values, or calibrated logits."""
    shift, factor = units
    return kernel * factor, bias * factor + shift


def kept_outputs(config: Config, settings: Settings) -> list[int] | None:
    """Which of the base model's outputs serves each of ours. None if its head is of no use."""
    head = objective_named(settings.objective).head
    if head_of(config) != head or settings.scale:
        return None
    if head == "span":
        return [0, 1]
    old = [identity(name) for name in labels_of(config)]
    new = [identity(name) for name in settings.labels]
    return [old.index(name) for name in new] if sorted(old) == sorted(new) else None


def keeps_one_logit(config: Config, settings: Settings) -> bool:
    """A cross-encoder's score, or a regression's, can serve as a value or to tell two classes."""
    two_classes = settings.objective == "classification" and len(settings.labels) == 2
    return has_one_logit(config) and (two_classes or settings.objective == "regression")


def from_one_logit(kernel: Any, bias: Any, outputs: int) -> tuple[Any, Any]:
    """For two classes, a head whose softmax is that logit's sigmoid."""
    if outputs == 1:
        return kernel, bias
    halves = np.array([-0.5, 0.5], np.float32)
    return halves[:, None] * kernel, halves * bias


def fitted_units(logits: NDArray[np.float32], targets: Ints) -> Units:
    """What turns such a head to the data: a regression's units, or which class is the high one."""
    if logits.shape[1] == 2:
        scores = logits[:, 1] - logits[:, 0]
        return 0.0, -1.0 if (scores * (targets - targets.mean())).sum() < 0 else 1.0
    scores, values = logits[:, 0].astype(np.float64), targets.view(np.float32)
    covariance = float(((scores - scores.mean()) * values).mean())
    slope = covariance / scores.var() if scores.var() else 1.0
    return float(values.mean() - slope * scores.mean()), float(slope)


def replaced_head(outputs: int) -> str:
    return f"The base model's head is for other labels, so a new head of {outputs} replaces it."


class UsedWords:
    """The embedding rows that the data uses, as a smaller table to train.

    A row that no batch touches has no gradient, no momentum and no decay, so AdamW leaves it as it
    is. Leaving such rows out changes no result, and spares a third of DistilBERT's weights and two
    thirds of XLM-R's their update and its memory.
    """

    def __init__(self, vocabulary: int, token_chunks: Iterable[Ints]) -> None:
        used = np.zeros(vocabulary, bool)
        for tokens in token_chunks:
            used[tokens] = True
        self.ids = np.flatnonzero(used)
        self.rows: Ints = np.cumsum(used, dtype=np.int32) - 1

    def narrow(self, weights: Weights) -> Weights:
        return weights | {"words.weight": weights["words.weight"][self.ids]}

    def widen(self, trained: Weights, table: NDArray[np.float32]) -> Weights:
        """Fills the trained rows into `table`."""
        table[self.ids] = trained["words.weight"]
        return trained | {"words.weight": table}
