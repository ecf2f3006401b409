"""Sums and counts with each group of rows left out in turn, from which intervals are computed.

Every array here has an entry for each group that is left out, and a last one for all rows. With
`groups=None` it has only that last entry, so one formula gives both a score and its jackknife.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Groups = NDArray[np.intp]


class LabelPair(NamedTuple):
    """One class, label or entity that was expected, or predicted with this score, or both."""

    expected: str | None
    predicted: str | None
    score: float = 0


class ConfusionCounts(NamedTuple):
    """The arrays have a column for each class."""

    classes: list[str]
    correct: Floats
    expected: Floats
    predicted: Floats

    @property
    def f1(self) -> Floats:
        return f1_score(self.correct, self.expected, self.predicted)

    @property
    def micro_f1(self) -> Floats:
        return f1_score(self.correct.sum(1), self.expected.sum(1), self.predicted.sum(1))

    @property
    def macro_f1(self) -> Floats:
        return ratio(self.f1.sum(1), (self.expected + self.predicted > 0).sum(1))


def f1_score(correct: Floats, expected: Floats, predicted: Floats) -> Floats:
    return ratio(2 * correct, expected + predicted)


def sums(groups: Groups | None, values: ArrayLike) -> Floats:
    if groups is None:
        return np.atleast_1d(np.sum(values, dtype=np.float64))
    by_group = np.bincount(groups, np.asarray(values, np.float64), groups.max() + 2)
    return np.asarray(by_group.sum() - by_group)


def means(groups: Groups | None, values: ArrayLike) -> Floats:
    return ratio(sums(groups, values), sums(groups, np.ones(np.size(values))))


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Floats:
    """0 where both are 0."""
    return np.asarray(numerator / np.where(denominator, denominator, 1))


def count_confusions(
    outcomes: Sequence[Iterable[Sequence[Any]]], groups: Groups | None
) -> ConfusionCounts:
    """`outcomes` has each row's (expected, predicted) pairs, where None is no class."""
    row_groups = [0] * len(outcomes) if groups is None else groups.tolist()
    cells = Counter(
        (group, pair[0], pair[1])
        for group, row in zip(row_groups, outcomes, strict=True)
        for pair in row
    )
    classes = sorted({name for cell in cells for name in cell[1:] if name is not None})
    columns = {name: column for column, name in enumerate(classes)}
    counts = np.zeros((3, max(row_groups, default=0) + 2, len(classes)))
    for (group, expected, predicted), count in cells.items():
        correct = expected if predicted == expected else None
        for kind, name in enumerate((correct, expected, predicted)):
            if name is not None:
                counts[kind, group, columns[name]] += count
    left_out = counts.sum(axis=1, keepdims=True) - counts
    return ConfusionCounts(classes, *(left_out[:, -1:] if groups is None else left_out))
