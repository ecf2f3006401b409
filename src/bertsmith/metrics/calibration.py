"""Scale a model's logits so that a score of 0.9 is right nine times in ten.

The scale is folded into the head's weights, so every export and `transformers` give the same
probabilities. It changes no answer.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bertsmith.objectives.base import Logits, Objective
from bertsmith.objectives.windows import Window

# Logits become `shift + factor * logit`.
Units = tuple[float, float]

# How far the factor's logarithm is expected to lie from 0. Without this pull, thirty rows that are
# all right would make the model certain of everything.
_USUAL_CHANGE = 0.5
_LARGEST_CHANGE = 3.0


def calibration(
    objective: Objective, windows: Sequence[Window], logits: Sequence[Logits]
) -> Units | None:
    """None for a head that gives no probabilities, or whose weights are the embeddings."""
    if objective.loss == "squared" or objective.head == "masked":
        return None
    from scipy.optimize import minimize
    from scipy.special import logsumexp

    pairs, binary = list(zip(windows, logits, strict=True)), objective.loss == "binary"
    values: Any = np.vstack(logits).astype(np.float64)
    if binary:
        truth = np.zeros(values.shape, bool)
        for row, window in enumerate(windows):
            truth[row, window.targets] = True
    elif objective.loss == "span":
        values = np.full((len(logits), 2, max(map(len, logits))), -np.inf)
        for row, own in enumerate(logits):
            values[row, :, : len(own)] = own.T
        right = np.array([own[window.targets, [0, 1]] for window, own in pairs])
    else:
        targets = np.concatenate([window.targets for window in windows])
        values, targets = values[targets >= 0], targets[targets >= 0]
        right = values[np.arange(len(targets)), targets]
    if not len(values):
        return None

    def cost(point: Any) -> float:
        factor, shift = np.exp(point[0]), point[1:].sum()
        if binary:
            losses = np.logaddexp(0, np.where(truth, -1, 1) * (shift + factor * values))
        else:
            losses = logsumexp(factor * values, axis=-1) - factor * right
        return float(losses.sum() + (point[0] / _USUAL_CHANGE) ** 2 / 2 + shift**2 / 8) / len(
            values
        )

    # Class weights move every label's odds, which only a shift can undo.
    bounds = [(-_LARGEST_CHANGE, _LARGEST_CHANGE), *[(-10, 10)] * binary]
    point = minimize(cost, np.zeros(len(bounds)), bounds=bounds).x
    # Rounded, so that the last digits of a sum cannot change the saved weights.
    return round(float(point[1:].sum()), 3), round(float(np.exp(point[0])), 3)
