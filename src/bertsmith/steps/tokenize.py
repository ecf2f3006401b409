"""Tokenize: read each split and encode it, in parallel, each under a cache key of its own."""

import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from bertsmith.data.arrow import example_chunks
from bertsmith.errors import InputError
from bertsmith.models.config import read_config
from bertsmith.models.conventions import read_conventions
from bertsmith.models.inference_config import Settings, read_settings
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives import main_metric, objective_named
from bertsmith.objectives.analysis import FEWEST_ROWS
from bertsmith.objectives.coverage import measure_tokens, sample_indices
from bertsmith.objectives.dataset import Schema
from bertsmith.objectives.examples import Example
from bertsmith.objectives.resolve_config import checkpoint_settings, settings_for_training
from bertsmith.objectives.windows import Window, write_windows
from bertsmith.recipe import Recipe
from bertsmith.results import Findings
from bertsmith.runtime.threads import side_by_side
from bertsmith.steps.download import Downloads
from bertsmith.steps.outcome import Outcome
from bertsmith.steps.reading import (
    SELECTION_SPLIT,
    Examples,
    read_scoring,
    read_selection,
    read_training,
    store_sample_inputs,
)
from bertsmith.store import Artifact, Built, Step, Store
from bertsmith.store.artifact import small_files

WINDOWS_FILE = "windows.arrow"
# Below this fraction, truncated texts are not worth a warning.
_NOTABLE_TRUNCATION = 0.01


class Encoded(BaseModel):
    examples: Examples
    windows: Artifact

    def path(self, store: Store) -> Path:
        return store.local(self.windows) / WINDOWS_FILE


class Splits(Outcome):
    settings: Settings
    metric: str
    encoded: dict[str, Encoded]
    # False when there is no data, and the rows are the bundled ones.
    labelled: bool = True
    # The selection split, under its stored name: the only validation rows that a challenger sees.
    picking: Encoded | None = None

    def artifacts(self) -> Iterator[tuple[str, Artifact]]:
        for name, split in self.encoded.items():
            yield "", split.examples.artifact
            yield f"{name}: ", split.windows
        if self.picking:
            yield "", self.picking.windows.model_copy(update={"warnings": []})

    @property
    def for_picking(self) -> Encoded:
        return self.picking or self.encoded["validation"]

    @property
    def too_few_to_pick(self) -> bool:
        return self.picking is not None and self.picking.examples.counts.rows < FEWEST_ROWS

    def without_test(self) -> "Splits":
        encoded = {name: split for name, split in self.encoded.items() if name != "test"}
        return self.model_copy(update={"encoded": encoded})

    @property
    def scored(self) -> str:
        """The split whose scores are reported."""
        return "test" if "test" in self.encoded else "validation"

    def tuned_by(self, checkpoint: Artifact) -> "Splits":
        """With the thresholds that training tuned."""
        tuned = self.settings.with_tuned_fields(read_settings(small_files(checkpoint)))
        return self.model_copy(update={"settings": tuned})

    @property
    def findings(self) -> Findings | None:
        """About the training file, or else the scored one."""
        split = next(iter(self.encoded.values()))
        findings = split.examples.artifact.facts["findings"]
        return findings and Findings(**findings | {"tokens": split.windows.facts["lengths"]})


def tokenize_for_training(store: Store, recipe: Recipe, downloads: Downloads) -> Splits:
    schema, stored = read_training(store, recipe, downloads.data["train"])
    base = small_files(downloads.model)
    config = settings_for_training(recipe, read_config(base), schema, read_conventions(base))
    return _tokenize(store, recipe, downloads, schema, config, stored)


def tokenize_for_retraining(store: Store, recipe: Recipe, downloads: Downloads) -> Splits:
    splits = tokenize_for_training(store, recipe, downloads)
    config = splits.settings
    rows = read_selection(store, recipe, config.objective, splits.encoded["validation"].examples)
    splits.picking = encoded_for(store, recipe, SELECTION_SPLIT, rows, downloads.model, config)
    return splits


def tokenize_for_scoring(store: Store, recipe: Recipe, downloads: Downloads) -> Splits:
    config = checkpoint_settings(
        store.local(downloads.model), recipe.model, recipe.tokenize, recipe.objective
    )
    if downloads.data:
        schema = schema_for_scoring(recipe, config)
        return _tokenize(store, recipe, downloads, schema, config, {})
    schema, rows = Schema(objective=config.objective), {"test": store_sample_inputs(store, config)}
    splits = _tokenize(store, recipe, downloads, schema, config, rows)
    splits.labelled, splits.encoded["test"].windows.warnings = False, []
    return splits


def schema_for_scoring(recipe: Recipe, config: Settings) -> Schema:
    if recipe.objective not in (None, config.objective):
        raise InputError(
            f"objective: {recipe.model} was trained for {config.objective}, not "
            f"{recipe.objective}. Leave the objective out, or name another model."
        )
    if config.pairs is False and recipe.data.text_pair is not None:
        raise InputError(f"{recipe.model} reads one text. Leave data.text_pair out.")
    classes = objective_named(config.objective).classes(config.labels)
    return Schema(objective=config.objective, classes=classes, pairs=config.pairs)


def _tokenize(
    store: Store,
    recipe: Recipe,
    downloads: Downloads,
    schema: Schema,
    config: Settings,
    stored: dict[str, Examples],
) -> Splits:
    def load_split(name: str) -> Encoded:
        examples = stored.get(name) or read_scoring(
            store, recipe, name, downloads.data[name], schema, stored.get("train")
        )
        return encoded_for(store, recipe, name, examples, downloads.model, config)

    metric = main_metric(config.objective, recipe.metric)
    encoded = side_by_side({name: partial(load_split, name) for name in [*stored, *downloads.data]})
    return Splits(settings=config, metric=metric, encoded=encoded)


def encoded_for(
    store: Store, recipe: Recipe, name: str, examples: Examples, model: Artifact, config: Settings
) -> Encoded:
    inputs = {
        f"the {name} split": examples.digest,
        "the tokenizer": model.digest_of("tokenizer.json"),
        **config.model_dump(),
    }
    step = Step("windows", 2, inputs, f"{recipe.name}: tokenize {name}")
    build = partial(_encode, store, examples, model, config)
    return Encoded(examples=examples, windows=store.cached(step, build))


def _encode(
    store: Store, examples: Examples, model: Artifact, config: Settings, folder: Path
) -> Built:
    objective, tokenizer = objective_named(config.objective), load_tokenizer(small_files(model))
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
    return Built({"tokens": tokens, "lengths": lengths.model_dump()}, warnings)
