"""Tokenize: read each split and encode it, in parallel, each under a cache key of its own."""

import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from bertsmith.data.arrow import example_chunks
from bertsmith.errors import InputError
from bertsmith.models.config import read_config
from bertsmith.models.inference_config import InferenceConfig, read_inference_config
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.models.tokenizer_defaults import read_tokenizer_defaults
from bertsmith.objectives import get_objective, resolve_metric
from bertsmith.objectives.analysis import MIN_ROWS
from bertsmith.objectives.coverage import measure_tokens, sample_indices
from bertsmith.objectives.dataset import Schema
from bertsmith.objectives.examples import Example
from bertsmith.objectives.resolve_config import config_for_checkpoint, config_for_training
from bertsmith.objectives.windows import Window, write_windows
from bertsmith.recipe import Recipe
from bertsmith.results import Findings
from bertsmith.runtime.threads import run_parallel
from bertsmith.steps.download import Downloads
from bertsmith.steps.outcome import Outcome
from bertsmith.steps.reading import (
    SELECTION_SPLIT,
    StoredExamples,
    read_scoring,
    read_selection,
    read_training,
    store_sample_inputs,
)
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.artifact import fetch_json_files

WINDOWS_FILE = "windows.arrow"
# Below this fraction, truncated texts are not worth a warning.
_NOTABLE_TRUNCATION = 0.01


class EncodedSplit(BaseModel):
    examples: StoredExamples
    windows: Artifact

    def path(self, store: Store) -> Path:
        return store.local_path(self.windows) / WINDOWS_FILE


class Splits(Outcome):
    settings: InferenceConfig
    metric: str
    encoded: dict[str, EncodedSplit]
    # False when there is no data, and the rows are the bundled ones.
    labelled: bool = True
    # The selection split, under its stored name: the only validation rows that a challenger sees.
    picking: EncodedSplit | None = None

    def artifacts(self) -> Iterator[tuple[str, Artifact]]:
        for name, split in self.encoded.items():
            yield "", split.examples.artifact
            yield f"{name}: ", split.windows
        if self.picking:
            yield "", self.picking.windows.model_copy(update={"warnings": []})

    @property
    def selection_split(self) -> EncodedSplit:
        return self.picking or self.encoded["validation"]

    @property
    def selection_too_small(self) -> bool:
        return self.picking is not None and self.picking.examples.counts.rows < MIN_ROWS

    def without_test(self) -> "Splits":
        encoded = {name: split for name, split in self.encoded.items() if name != "test"}
        return self.model_copy(update={"encoded": encoded})

    @property
    def scored(self) -> str:
        """The split whose scores are reported."""
        return "test" if "test" in self.encoded else "validation"

    def with_tuned_config(self, checkpoint: Artifact) -> "Splits":
        """With the thresholds that training tuned."""
        tuned = self.settings.with_tuned_fields(read_inference_config(fetch_json_files(checkpoint)))
        return self.model_copy(update={"settings": tuned})

    @property
    def findings(self) -> Findings | None:
        """About the training file, or else the scored one."""
        split = next(iter(self.encoded.values()))
        findings = split.examples.artifact.metadata["findings"]
        return findings and Findings(**findings | {"tokens": split.windows.metadata["lengths"]})


def tokenize_for_training(store: Store, recipe: Recipe, downloads: Downloads) -> Splits:
    schema, stored = read_training(store, recipe, downloads.data["train"])
    base = fetch_json_files(downloads.model)
    config = config_for_training(recipe, read_config(base), schema, read_tokenizer_defaults(base))
    return _tokenize(store, recipe, downloads, schema, config, stored)


def tokenize_for_retraining(store: Store, recipe: Recipe, downloads: Downloads) -> Splits:
    splits = tokenize_for_training(store, recipe, downloads)
    config = splits.settings
    rows = read_selection(store, recipe, config.objective, splits.encoded["validation"].examples)
    splits.picking = encode_split(store, recipe, SELECTION_SPLIT, rows, downloads.model, config)
    return splits


def tokenize_for_scoring(store: Store, recipe: Recipe, downloads: Downloads) -> Splits:
    config = config_for_checkpoint(
        store.local_path(downloads.model), recipe.model, recipe.tokenize, recipe.objective
    )
    if downloads.data:
        schema = schema_for_scoring(recipe, config)
        return _tokenize(store, recipe, downloads, schema, config, {})
    schema, rows = Schema(objective=config.objective), {"test": store_sample_inputs(store, config)}
    splits = _tokenize(store, recipe, downloads, schema, config, rows)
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
    def load_split(name: str) -> EncodedSplit:
        examples = stored.get(name) or read_scoring(
            store, recipe, name, downloads.data[name], schema, stored.get("train")
        )
        return encode_split(store, recipe, name, examples, downloads.model, config)

    metric = resolve_metric(config.objective, recipe.metric)
    encoded = run_parallel({name: partial(load_split, name) for name in [*stored, *downloads.data]})
    return Splits(settings=config, metric=metric, encoded=encoded)


def encode_split(
    store: Store,
    recipe: Recipe,
    name: str,
    examples: StoredExamples,
    model: Artifact,
    config: InferenceConfig,
) -> EncodedSplit:
    inputs = {
        f"the {name} split": examples.digest,
        "the tokenizer": model.digest_of("tokenizer.json"),
        **config.model_dump(),
    }
    step = Step("windows", 2, inputs, f"{recipe.name}: tokenize {name}")
    build = partial(_encode, store, examples, model, config)
    return EncodedSplit(examples=examples, windows=store.get_or_build(step, build))


def _encode(
    store: Store, examples: StoredExamples, model: Artifact, config: InferenceConfig, folder: Path
) -> StepOutput:
    objective, tokenizer = get_objective(config.objective), load_tokenizer(fetch_json_files(model))
    rows, sampled = examples.counts.rows, set(sample_indices(examples.counts.rows))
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
            f"{'question' if objective.takes_question else 'text'}, at a tokenize.max_length of "
            f"{config.max_length}.{lost if lengths.tokens_cut else ''}"
        )
    return StepOutput({"tokens": tokens, "lengths": lengths.model_dump()}, warnings)
