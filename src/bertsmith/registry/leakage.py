"""Track which rows a model has seen, to detect leakage into the rows that it is scored on."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from bertsmith.data.arrow import example_chunks
from bertsmith.data.labels import canonical_label
from bertsmith.models.inference_config import INFERENCE_CONFIG_FILE
from bertsmith.objectives.examples import Example, duplicate_key, example_classes
from bertsmith.registry import Ledger, resolve_model
from bertsmith.registry.row_hashes import Hashes, RowHashes, fingerprints, load_row_hashes
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.artifact import FileRef

_NOTE = "trained_on"
_WEIGHTS = "model.safetensors"


def read_chunks(splits: Iterable[FileRef]) -> Iterator[list[Example]]:
    return (chunk for split in splits for chunk in example_chunks(split.local_path()))


def hash_texts(splits: Iterable[FileRef]) -> Hashes:
    return np.concatenate([fingerprints(map(duplicate_key, rows)) for rows in read_chunks(splits)])


def hash_label_sets(label_sets: Iterable[Iterable[str]]) -> Hashes:
    return fingerprints("\0".join(sorted(map(canonical_label, names))) for names in label_sets)


def hash_rows(seen: list[FileRef], inherited: Hashes, validation: list[Example]) -> RowHashes:
    return RowHashes(
        seen=np.union1d(hash_texts(seen), inherited),
        validation=fingerprints(map(duplicate_key, validation)),
        validation_labels=hash_label_sets(map(example_classes, validation)),
    )


def inherited_rows(store: Store, name: str, base: Artifact, base_name: str) -> Hashes:
    """A model that starts from a registered version has seen that version's rows too."""
    if INFERENCE_CONFIG_FILE in base.files:
        ledger = resolve_model(base_name, store).ledger or Ledger(store, name)
        for version in ledger.versions_newest_first():
            if version.checkpoint[_WEIGHTS] == base.files.get(_WEIGHTS):
                return load_row_hashes(store, version).seen
    return fingerprints([])


def record_training_split(
    store: Store, model: Artifact, base: Artifact, examples: Artifact, part: str
) -> None:
    note = {"key": examples.key, "part": part, "base": _weights_digest(base)}
    store.put_record(_NOTE, _weights_digest(model), note)


def count_leaked_rows(store: Store, model: Artifact, name: str, scored: FileRef, run: str) -> int:
    """The scored rows that the model trained on. 0 also if this store knows nothing of it."""
    splits = training_splits(store, model)
    version = None if splits else resolve_model(name, store).version
    if not splits and not version:
        return 0

    def build(_: Path) -> StepOutput:
        seen = load_row_hashes(store, version).seen if version else hash_texts(splits)
        return StepOutput({"rows": int(np.isin(hash_texts([scored]), seen).sum())})

    inputs = {
        "the training rows": [split.file.sha256 for split in splits] or model.digest,
        "the scored split": scored.file.sha256,
    }
    step = Step("leakage", 1, inputs, f"{run}: look for training rows")
    return int(store.get_or_build(step, build).metadata["rows"])


def training_splits(store: Store, model: Artifact) -> list[FileRef]:
    """The model's own, and those of the models that it started from."""
    splits, visited, weights = [], set(), _weights_digest(model)
    while weights and weights not in visited and (note := store.get_record(_NOTE, weights)):
        if artifact := store.find("examples", note["key"]):
            splits.append(artifact.file_ref(f"{note['part']}.arrow"))
        visited.add(weights)
        weights = note["base"]
    return splits


def find_fine_tune(store: Store, model: Artifact) -> Artifact | None:
    """The step that trained these weights, if the store still has it."""
    weights, trained = _weights_digest(model), store.iter_artifacts("fine_tune")
    return next((step for step in trained if _weights_digest(step) == weights), None)


def _weights_digest(model: Artifact) -> str | None:
    return model.digest_of(_WEIGHTS) if _WEIGHTS in model.files else None
