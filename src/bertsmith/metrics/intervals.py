"""95% intervals for a score, and for the difference of two scores on the same rows.

They come from a jackknife over groups of rows. That serves every metric alike, keeps rows that
share a text or a passage together, and draws no random numbers.
"""

from collections.abc import Sequence

import numpy as np

from bertsmith.metrics.jackknife import Floats, Groups

LEVEL = 0.95
MIN_GROUPS = 5
# With fewer, one row moves a score by over 0.05.
MIN_ROWS = 20
# More would not change the interval's second digit.
_MAX_GROUPS = 200


def assign_groups(units: Sequence[str] | Groups) -> Groups:
    """A group for each row. Rows of one unit share it."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(x, len(numbers)) % _MAX_GROUPS for x in units], np.intp)


def wilson_interval(scores: Floats, rows: int) -> tuple[float, float]:
    """For a score from 0 to 1: Wilson's interval, which keeps a width when every row is right."""
    score, variance, quantile = scores[-1], _variance(scores), _quantile(scores)
    size = score * (1 - score) / variance if variance > 0 and 0 < score < 1 else rows
    center = score + quantile**2 / (2 * size)
    half_width = quantile * np.sqrt(score * (1 - score) / size + (quantile / (2 * size)) ** 2)
    scale = 1 + quantile**2 / size
    low, high = float((center - half_width) / scale), float((center + half_width) / scale)
    return clip_interval((low, high), 0.0, 1.0)


def t_interval(scores: Floats, one_row: float = 0) -> tuple[float, float]:
    """`one_row` is what a single row can move the score by.

    That much uncertainty is always added. Otherwise two models that agree on twenty rows would
    count as proven equal.
    """
    half_width = _quantile(scores) * np.sqrt(_variance(scores) + one_row**2)
    return float(scores[-1] - half_width), float(scores[-1] + half_width)


def clip_interval(interval: Sequence[float], low: float, high: float) -> tuple[float, float]:
    return max(interval[0], low), min(interval[1], high)


def _variance(scores: Floats) -> float:
    return float((len(scores) - 2) * scores[:-1].var())


def _quantile(scores: Floats) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(max(len(scores) - 2, 1), (1 + LEVEL) / 2))
