"""A metric's name, direction and range, and the confidence interval that suits that range."""

import math
from typing import NamedTuple

import numpy as np

from bertsmith.metrics.intervals import clip_interval, t_interval, wilson_interval
from bertsmith.metrics.jackknife import Floats


class Metric(NamedTuple):
    name: str
    greater_is_better: bool = True
    # A proportion by default. (-1, 1) is a correlation, and an error has no upper bound.
    range: tuple[float, float] = (0, 1)

    @property
    def is_unbounded(self) -> bool:
        """Such a metric is in the data's units, so a margin on it has to be relative."""
        return math.isinf(self.range[1])

    def interval(self, scores: Floats, rows: int) -> tuple[float, float]:
        """The 95% interval, from jackknife scores."""
        if self.range == (0, 1):
            return wilson_interval(scores, rows)
        if self.range == (-1, 1):  # symmetric after Fisher's transformation
            low, high = np.tanh(t_interval(np.arctanh(scores.clip(-0.999999, 0.999999))))
            return float(min(low, scores[-1])), float(max(high, scores[-1]))
        return clip_interval(t_interval(scores), min(self.range[0], 0), self.range[1])
