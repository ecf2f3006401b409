"""Spearman's and Pearson's correlations, and the root mean squared error."""

import numpy as np

from bertsmith.metrics.jackknife import Floats, Groups


def regression_scores(expected: Floats, predicted: Floats, groups: Groups | None) -> Floats:
    """Jackknife scores for each of the three. Ranks do not add up, so every subset is scored."""
    if groups is None:
        return np.array([_scores(expected, predicted)]).T
    subsets = (groups != group for group in range(groups.max() + 2))
    return np.array([_scores(expected[kept], predicted[kept]) for kept in subsets]).T


def _scores(expected: Floats, predicted: Floats) -> tuple[float, float, float]:
    rmse = float(np.sqrt(np.mean((expected - predicted) ** 2)))
    return _pearson(_ranks(expected), _ranks(predicted)), _pearson(expected, predicted), rmse


def _ranks(values: Floats) -> Floats:
    """Ties share their mean rank. SciPy has this, but takes a second to import."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - (counts - 1) / 2)[inverse])


def _pearson(first: Floats, second: Floats) -> float:
    varied = np.ptp(first) > 0 and np.ptp(second) > 0
    return float(np.corrcoef(first, second)[0, 1]) if varied else 0.0
