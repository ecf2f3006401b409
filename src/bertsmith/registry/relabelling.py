"""Notice labels that have changed their meaning since the champion was trained.

A model that has learned wrong labels wins on wrong labels, so scores cannot tell.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from bertsmith.data import labels
from bertsmith.data.examples import Example
from bertsmith.data.splits import content_of
from bertsmith.errors import listed
from bertsmith.objectives import objective_named
from bertsmith.objectives.analysis import FEWEST_ROWS
from bertsmith.objectives.base import Row
from bertsmith.objectives.scores import scores_of
from bertsmith.registry.row_hashes import Labelled, Prints, prints_of

# Shuffling changes half or more of the labels. Correcting mistakes changes fewer.
_MOST_OF_ALL = 1 / 3
_MOST_OF_A_CLASS = 1 / 2
_FEWEST_CHANGED = 3
# A value has changed when it moves by this share of the old values' standard deviation.
_MOVED = 0.5
# On new texts: the share of a class that goes to one other class, and a correlation.
_CONFUSED, _FEWEST_CONFUSED = 0.7, 4
_INVERTED = -0.5
_ADVICE = "Check the data, and promote by hand if that is meant"


def fingerprints(chunks: Iterable[Sequence[Example]]) -> Labelled:
    return Labelled(*map(np.concatenate, zip(*map(_of_chunk, chunks), strict=True)))


def _of_chunk(rows: Sequence[Example]) -> Labelled:
    inputs = [content_of(row) + labels.identity(row.get("question", "")) for row in rows]
    entities = [
        (f"{content}\0{_words(row, entity)}", labels.identity(entity["label"]))
        for content, row in zip(inputs, rows, strict=True)
        for entity in row.get("entities", ())
    ]
    return Labelled(
        inputs=prints_of(inputs),
        labels=prints_of(map(_label, rows)),
        values=np.array([row["value"] for row in rows if "value" in row], np.float64),
        spans=prints_of(span for span, _ in entities),
        types=prints_of(kind for _, kind in entities),
    )


def _label(row: Example) -> str:
    if "entities" in row:
        parts = [f"{_words(row, each)}\0{each['label']}" for each in row["entities"]]
    else:
        parts = row["answers"][:1] if "answers" in row else labels.of(row)
    return "\0".join(sorted(map(labels.identity, parts)))


def _words(row: Example, entity: Example) -> str:
    return labels.identity(row["text"][entity["start"] : entity["end"]])


def relabelled(old: Labelled, new: Labelled, row_numbers: Sequence[int]) -> str | None:
    """`row_numbers` are those of `new`, in its file."""
    shared = np.flatnonzero(np.isin(new.inputs, old.inputs))
    if not len(shared):
        return None
    if len(old.values) and len(new.values):
        texts, owners = np.unique(old.inputs, return_inverse=True)
        before = np.bincount(owners, old.values) / np.bincount(owners)
        owners = np.searchsorted(texts, new.inputs[shared])
        after = np.bincount(owners, new.values[shared])[owners] / np.bincount(owners)[owners]
        changed = abs(after - before[owners]) > _MOVED * old.values.std()
    else:
        changed = ~np.isin(new.inputs ^ new.labels, old.inputs ^ old.labels)[shared]
    if changed.sum() >= _FEWEST_CHANGED and changed.mean() > _MOST_OF_ALL:
        return (
            f"{changed.sum():,} of the {len(shared):,} texts that the champion had too, such as "
            f"row {row_numbers[shared[changed][0]]}, now have other labels. {_ADVICE}"
        )
    if swap := _swapped(old.inputs, old.labels, new.inputs, new.labels):
        moved, size = swap
        return (
            f"{len(moved):,} of the {size:,} texts of one class, such as row "
            f"{row_numbers[moved[0]]}, now have other labels, as when two classes are swapped. "
            f"{_ADVICE}"
        )
    if swap := _swapped(old.spans, old.types, new.spans, new.types):
        return (
            f"{len(swap[0]):,} of the {swap[1]:,} entities of one type now have other labels, as "
            f"when two types are swapped. {_ADVICE}"
        )
    return None


def _swapped(
    old_inputs: Prints, old_labels: Prints, inputs: Prints, new_labels: Prints
) -> tuple[list[int], int] | None:
    """The places of the items that have left a class which has lost most, and its size."""
    before = dict(zip(old_inputs.tolist(), old_labels.tolist(), strict=True))
    shared = np.flatnonzero(np.isin(inputs, old_inputs))
    was = np.array([before[item] for item in inputs[shared].tolist()], np.uint64)
    changed = ~np.isin(inputs ^ new_labels, old_inputs ^ old_labels)[shared]
    # Texts that move to a new class are no sign of a swap.
    moved = changed & np.isin(new_labels[shared], old_labels)
    _, classes, sizes = np.unique(was, return_inverse=True, return_counts=True)
    lost = np.bincount(classes, moved, len(sizes))
    for emptied in np.flatnonzero((lost >= _FEWEST_CHANGED) & (lost > _MOST_OF_A_CLASS * sizes)):
        return shared[moved & (classes == emptied)].tolist(), int(sizes[emptied])
    return None


def contradicted(objective: str, champions: Sequence[Row]) -> str | None:
    """For new texts, from the champion's predictions on them.

    Drift makes a model wrong at random. Only changed labels make it wrong the same way each time.
    """
    if len(champions) < FEWEST_ROWS:
        return None
    if objective == "regression":
        if (pearson := scores_of(objective, champions)["pearson"]) < _INVERTED:
            return (
                f"The champion's predictions run against these values (pearson {pearson:.2f}), as "
                f"when a scale is inverted. {_ADVICE}"
            )
        return None
    marks = [mark for row in champions for mark in objective_named(objective).marks(row)]
    sizes = Counter(mark.expected for mark in marks)
    taken_for = {
        expected: given
        for (expected, given), count in Counter(mark[:2] for mark in marks).items()
        if expected and given and given != expected
        if count >= max(_FEWEST_CONFUSED, _CONFUSED * sizes[expected])
    }
    for first in taken_for:
        cycle = [first]
        while (following := taken_for.get(cycle[-1])) and following not in cycle:
            cycle.append(following)
        if following == first:
            return (
                f"The champion takes {listed(cycle)} for one another on most rows, as when classes "
                f"are swapped. {_ADVICE}"
            )
    return None
