"""The first half of tokenize: read downloaded files into stored splits."""

import json
import logging
from pathlib import Path

from pydantic import BaseModel

from bertsmith.data.arrow import example_chunks, load_examples, write_examples
from bertsmith.data.examples import Example
from bertsmith.data.splits import content_of, cut_picking
from bertsmith.data.splitting import Schema, Split, count_shared, scoring_split, training_splits
from bertsmith.export.sample_rows import probe_examples
from bertsmith.models.inference_config import Settings
from bertsmith.recipe import Recipe
from bertsmith.results import SplitResult
from bertsmith.sources.download import DataFiles
from bertsmith.store import Artifact, Built, Step, Store
from bertsmith.store.digests import digest_of_values
from bertsmith.store.file_ref import Place

_NOT_READ = {"train", "validation", "test", "allow_stale"}
_ONLY_TRAINING = {"group", "time", "day_first", "max_train_rows"}
# Of a scored file. Beside its rows, because they change its interval and no model or prediction.
_GROUPS = "groups.json"

log = logging.getLogger(__name__)


class Examples(BaseModel):
    """One split in an artifact that may hold two."""

    artifact: Artifact
    part: str

    @property
    def digest(self) -> str:
        return self.artifact.digest_of(f"{self.part}.arrow")

    @property
    def counts(self) -> SplitResult:
        return SplitResult(**self.artifact.facts["splits"][self.part])

    @property
    def place(self) -> Place:
        return self.artifact.place(f"{self.part}.arrow")

    def path(self, store: Store) -> Path:
        return store.local(self.artifact) / f"{self.part}.arrow"

    @property
    def groups_digest(self) -> str | None:
        return self.artifact.digest_of(_GROUPS) if _GROUPS in self.artifact.files else None

    def with_groups(self, store: Store) -> list[Example]:
        examples = load_examples(self.path(store))
        if not self.groups_digest:
            return examples
        groups = json.loads((store.local(self.artifact) / _GROUPS).read_bytes())
        return [row | {"group": group} for row, group in zip(examples, groups, strict=True)]


def read_training(
    store: Store, recipe: Recipe, files: DataFiles
) -> tuple[Schema, dict[str, Examples]]:
    def build(folder: Path) -> Built:
        schema, splits = training_splits(files.open(store), recipe.data, recipe.objective)
        built = Built({"schema": schema.model_dump(), "splits": {}})
        for name, split in splits.items():
            _add(built, folder, name, split)
        return built

    inputs = {
        "the training file": files.artifact.digest,
        "objective": recipe.objective,
        "cutting validation from train": recipe.data.validation is None,
        **_keys(recipe, _NOT_READ),
    }
    artifact = store.cached(Step("examples", 2, inputs, f"{recipe.name}: read train"), build)
    schema = Schema(**artifact.facts["schema"])
    log.info("Read as %s.", artifact.facts["findings"]["read_as"])
    return schema, {
        name: Examples(artifact=artifact, part=name) for name in artifact.facts["splits"]
    }


def read_scoring(
    store: Store,
    recipe: Recipe,
    name: str,
    files: DataFiles,
    schema: Schema,
    train: Examples | None,
) -> Examples:
    def build(folder: Path) -> Built:
        split = scoring_split(files.open(store), recipe.data, schema)
        built, shared = Built({"splits": {}}), None
        if any(groups := [row.pop("group", "") for row in split.examples]):
            (folder / _GROUPS).write_text(json.dumps(groups))
        if train:
            chunks = example_chunks(train.path(store))
            shared = count_shared(split, {hash(content_of(row)) for c in chunks for row in c})
        _add(built, folder, name, split, shared)
        return built

    inputs = {
        f"the {name} file": files.artifact.digest,
        "the training rows": train and train.digest,
        "the columns or classes": schema.model_dump(),
        **_keys(recipe, _NOT_READ | _ONLY_TRAINING),
    }
    if recipe.data.group is not None:
        inputs["data.group"] = recipe.data.group
    artifact = store.cached(Step("examples", 2, inputs, f"{recipe.name}: read {name}"), build)
    if not train:
        log.info("Read as %s.", artifact.facts["findings"]["read_as"])
    return Examples(artifact=artifact, part=name)


def read_picking(store: Store, recipe: Recipe, validation: Examples) -> Examples:
    def build(folder: Path) -> Built:
        built, rows = Built({"splits": {}}), cut_picking(load_examples(validation.path(store)))
        _add(built, folder, "picking", Split(rows, 0, []))
        return built

    inputs = {"the validation split": validation.digest}
    step = Step("examples", 2, inputs, f"{recipe.name}: set rows aside for the gate")
    return Examples(artifact=store.cached(step, build), part="picking")


def read_probe(store: Store, settings: Settings) -> Examples:
    examples = probe_examples(settings)

    def build(folder: Path) -> Built:
        built = Built({"splits": {}})
        _add(built, folder, "test", Split(examples, 0, []))
        return built

    step = Step("examples", 2, {"the rows": digest_of_values(examples)}, "The bundled rows")
    return Examples(artifact=store.cached(step, build), part="test")


def _add(built: Built, folder: Path, name: str, split: Split, shared: int | None = None) -> None:
    write_examples(folder / f"{name}.arrow", split.examples)
    counts = SplitResult(rows=len(split.examples), dropped=split.dropped, also_in_train=shared)
    built.facts["splits"][name] = counts.model_dump()
    built.facts.setdefault("findings", split.findings and split.findings.model_dump())
    built.warnings += [f"{name}: {warning}" for warning in split.warnings]


def _keys(recipe: Recipe, unread: set[str]) -> dict[str, object]:
    return {f"data.{key}": x for key, x in recipe.data.model_dump(exclude=unread).items()}
