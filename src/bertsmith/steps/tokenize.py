"""Tokenize: read each split and encode it, under a key of its own, side by side."""

import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from bertsmith.data.arrow import example_chunks
from bertsmith.data.examples import Example
from bertsmith.data.splitting import Schema
from bertsmith.errors import InputError
from bertsmith.models.config import read_config
from bertsmith.models.conventions import read_conventions
from bertsmith.models.inference_config import Settings, read_settings
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives import main_metric, objective_named
from bertsmith.objectives.analysis import FEWEST_ROWS
from bertsmith.objectives.coverage import measure_tokens, sample_places
from bertsmith.objectives.resolve_config import checkpoint_settings, settings_for_training
from bertsmith.objectives.windows import Window, write_windows
from bertsmith.recipe import Recipe
from bertsmith.results import Findings
from bertsmith.runtime.threads import side_by_side
from bertsmith.steps.download import Downloads
from bertsmith.steps.outcome import Outcome
from bertsmith.steps.reading import Examples, read_picking, read_probe, read_scoring, read_training
from bertsmith.store import Artifact, Built, Step, Store
from bertsmith.store.artifact import small_files

WINDOWS_FILE = "windows.arrow"
# Below this share, cut texts are not worth a warning.
_NOTABLE_CUT = 0.01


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
    # For a challenger: the only validation rows that training gets to see.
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
        """With the thresholds that training settled on."""
        tuned = self.settings.tuned_as(read_settings(small_files(checkpoint)))
        return self.model_copy(update={"settings": tuned})

    @property
    def findings(self) -> Findings | None:
        """About the training file, or else the scored one."""
        split = next(iter(self.encoded.values()))
        found = split.examples.artifact.facts["findings"]
        return found and Findings(**found | {"tokens": split.windows.facts["lengths"]})


def tokenize_for_training(store: Store, recipe: Recipe, downloads: Downloads) -> Splits:
    schema, cut = read_training(store, recipe, downloads.data["train"])
    base = small_files(downloads.model)
    settings = settings_for_training(recipe, read_config(base), schema, read_conventions(base))
    return _tokenize(store, recipe, downloads, schema, settings, cut)


def tokenize_for_retraining(store: Store, recipe: Recipe, downloads: Downloads) -> Splits:
    splits = tokenize_for_training(store, recipe, downloads)
    rows = read_picking(store, recipe, splits.encoded["validation"].examples)
    splits.picking = encoded_for(store, recipe, "picking", rows, downloads.model, splits.settings)
    return splits


def tokenize_for_scoring(store: Store, recipe: Recipe, downloads: Downloads) -> Splits:
    settings = checkpoint_settings(
        store.local(downloads.model), recipe.model, recipe.tokenize, recipe.objective
    )
    if downloads.data:
        schema = schema_for_scoring(recipe, settings)
        return _tokenize(store, recipe, downloads, schema, settings, {})
    schema, rows = Schema(objective=settings.objective), {"test": read_probe(store, settings)}
    splits = _tokenize(store, recipe, downloads, schema, settings, rows)
    splits.labelled, splits.encoded["test"].windows.warnings = False, []
    return splits


def schema_for_scoring(recipe: Recipe, settings: Settings) -> Schema:
    if recipe.objective not in (None, settings.objective):
        raise InputError(
            f"objective: {recipe.model} was trained for {settings.objective}, not "
            f"{recipe.objective}. Leave the objective out, or name another model."
        )
    if settings.pairs is False and recipe.data.text_pair is not None:
        raise InputError(f"{recipe.model} reads one text. Leave data.text_pair out.")
    classes = objective_named(settings.objective).classes(settings.labels)
    return Schema(objective=settings.objective, classes=classes, pairs=settings.pairs)


def _tokenize(
    store: Store,
    recipe: Recipe,
    downloads: Downloads,
    schema: Schema,
    settings: Settings,
    cut: dict[str, Examples],
) -> Splits:
    def split(name: str) -> Encoded:
        examples = cut.get(name) or read_scoring(
            store, recipe, name, downloads.data[name], schema, cut.get("train")
        )
        return encoded_for(store, recipe, name, examples, downloads.model, settings)

    metric = main_metric(settings.objective, recipe.metric)
    encoded = side_by_side({name: partial(split, name) for name in [*cut, *downloads.data]})
    return Splits(settings=settings, metric=metric, encoded=encoded)


def encoded_for(
    store: Store, recipe: Recipe, name: str, examples: Examples, model: Artifact, settings: Settings
) -> Encoded:
    inputs = {
        f"the {name} split": examples.digest,
        "the tokenizer": model.digest_of("tokenizer.json"),
        **settings.model_dump(),
    }
    step = Step("windows", 2, inputs, f"{recipe.name}: tokenize {name}")
    build = partial(_encode, store, examples, model, settings)
    return Encoded(examples=examples, windows=store.cached(step, build))


def _encode(
    store: Store, examples: Examples, model: Artifact, settings: Settings, folder: Path
) -> Built:
    objective, tokenizer = objective_named(settings.objective), load_tokenizer(small_files(model))
    rows, sampled = examples.counts.rows, set(sample_places(examples.counts.rows))
    sample: list[Example] = []
    cut = tokens = 0

    def chunks() -> Iterator[list[Window]]:
        nonlocal cut, tokens
        before = 0
        for chunk in example_chunks(examples.path(store)):
            windows = objective.encode(chunk, tokenizer, settings)
            windows = [window._replace(example=before + window.example) for window in windows]
            cut += len({window.example for window in windows if window.cut})
            tokens += sum(len(window.tokens) for window in windows)
            sample.extend(x for place, x in enumerate(chunk, start=before) if place in sampled)
            before += len(chunk)
            yield windows

    write_windows(folder / WINDOWS_FILE, chunks())
    random.Random(0).shuffle(sample)
    lengths, warnings = measure_tokens(sample, tokenizer, settings)
    if cut >= _NOTABLE_CUT * rows:
        part = {"head_tail": "middle", "tail": "start"}.get(settings.keep, "end")
        lost = f" That is {lengths.tokens_cut:.0%} of all text; see tokenize.keep."
        warnings.append(
            f"{cut:,} rows ({cut / rows:.0%}) lose the {part} of their "
            f"{'question' if settings.objective == 'qa' else 'text'}, at a tokenize.max_length of "
            f"{settings.max_length}.{lost if lengths.tokens_cut else ''}"
        )
    return Built({"tokens": tokens, "lengths": lengths.model_dump()}, warnings)
