"""Selective prediction: how accuracy rises as a model abstains on its least confident rows."""

from typing import NamedTuple

import numpy as np

from bertsmith.metrics.jackknife import Floats

# Standard errors. With none, half of all thresholds would miss their target on new rows.
_MARGIN = 1.0


class CoverageCurve(NamedTuple):
    """For each distinct score, the highest first: the predictions that have at least that score."""

    scores: Floats
    counts: Floats
    accuracy: Floats

    @classmethod
    def of(cls, scores: Floats, correct: Floats) -> "CoverageCurve":
        negated, bins = np.unique(-scores, return_inverse=True)
        counts = np.cumsum(np.bincount(bins), dtype=np.float64)
        return cls(-negated, counts, np.cumsum(np.bincount(bins, correct)) / counts)

    @property
    def coverage(self) -> Floats:
        return np.asarray(self.counts / self.counts[-1])

    @property
    def assured_accuracy(self) -> Floats:
        """The lower end of Wilson's interval."""
        n, p, z = self.counts, self.accuracy, _MARGIN
        spread = z * np.sqrt(p * (1 - p) / n + (z / n) ** 2 / 4)
        return np.asarray((p + z**2 / (2 * n) - spread) / (1 + z**2 / n))
