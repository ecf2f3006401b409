"""Split rows into train and validation, and take stratified samples.

Both go by a hash of each row's content. So duplicates fall on one side, the order of the file does
not matter, and rows keep their side when others are added. `units` has a name for each row, shared
by the rows that must stay together. `strata` has each row's class.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from bertsmith.errors import InputError

T = TypeVar("T")

VALIDATION_FRACTION = 0.1
# Choosing among a few checkpoints takes fewer rows than telling two good models apart.
SELECTION_FRACTION = 0.3
# A class with fewer distinct texts needs all of them for training.
_MIN_TEXTS_TO_HOLD_OUT = 5
FOLDS = 5


def split_by_hash(
    rows: Sequence[T], units: Iterable[str], strata: Iterable[str]
) -> tuple[list[T], list[T]]:
    """(train, validation). Every class is in train, and in validation unless it is very rare."""
    hashes = [_uniform_hash("split", unit) for unit in units]
    held_out = {value for value in hashes if value < VALIDATION_FRACTION}
    by_class: dict[str, set[float]] = defaultdict(set)
    for stratum, value in zip(strata, hashes, strict=True):
        by_class[stratum].add(value)

    # The one exception to rows keeping their side: a class that the hash left on one side gives
    # the other its nearest row, until a new row takes that place.
    absent = [x for x in by_class.values() if len(x) >= _MIN_TEXTS_TO_HOLD_OUT and not x & held_out]
    held_out.update(map(min, absent))
    if not held_out:
        largest = max(by_class.values(), key=len)
        held_out.add(min(largest))
    for name in sorted(by_class):
        if by_class[name] <= held_out:
            held_out.remove(max(by_class[name]))
    if not held_out:
        raise InputError(
            "There are too few distinct texts to set some aside for validation. "
            "Add rows, or name a file with --validation."
        )
    return partition(rows, (value in held_out for value in hashes))


def split_by_time(
    rows: Sequence[T], units: Sequence[str], times: Iterable[float]
) -> tuple[list[T], list[T]]:
    """(train, validation), with the newest rows held out. A unit goes where its oldest row does."""
    oldest: dict[str, float] = {}
    for unit, time in zip(units, times, strict=True):
        oldest[unit] = min(oldest.get(unit, math.inf), time)
    ordered = sorted(oldest[unit] for unit in units)
    if ordered[0] == ordered[-1]:
        raise InputError(
            "data.time: all rows have the same date, so none are the newest. Name another column."
        )
    newest = ordered[int((1 - VALIDATION_FRACTION) * len(ordered)) :]
    cutoff = next(time for time in newest if time > ordered[0])
    return partition(rows, (oldest[unit] >= cutoff for unit in units))


def assign_folds(units: Sequence[str], strata: Iterable[str]) -> list[int]:
    """Each row's fold. Units are dealt out in turn, class after class."""
    classes = dict(zip(units, strata, strict=True))
    order = sorted(classes, key=lambda unit: (classes[unit], _uniform_hash("fold", unit)))
    folds = {unit: index % FOLDS for index, unit in enumerate(order)}
    return [folds[unit] for unit in units]


def stratified_ranks(keys: Iterable[str], strata: Iterable[str]) -> list[float]:
    """From 0 to 1, so that the rows below any value have every class, in proportion."""
    queue = _sampling_queue(keys, strata)
    ranks = {index: position / len(queue) for position, index in enumerate(queue, start=1)}
    return [ranks[index] for index in range(len(queue))]


def selection_rows(validation: Sequence[T], units: Iterable[str]) -> list[T]:
    """The validation rows that select a challenger's checkpoint. The gate scores the rest."""
    hashes = [_uniform_hash("pick", unit) for unit in units]
    cutoff = max(SELECTION_FRACTION, min(hashes))
    return [row for row, value in zip(validation, hashes, strict=True) if value <= cutoff]


def stratified_sample(
    rows: Sequence[T], keys: Iterable[str], strata: Iterable[str], size: int
) -> list[T]:
    """`size` rows, in their order, with every class in proportion and at least once."""
    return [rows[index] for index in sorted(_sampling_queue(keys, strata)[:size])]


def _sampling_queue(keys: Iterable[str], strata: Iterable[str]) -> list[int]:
    by_class: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for index, (key, stratum) in enumerate(zip(keys, strata, strict=True)):
        by_class[stratum].append((_uniform_hash("sample", key), index))
    queue = sorted(
        (rank and (rank + 0.5) / len(members), value, index)
        for members in by_class.values()
        for rank, (value, index) in enumerate(sorted(members))
    )
    return [index for *_, index in queue]


def partition(rows: Sequence[T], held_out: Iterable[bool]) -> tuple[list[T], list[T]]:
    sides: tuple[list[T], list[T]] = ([], [])
    for row, side in zip(rows, held_out, strict=True):
        sides[side].append(row)
    return sides


def _uniform_hash(salt: str, content: str) -> float:
    digest = hashlib.blake2b(content.encode(), digest_size=8, person=salt.encode()).digest()
    return int.from_bytes(digest) / 2**64
