"""Temperature scaling, so that a score of 0.9 is right nine times in ten.

The scale is folded into the head's weights, so every export and `transformers` give the same
probabilities. It changes no prediction.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Logits become `shift + scale * logit`.
ShiftAndScale = tuple[float, float]

# A normal prior on the scale's logarithm. Without it, thirty rows that are all right would make
# the model certain of everything.
_LOG_SCALE_STD = 0.5
_MAX_LOG_SCALE = 3.0


def fit_calibration(
    log_loss: Callable[[float, float], NDArray[Any]], fit_shift: bool
) -> ShiftAndScale | None:
    """`log_loss` gives each prediction's, under a shift and a scale. None if there are none."""
    from scipy.optimize import minimize

    if not (count := len(log_loss(0, 1))):
        return None

    def cost(point: Any) -> float:
        scale, shift = np.exp(point[0]), point[1:].sum()
        total = log_loss(shift, scale).sum()
        return float(total + (point[0] / _LOG_SCALE_STD) ** 2 / 2 + shift**2 / 8) / count

    bounds = [(-_MAX_LOG_SCALE, _MAX_LOG_SCALE), *[(-10, 10)] * fit_shift]
    point = minimize(cost, np.zeros(len(bounds)), bounds=bounds).x
    # Rounded, so that the last digits of a sum cannot change the saved weights.
    return round(float(point[1:].sum()), 3), round(float(np.exp(point[0])), 3)
