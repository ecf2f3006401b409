"""Tokenize: read each split and encode it, in parallel, each under a cache key of its own."""

import json
import logging
import random
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from pydantic import BaseModel, Field

from bertsmith.data.arrow import example_chunks, load_examples, write_examples
from bertsmith.data.splits import selection_rows
from bertsmith.data.writers import open_writer
from bertsmith.errors import InputError
from bertsmith.export.verify import bundled_examples
from bertsmith.metrics.intervals import MIN_ROWS
from bertsmith.models.inference_config import InferenceConfig, read_inference_config
from bertsmith.models.pooling import Pooling
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives import get_objective, resolve_metric
from bertsmith.objectives.coverage import measure_tokens, sample_indices
from bertsmith.objectives.dataset import Schema, Split
from bertsmith.objectives.examples import Example, group_keys
from bertsmith.objectives.fitted_head import can_fit_head, resolve_pooling
from bertsmith.objectives.resolve_config import config_for_base, config_for_checkpoint
from bertsmith.objectives.windows import Window, write_windows
from bertsmith.recipe import Recipe
from bertsmith.results import Findings, SplitResult
from bertsmith.runtime.threads import run_parallel
from bertsmith.sources.download import DataFiles
from bertsmith.steps.dataset import scoring_split, training_splits
from bertsmith.steps.download import Downloads
from bertsmith.steps.outcome import Outcome
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.artifact import FileRef, fetch_json_files
from bertsmith.store.digests import digest_of_values

WINDOWS_FILE = "windows.arrow"
# Below this fraction, truncated texts are not worth a warning.
_NOTABLE_TRUNCATION = 0.01
_TRAINING_KEYS = {"group", "time", "day_first", "max_train_rows"}
# An evaluation file's group ids, stored apart because they affect only the confidence interval.
_GROUPS_FILE = "groups.json"
# Raise it when a reader's fix changes what some file gives.
_READER_VERSION = 2
# The name under which the selection split is stored and hashed.
SELECTION_SPLIT = "picking"

log = logging.getLogger(__name__)


class ExamplesMetadata(TypedDict):
    """Dumps of each split's `SplitResult`, the first one's `Findings`, and train's `Schema`."""

    splits: dict[str, Any]
    findings: Any
    schema: NotRequired[Any]
    reader: NotRequired[int]
    # By split, why data.slices cannot be read there.
    slice_errors: NotRequired[dict[str, str]]
    cross_validated: NotRequired[bool]


class WindowsMetadata(TypedDict):
    tokens: int
    lengths: Any  # a dump of `TokenLengths`


class StoredExamples(BaseModel):
    """One split in an artifact that may hold two."""

    artifact: Artifact
    part: str

    @property
    def digest(self) -> str:
        return self.artifact.digest_of(f"{self.part}.arrow")

    @property
    def counts(self) -> SplitResult:
        return SplitResult(**self.artifact.metadata_as(ExamplesMetadata)["splits"][self.part])

    @property
    def file_ref(self) -> FileRef:
        return self.artifact.file_ref(f"{self.part}.arrow")

    def path(self, store: Store) -> Path:
        return store.local_path(self.artifact) / f"{self.part}.arrow"

    @property
    def groups_digest(self) -> str | None:
        file = self.artifact.files.get(_GROUPS_FILE)
        return file.sha256 if file else None

    def sidecar(self, kind: Literal["columns", "slices"]) -> FileRef | None:
        """A JSON line for each row, with its other columns or its slices' values."""
        name = f"{self.part}.{kind}.jsonl"
        return self.artifact.file_ref(name) if name in self.artifact.files else None

    def load_sidecar(self, kind: Literal["columns", "slices"]) -> list[dict[str, Any]]:
        file = self.sidecar(kind)
        return list(map(json.loads, file.local_path().read_bytes().splitlines())) if file else []

    def load_with_groups(self, store: Store) -> list[Example]:
        examples: list[Example] = load_examples(self.path(store))
        if not self.groups_digest:
            return examples
        groups = json.loads((store.local_path(self.artifact) / _GROUPS_FILE).read_bytes())
        return [{**row, "group": group} for row, group in zip(examples, groups, strict=True)]


class EncodedSplit(BaseModel):
    examples: StoredExamples
    windows: Artifact

    @property
    def tokens(self) -> int:
        return self.windows.metadata_as(WindowsMetadata)["tokens"]

    def path(self, store: Store) -> Path:
        return store.local_path(self.windows) / WINDOWS_FILE


class Splits(Outcome, validate_by_name=True, serialize_by_alias=True):
    # The aliases are the names in stored job specs.
    config: InferenceConfig = Field(alias="settings")
    metric: str
    encoded: dict[str, EncodedSplit]
    # False when there is no data, and the rows are the built-in sample inputs.
    labelled: bool = True
    # For retrain: the validation rows that select the checkpoint. The gate scores the rest.
    selection: EncodedSplit | None = Field(default=None, alias="picking")
    # Of the features that the head is fitted on before fine-tuning, if it is.
    pooling: Pooling | None = None
    # With few labels: the validation rows are the training rows, and are scored out of fold.
    cross_validated: bool = False
    notes: list[str] = Field(default_factory=list)

    def artifacts(self) -> Iterator[tuple[str, Artifact]]:
        for name, split in self.encoded.items():
            yield "", split.examples.artifact
            yield f"{name}: ", split.windows
        if self.selection:
            yield "", self.selection.windows.model_copy(update={"warnings": []})

    @property
    def warnings(self) -> list[str]:
        repeated = "validation: " if self.cross_validated else None
        own = (x for x in super().warnings if not (repeated and x.startswith(repeated)))
        return [*own, *self.notes]

    @property
    def scored_out_of_fold(self) -> bool:
        return self.cross_validated and self.scored == "validation"

    @property
    def selection_split(self) -> EncodedSplit:
        return self.selection or self.encoded["validation"]

    @property
    def selection_too_small(self) -> bool:
        return self.selection is not None and self.selection.examples.counts.rows < MIN_ROWS

    def without_test(self) -> "Splits":
        encoded = {name: split for name, split in self.encoded.items() if name != "test"}
        return self.model_copy(update={"encoded": encoded})

    @property
    def scored(self) -> str:
        """The split whose scores are reported."""
        return "test" if "test" in self.encoded else "validation"

    def with_tuned_config(self, checkpoint: Artifact) -> "Splits":
        """With the thresholds that training tuned."""
        tuned = self.config.with_tuned_fields(read_inference_config(fetch_json_files(checkpoint)))
        return self.model_copy(update={"config": tuned})

    @property
    def findings(self) -> Findings | None:
        """Statistics of the training file, or else of the evaluation file."""
        split = next(iter(self.encoded.values()))
        findings = split.examples.artifact.metadata_as(ExamplesMetadata)["findings"]
        lengths = split.windows.metadata_as(WindowsMetadata)["lengths"]
        return Findings(**findings | {"tokens": lengths}) if findings else None


def tokenize_for_training(
    store: Store, recipe: Recipe, downloads: Downloads, hold_out: bool = False
) -> Splits:
    """`hold_out` keeps a validation split however few the rows, for comparing models on."""
    base = fetch_json_files(downloads.model)
    fits_head = can_fit_head(base, recipe)
    artifact = read_training_rows(
        store, recipe, downloads.data["train"], fits_head and not hold_out
    )
    metadata = artifact.metadata_as(ExamplesMetadata)
    log.info("Read as %s.", metadata["findings"]["read_as"])
    stored = {x: StoredExamples(artifact=artifact, part=x) for x in metadata["splits"]}
    schema = Schema(**metadata["schema"])
    pooling, notes = resolve_pooling(base, recipe, schema.objective)
    splits = _tokenize(
        store, recipe, downloads, schema, config_for_base(recipe, base, schema), stored
    )
    splits.pooling, splits.notes = pooling, notes
    splits.cross_validated = metadata.get("cross_validated", False)
    return splits


def read_training_rows(
    store: Store, recipe: Recipe, files: DataFiles, may_cross_validate: bool
) -> Artifact:
    def build(folder: Path) -> StepOutput:
        paths, data = files.open(store), recipe.data
        schema, splits = training_splits(paths, data, recipe.objective, may_cross_validate)
        built = _write_splits(folder, schema.objective, splits)
        metadata = {"schema": schema.model_dump(), **built.metadata}
        if "validation" in splits and splits["validation"].examples is splits["train"].examples:
            metadata["cross_validated"] = True
        return StepOutput(metadata, built.warnings)

    inputs = {
        "the training file": files.digest,
        "objective": recipe.objective,
        "cutting validation from train": recipe.data.validation is None,
        **recipe.data._parsing_keys(),
    }
    if may_cross_validate:
        inputs["the use of cross-validation"] = True
    return _read_files(store, files, inputs, f"{recipe.name}: read train", build)


def tokenize_for_retraining(store: Store, recipe: Recipe, downloads: Downloads) -> Splits:
    splits = tokenize_for_training(store, recipe, downloads, hold_out=True)
    config, validation = splits.config, splits.encoded["validation"].examples

    def build(folder: Path) -> StepOutput:
        examples = load_examples(validation.path(store))
        split = Split(selection_rows(examples, group_keys(examples)))
        return _write_splits(folder, config.objective, {SELECTION_SPLIT: split})

    inputs = {"the validation split": validation.digest}
    step = Step("examples", 2, inputs, f"{recipe.name}: build the selection split")
    rows = StoredExamples(artifact=store.get_or_build(step, build), part=SELECTION_SPLIT)
    splits.selection = encode_split(store, recipe, SELECTION_SPLIT, rows, downloads.model, config)
    return splits


def tokenize_for_scoring(store: Store, recipe: Recipe, downloads: Downloads) -> Splits:
    checkpoint = store.local_path(downloads.model)
    config = config_for_checkpoint(checkpoint, recipe.model, recipe.tokenize, recipe.objective)
    if downloads.data:
        return _tokenize(store, recipe, downloads, schema_for_scoring(recipe, config), config, {})
    examples = bundled_examples(config)
    step = Step("examples", 2, {"the rows": digest_of_values(examples)}, "The sample inputs")
    build = partial(_write_splits, objective=config.objective, splits={"test": Split(examples)})
    stored = {"test": StoredExamples(artifact=store.get_or_build(step, build), part="test")}
    splits = _tokenize(store, recipe, downloads, Schema(objective=config.objective), config, stored)
    splits.labelled, splits.encoded["test"].windows.warnings = False, []
    return splits


def schema_for_scoring(recipe: Recipe, config: InferenceConfig) -> Schema:
    if recipe.objective not in (None, config.objective):
        raise InputError(
            f"objective: {recipe.model} was trained for {config.objective}, not "
            f"{recipe.objective}. Leave the objective out, or name another model."
        )
    if config.pairs is False and recipe.data.text_pair is not None:
        raise InputError(f"{recipe.model} reads one text. Leave data.text_pair out.")
    classes = get_objective(config.objective).class_names(config.labels)
    return Schema(objective=config.objective, classes=classes, pairs=config.pairs)


def _tokenize(
    store: Store,
    recipe: Recipe,
    downloads: Downloads,
    schema: Schema,
    config: InferenceConfig,
    stored: dict[str, StoredExamples],
) -> Splits:
    """Read the splits that are not yet `stored`, and encode them all."""
    train = stored.get("train")

    def build(name: str, folder: Path) -> StepOutput:
        split = scoring_split(downloads.data[name].open(store), recipe.data, schema)
        if train:
            split.check_leakage(row for rows in example_chunks(train.path(store)) for row in rows)
        if any(groups := [row.pop("group", "") for row in split.examples]):
            (folder / _GROUPS_FILE).write_text(json.dumps(groups))
        return _write_splits(folder, schema.objective, {name: split})

    def read_split(name: str) -> StoredExamples:
        inputs = {
            f"the {name} file": downloads.data[name].digest,
            "the training rows": train and train.digest,
            "the columns or classes": schema.model_dump(),
            **recipe.data._parsing_keys(_TRAINING_KEYS),
        }
        if recipe.data.group is not None:
            inputs["data.group"] = recipe.data.group
        title = f"{recipe.name}: read {name}"
        artifact = _read_files(store, downloads.data[name], inputs, title, partial(build, name))
        if not train:
            log.info("Read as %s.", artifact.metadata_as(ExamplesMetadata)["findings"]["read_as"])
        return StoredExamples(artifact=artifact, part=name)

    def load_split(name: str) -> EncodedSplit:
        examples = stored.get(name) or read_split(name)
        return encode_split(store, recipe, name, examples, downloads.model, config)

    metric = resolve_metric(config.objective, recipe.metric)
    encoded = run_parallel({name: partial(load_split, name) for name in [*stored, *downloads.data]})
    splits = Splits(config=config, metric=metric, encoded=encoded)
    metadata = encoded[splits.scored].examples.artifact.metadata_as(ExamplesMetadata)
    if error := metadata.get("slice_errors", {}).get(splits.scored):
        raise InputError(error)
    return splits


def _read_files(
    store: Store,
    files: DataFiles,
    inputs: dict[str, Any],
    title: str,
    build: Callable[[Path], StepOutput],
) -> Artifact:
    """What an older reader stored is read again. The steps after it rerun only if that differs."""
    if len(files.titles) > 1:  # its warnings name them
        inputs = inputs | {"the sources' names": digest_of_values(files.titles)}
    stored = store.get_or_build(Step("examples", 2, inputs, title), build)
    if stored.metadata_as(ExamplesMetadata).get("reader") == _READER_VERSION:
        return stored
    step = Step("examples", 2, inputs | {"the reader": _READER_VERSION}, title)
    fresh = store.get_or_build(step, build)
    unchanged = stored.files.items() <= fresh.files.items()
    return fresh.model_copy(update={"cached": fresh.cached or unchanged})


def encode_split(
    store: Store,
    recipe: Recipe,
    name: str,
    examples: StoredExamples,
    model: Artifact,
    config: InferenceConfig,
) -> EncodedSplit:
    objective, rows = get_objective(config.objective), examples.counts.rows

    def build(folder: Path) -> StepOutput:
        tokenizer = load_tokenizer(fetch_json_files(model))
        sampled = set(sample_indices(rows))
        sample: list[Example] = []
        truncated = tokens = 0

        def chunks() -> Iterator[list[Window]]:
            nonlocal truncated, tokens
            offset = 0
            for chunk in example_chunks(examples.path(store)):
                windows = objective.encode(chunk, tokenizer, config)
                windows = [window._replace(example=offset + window.example) for window in windows]
                truncated += len({window.example for window in windows if window.truncated})
                tokens += sum(len(window.tokens) for window in windows)
                sample.extend(x for index, x in enumerate(chunk, start=offset) if index in sampled)
                offset += len(chunk)
                yield windows

        write_windows(folder / WINDOWS_FILE, chunks())
        random.Random(0).shuffle(sample)
        lengths, warnings = measure_tokens(sample, tokenizer, config)
        if truncated >= _NOTABLE_TRUNCATION * rows:
            part = {"head_tail": "middle", "tail": "start"}.get(config.keep, "end")
            lost = f" That is {lengths.tokens_cut:.0%} of all text; see tokenize.keep."
            warnings.append(
                f"{truncated:,} rows ({truncated / rows:.0%}) lose the {part} of their "
                f"{'question' if objective.takes_question else 'text'}, at a tokenize.max_length "
                f"of {config.max_length}.{lost if lengths.tokens_cut else ''}"
            )
        return StepOutput(WindowsMetadata(tokens=tokens, lengths=lengths.model_dump()), warnings)

    inputs = {
        f"the {name} split": examples.digest,
        "the tokenizer": model.digest_of("tokenizer.json"),
        **config.model_dump(),
    }
    step = Step("windows", 2, inputs, f"{recipe.name}: tokenize {name}")
    return EncodedSplit(examples=examples, windows=store.get_or_build(step, build))


def _write_splits(folder: Path, objective: str, splits: dict[str, Split]) -> StepOutput:
    list_fields = get_objective(objective).list_fields
    for name, split in splits.items():
        write_examples(folder / f"{name}.arrow", split.examples, list_fields)
        if name != "train":
            _write_sidecars(folder, name, split)
    findings = next(iter(splits.values())).findings
    counts = {name: split.counts.model_dump() for name, split in splits.items()}
    warnings = [f"{name}: {text}" for name, split in splits.items() for text in split.warnings]
    metadata = ExamplesMetadata(
        splits=counts,
        findings=findings and findings.model_dump(),
        reader=_READER_VERSION,
        slice_errors={name: error for name, x in splits.items() if (error := x.slice_error)},
    )
    return StepOutput(metadata, warnings)


def _write_sidecars(folder: Path, name: str, split: Split) -> None:
    """Not among the examples, whose digest is in the key of every later step."""
    rows = [(split.sources[x["file"] - 1], x["row"]) for x in split.examples if split.sources]
    if any(source.others for source in split.sources):
        with open_writer(folder / f"{name}.columns.jsonl", "jsonl", {}) as write:
            write([source.other_cells(row) for source, row in rows])
    if any(source.slices for source in split.sources):
        with open_writer(folder / f"{name}.slices.jsonl", "jsonl", {}) as write:
            write([source.slice_values(row) for source, row in rows])
