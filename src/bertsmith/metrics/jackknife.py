"""Scores without each group of rows in turn, from which intervals are worked out.

Every array here has a place for each group that is left out, and a last one for all rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Groups = NDArray[np.intp]


class Mark(NamedTuple):
    """One class, label or entity that was expected, or given with this score, or both."""

    expected: str | None
    given: str | None
    score: float = 0


class Tally(NamedTuple):
    """The arrays have a column for each class."""

    classes: list[str]
    right: Floats
    expected: Floats
    given: Floats

    @property
    def f1(self) -> Floats:
        return ratio(2 * self.right, self.expected + self.given)

    @property
    def micro_f1(self) -> Floats:
        return ratio(2 * self.right.sum(1), self.expected.sum(1) + self.given.sum(1))

    @property
    def macro_f1(self) -> Floats:
        return ratio(self.f1.sum(1), (self.expected + self.given > 0).sum(1))


def sums(groups: Groups, values: ArrayLike) -> Floats:
    each = np.bincount(groups, np.asarray(values, np.float64), groups.max() + 2)
    return np.asarray(each.sum() - each)


def means(groups: Groups, values: ArrayLike) -> Floats:
    return ratio(sums(groups, values), sums(groups, np.ones(len(groups))))


def ratio(above: ArrayLike, below: ArrayLike) -> Floats:
    return np.asarray(above / np.where(below, below, 1))


def tally(marks: Sequence[Sequence[Mark]], groups: Groups) -> Tally:
    """`marks` has each row's."""
    named = {name for row in marks for mark in row for name in mark[:2]}
    classes = sorted(name for name in named if isinstance(name, str))
    columns = {name: column for column, name in enumerate(classes)}
    counts = np.zeros((3, groups.max() + 2, len(classes)))
    for group, row in zip(groups.tolist(), marks, strict=True):
        for expected, given, _ in row:
            for kind, name in enumerate([given if given == expected else None, expected, given]):
                if name is not None:
                    counts[kind, group, columns[name]] += 1
    return Tally(classes, *(counts.sum(axis=1, keepdims=True) - counts))
