"""Count the scored rows that a model from an earlier run was trained on."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bertsmith.data.arrow import example_chunks
from bertsmith.data.splits import content_of
from bertsmith.recipe import Recipe
from bertsmith.registry import Ledger
from bertsmith.registry.ledger import PREFIX
from bertsmith.registry.row_hashes import Prints, Seen, prints_of
from bertsmith.steps.download import Downloads
from bertsmith.steps.reading import Examples
from bertsmith.store import Artifact, Built, Step, Store

_NOTE = "trained_on"


def note_training_rows(store: Store, model: Artifact, base: Artifact, train: Examples) -> None:
    note = {"key": train.artifact.key, "part": train.part, "base": _weights(base)}
    store.write_note(_NOTE, _weights(model), note)


def rows_trained_on(store: Store, recipe: Recipe, downloads: Downloads, scored: Examples) -> int:
    """0 also for a model that this store knows nothing of."""
    splits = list(_training_splits(store, _weights(downloads.model)))
    version = None
    if not splits and downloads.name.startswith(PREFIX):
        ledger, number = Ledger.named(store, downloads.name)
        version = ledger.files_of(ledger.version(number or 0))
    if not splits and not version:
        return 0

    def build(_: Path) -> Built:
        known = [Seen.read(version).learned] if version else [prints(store, x) for x in splits]
        return Built({"rows": int(np.isin(prints(store, scored), np.concatenate(known)).sum())})

    inputs = {
        "the training rows": [split.digest for split in splits] or downloads.model.digest,
        "the scored split": scored.digest,
    }
    step = Step("leakage", 1, inputs, f"{recipe.name}: look for training rows")
    return int(store.cached(step, build).facts["rows"])


def prints(store: Store, split: Examples) -> Prints:
    chunks = example_chunks(split.path(store))
    return np.concatenate([prints_of(map(content_of, chunk)) for chunk in chunks])


def _training_splits(store: Store, weights: str | None) -> Iterator[Examples]:
    """The model's own, and those of the models that it started from."""
    followed = set()
    while weights and weights not in followed and (note := store.read_note(_NOTE, weights)):
        if artifact := store.find("examples", note["key"]):
            yield Examples(artifact=artifact, part=note["part"])
        followed.add(weights)
        weights = note["base"]


def _weights(model: Artifact) -> str | None:
    return model.digest_of("model.safetensors") if "model.safetensors" in model.files else None
