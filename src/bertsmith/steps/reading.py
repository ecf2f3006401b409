"""The first half of tokenize: read downloaded files into stored splits."""

import json
import logging
from pathlib import Path

from pydantic import BaseModel

from bertsmith.data.arrow import example_chunks, load_examples, write_examples
from bertsmith.data.splits import selection_rows
from bertsmith.export.sample_rows import sample_examples
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives import get_objective
from bertsmith.objectives.dataset import Schema
from bertsmith.objectives.examples import Example, group_keys
from bertsmith.recipe import Recipe
from bertsmith.results import SplitResult
from bertsmith.sources.download import DataFiles
from bertsmith.steps.splitting import Split, scoring_split, training_splits
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.digests import digest_of_values
from bertsmith.store.file_ref import FileRef

_SOURCE_KEYS = {"train", "validation", "test", "allow_stale"}
_TRAINING_KEYS = {"group", "time", "day_first", "max_train_rows"}
# Of a scored file. Beside its rows, because they change its interval and no model or prediction.
_GROUPS_FILE = "groups.json"
# The name under which the selection split is stored and hashed.
SELECTION_SPLIT = "picking"

log = logging.getLogger(__name__)


class StoredExamples(BaseModel):
    """One split in an artifact that may hold two."""

    artifact: Artifact
    part: str

    @property
    def digest(self) -> str:
        return self.artifact.digest_of(f"{self.part}.arrow")

    @property
    def counts(self) -> SplitResult:
        return SplitResult(**self.artifact.metadata["splits"][self.part])

    @property
    def file_ref(self) -> FileRef:
        return self.artifact.file_ref(f"{self.part}.arrow")

    def path(self, store: Store) -> Path:
        return store.local_path(self.artifact) / f"{self.part}.arrow"

    @property
    def groups_digest(self) -> str | None:
        return (
            self.artifact.digest_of(_GROUPS_FILE) if _GROUPS_FILE in self.artifact.files else None
        )

    def load_with_groups(self, store: Store) -> list[Example]:
        examples: list[Example] = load_examples(self.path(store))
        if not self.groups_digest:
            return examples
        groups = json.loads((store.local_path(self.artifact) / _GROUPS_FILE).read_bytes())
        return [{**row, "group": group} for row, group in zip(examples, groups, strict=True)]


def read_training(
    store: Store, recipe: Recipe, files: DataFiles
) -> tuple[Schema, dict[str, StoredExamples]]:
    def build(folder: Path) -> StepOutput:
        schema, splits = training_splits(files.open(store), recipe.data, recipe.objective)
        built = _write_splits(folder, schema.objective, splits)
        return StepOutput({"schema": schema.model_dump(), **built.metadata}, built.warnings)

    inputs = {
        "the training file": files.artifact.digest,
        "objective": recipe.objective,
        "cutting validation from train": recipe.data.validation is None,
        **_data_keys(recipe, _SOURCE_KEYS),
    }
    artifact = store.get_or_build(Step("examples", 2, inputs, f"{recipe.name}: read train"), build)
    schema = Schema(**artifact.metadata["schema"])
    log.info("Read as %s.", artifact.metadata["findings"]["read_as"])
    return schema, {
        name: StoredExamples(artifact=artifact, part=name) for name in artifact.metadata["splits"]
    }


def read_scoring(
    store: Store,
    recipe: Recipe,
    name: str,
    files: DataFiles,
    schema: Schema,
    train: StoredExamples | None,
) -> StoredExamples:
    def build(folder: Path) -> StepOutput:
        split = scoring_split(files.open(store), recipe.data, schema)
        if any(groups := [row.pop("group", "") for row in split.examples]):
            (folder / _GROUPS_FILE).write_text(json.dumps(groups))
        if train:
            split.check_leakage(row for rows in example_chunks(train.path(store)) for row in rows)
        return _write_splits(folder, schema.objective, {name: split})

    inputs = {
        f"the {name} file": files.artifact.digest,
        "the training rows": train and train.digest,
        "the columns or classes": schema.model_dump(),
        **_data_keys(recipe, _SOURCE_KEYS | _TRAINING_KEYS),
    }
    if recipe.data.group is not None:
        inputs["data.group"] = recipe.data.group
    artifact = store.get_or_build(Step("examples", 2, inputs, f"{recipe.name}: read {name}"), build)
    if not train:
        log.info("Read as %s.", artifact.metadata["findings"]["read_as"])
    return StoredExamples(artifact=artifact, part=name)


def read_selection(
    store: Store, recipe: Recipe, objective: str, validation: StoredExamples
) -> StoredExamples:
    def build(folder: Path) -> StepOutput:
        examples = load_examples(validation.path(store))
        split = Split(selection_rows(examples, group_keys(examples)), 0, [])
        return _write_splits(folder, objective, {SELECTION_SPLIT: split})

    inputs = {"the validation split": validation.digest}
    step = Step("examples", 2, inputs, f"{recipe.name}: set rows aside for the gate")
    return StoredExamples(artifact=store.get_or_build(step, build), part=SELECTION_SPLIT)


def store_sample_inputs(store: Store, config: InferenceConfig) -> StoredExamples:
    examples = sample_examples(config)

    def build(folder: Path) -> StepOutput:
        return _write_splits(folder, config.objective, {"test": Split(examples, 0, [])})

    step = Step("examples", 2, {"the rows": digest_of_values(examples)}, "The bundled rows")
    return StoredExamples(artifact=store.get_or_build(step, build), part="test")


def _write_splits(folder: Path, objective: str, splits: dict[str, Split]) -> StepOutput:
    for name, split in splits.items():
        list_fields = get_objective(objective).list_fields
        write_examples(folder / f"{name}.arrow", split.examples, list_fields)
    findings = next(iter(splits.values())).findings
    counts = {name: split.counts.model_dump() for name, split in splits.items()}
    warnings = [f"{name}: {text}" for name, split in splits.items() for text in split.warnings]
    return StepOutput({"splits": counts, "findings": findings and findings.model_dump()}, warnings)


def _data_keys(recipe: Recipe, exclude: set[str]) -> dict[str, object]:
    return {f"data.{key}": x for key, x in recipe.data.model_dump(exclude=exclude).items()}
