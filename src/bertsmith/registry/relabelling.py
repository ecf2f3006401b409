"""Detect labels that have changed their meaning since the champion was trained.

A model that has learned wrong labels wins on wrong labels, so scores cannot tell.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from bertsmith.data.labels import canonical_label
from bertsmith.errors import format_list
from bertsmith.metrics.intervals import MIN_ROWS
from bertsmith.objectives import get_objective
from bertsmith.objectives.base import Objective
from bertsmith.objectives.examples import Example, ScoredRow, duplicate_key
from bertsmith.registry import Version, row_hashes
from bertsmith.registry.leakage import hash_label_sets, read_chunks
from bertsmith.registry.row_hashes import Hashes, LabelHashes, fingerprints
from bertsmith.store import Store

# Shuffling changes half or more of the labels. Correcting mistakes changes fewer.
_MAX_CHANGED_OVERALL = 1 / 3
_MAX_CHANGED_IN_CLASS = 1 / 2
_MIN_CHANGED_ROWS = 3
# A value has changed when it moves by this many of the old values' standard deviations.
_VALUE_TOLERANCE = 0.5
# On new texts: the fraction of a class that is predicted as one other class.
_CONFUSED_FRACTION, _MIN_CONFUSED_ROWS = 0.7, 4
_ADVICE = "Check the data, and promote manually if that is intended"


def hash_labels(objective: str, chunks: Iterable[Sequence[Example]]) -> LabelHashes:
    hashes = (_hash_chunk(objective, chunk) for chunk in chunks)
    return LabelHashes(*map(np.concatenate, zip(*hashes, strict=True)))


def labels_of_version(store: Store, version: Version) -> LabelHashes:
    if stored := row_hashes.load_label_hashes(store, version):
        return stored
    # An older version has only its validation classes, unless the store still has its rows.
    digests = {version.data.get(f"{name}_rows") for name in ("train", "validation")}
    artifacts = store.iter_artifacts("examples")
    files = {file.sha256: x.file_ref(name) for x in artifacts for name, file in x.files.items()}
    if splits := [files[digest] for digest in files if digest in digests]:
        return hash_labels(version.objective, read_chunks(splits))
    (_, inputs, classes), empty = row_hashes.load_row_hashes(store, version), fingerprints([])
    if not get_objective(version.objective).classifies_texts:
        inputs = classes = empty
    return LabelHashes(inputs, classes, np.zeros(0), empty, empty)


def _hash_chunk(objective: str, rows: Sequence[Example]) -> LabelHashes:
    inputs = [duplicate_key(row) + canonical_label(row.get("question", "")) for row in rows]
    annotations = list(map(get_objective(objective).annotation, rows))
    spans = [(x, *span) for x, each in zip(inputs, annotations, strict=True) for span in each.spans]
    return LabelHashes(
        inputs=fingerprints(inputs),
        labels=hash_label_sets(each.labels for each in annotations),
        values=np.array([value for each in annotations for value in each.values], np.float64),
        spans=fingerprints(f"{content}\0{text}" for content, text, _ in spans),
        types=fingerprints(canonical_label(span_type) for *_, span_type in spans),
    )


def check_shared_texts(
    old: LabelHashes, new: LabelHashes, row_name: Callable[[int], str]
) -> str | None:
    """Compare the labels of the texts that both have. `row_name` takes an index of `new`."""
    shared = np.flatnonzero(np.isin(new.inputs, old.inputs))
    if not len(shared):
        return None
    if len(old.values) and len(new.values):  # each text's mean value, before and after
        texts, ids = np.unique(old.inputs, return_inverse=True)
        before = np.bincount(ids, old.values) / np.bincount(ids)
        ids = np.searchsorted(texts, new.inputs[shared])
        after = np.bincount(ids, new.values[shared])[ids] / np.bincount(ids)[ids]
        changed = abs(after - before[ids]) > _VALUE_TOLERANCE * old.values.std()
    else:
        changed = ~np.isin(new.inputs ^ new.labels, old.inputs ^ old.labels)[shared]
    if changed.sum() >= _MIN_CHANGED_ROWS and changed.mean() > _MAX_CHANGED_OVERALL:
        return (
            f"{changed.sum():,} of the {len(shared):,} texts that the champion had too, such as "
            f"row {row_name(shared[changed][0])}, now have other labels. {_ADVICE}"
        )
    if swap := _find_swap(old.inputs, old.labels, new.inputs, new.labels):
        items, groups = f"texts of one class, such as row {row_name(swap[0][0])},", "classes"
    elif swap := _find_swap(old.spans, old.types, new.spans, new.types):
        items, groups = "entities of one type", "types"
    else:
        return None
    return (
        f"{len(swap[0]):,} of the {swap[1]:,} {items} now have other labels, as when two {groups} "
        f"are swapped. {_ADVICE}"
    )


def _find_swap(
    old_inputs: Hashes, old_labels: Hashes, inputs: Hashes, new_labels: Hashes
) -> tuple[list[int], int] | None:
    """For a class that has lost most of its items: their indices, and the size of the class."""
    old_label_of = dict(zip(old_inputs.tolist(), old_labels.tolist(), strict=True))
    shared = np.flatnonzero(np.isin(inputs, old_inputs))
    before = np.array([old_label_of[item] for item in inputs[shared].tolist()], np.uint64)
    changed = ~np.isin(inputs ^ new_labels, old_inputs ^ old_labels)[shared]
    # Texts that move to a new class are no sign of a swap.
    moved = changed & np.isin(new_labels[shared], old_labels)
    _, classes, sizes = np.unique(before, return_inverse=True, return_counts=True)
    lost = np.bincount(classes, moved, len(sizes))
    for i in np.flatnonzero((lost >= _MIN_CHANGED_ROWS) & (lost > _MAX_CHANGED_IN_CLASS * sizes)):
        return shared[moved & (classes == i)].tolist(), int(sizes[i])
    return None


def check_new_texts(objective: Objective, champion_rows: Sequence[ScoredRow]) -> str | None:
    """Look for systematic errors in the champion's predictions on texts that it has not seen.

    Drift makes a model wrong at random. Only changed labels make it wrong the same way each time.
    """
    if len(champion_rows) < MIN_ROWS:
        return None
    if why := objective.why_inverted(champion_rows):
        return f"{why}. {_ADVICE}"
    pairs = [pair[:2] for row in champion_rows for pair in objective.label_pairs(row)]
    sizes = Counter(expected for expected, _ in pairs)
    predicted_as = {
        expected: predicted
        for (expected, predicted), count in Counter(pairs).items()
        if expected and predicted and predicted != expected
        if count >= max(_MIN_CONFUSED_ROWS, _CONFUSED_FRACTION * sizes[expected])
    }
    for first in predicted_as:
        cycle = [first]
        while (following := predicted_as.get(cycle[-1])) and following not in cycle:
            cycle.append(following)
        if following == first:
            return (
                f"The champion confuses {format_list(cycle)} with one another on most rows, as "
                f"when classes are swapped. {_ADVICE}"
            )
    return None
