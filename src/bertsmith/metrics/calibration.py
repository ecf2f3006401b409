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


def logit_levels(logits: NDArray[Any]) -> tuple[float, float]:
    """The mean logit, and how far a row's largest stands above its mean, on average."""
    return float(logits.mean()), float((logits.max(axis=1) - logits.mean(axis=1)).mean())


def match_levels(logits: NDArray[Any], levels: tuple[float, float]) -> ShiftAndScale:
    """Carries a calibration over to a model that has since grown surer of the same rows.

    Without held-out rows, nothing else tells how much fine-tuning has sharpened its logits.
    """
    (mean, peak), (wanted_mean, wanted_peak) = logit_levels(logits), levels
    scale = wanted_peak / peak if min(peak, wanted_peak) > 0 else 1.0
    return round(wanted_mean - scale * mean, 3), round(scale, 3)
