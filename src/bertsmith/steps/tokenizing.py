"""Tokenize: read each split and encode it, under a key of its own, side by side."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from bertsmith.checkpoint.architecture import Config, read_config
from bertsmith.checkpoint.settings import Settings, read_settings
from bertsmith.checkpoint.tokenizer import load_tokenizer
from bertsmith.data.arrow import example_chunks
from bertsmith.data.splitting import Schema
from bertsmith.errors import InputError
from bertsmith.objectives import main_metric, objective_named
from bertsmith.objectives.settling import checkpoint_settings, new_settings
from bertsmith.objectives.windows import Window, write_windows
from bertsmith.recipe import Recipe
from bertsmith.steps.download import Downloads
from bertsmith.steps.outcome import Outcome
from bertsmith.steps.reading import Examples, read_probe, read_scoring, read_training
from bertsmith.store import Artifact, Built, Step, Store
from bertsmith.store.folder import Folder
from bertsmith.threads import side_by_side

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

    def artifacts(self) -> Iterator[tuple[str, Artifact]]:
        for name, split in self.encoded.items():
            yield "", split.examples.artifact
            yield f"{name}: ", split.windows

    @property
    def scored(self) -> str:
        """The split whose scores are reported."""
        return "test" if "test" in self.encoded else "validation"

    def tuned_by(self, checkpoint: Artifact) -> "Splits":
        """With the threshold that training settled on."""
        own = read_settings(small_files(checkpoint))
        tuned = self.settings.model_copy(update={"null_threshold": own and own.null_threshold})
        return self.model_copy(update={"settings": tuned})


def tokenize_for_training(store: Store, recipe: Recipe, downloads: Downloads) -> Splits:
    schema, cut = read_training(store, recipe, downloads.data["train"])
    config = read_config(small_files(downloads.model))
    settings = settings_for_training(recipe, config, schema)
    return _tokenize(store, recipe, downloads, schema, settings, cut)


def tokenize_for_scoring(store: Store, recipe: Recipe, downloads: Downloads) -> Splits:
    settings = checkpoint_settings(store.local(downloads.model), recipe.model, recipe.tokenize)
    if downloads.data:
        schema = schema_for_scoring(recipe, settings)
        return _tokenize(store, recipe, downloads, schema, settings, {})
    schema, rows = Schema(objective=settings.objective), {"test": read_probe(store, settings)}
    splits = _tokenize(store, recipe, downloads, schema, settings, rows)
    splits.labelled, splits.encoded["test"].windows.warnings = False, []
    return splits


def settings_for_training(recipe: Recipe, config: Config, schema: Schema) -> Settings:
    pairs = None if schema.columns is None else schema.columns.text_pair is not None
    settings = new_settings(config, schema.objective, recipe.tokenize, schema.classes, pairs)
    return settings.model_copy(update={"null_threshold": 0.0}) if schema.unanswerable else settings


def schema_for_scoring(recipe: Recipe, settings: Settings) -> Schema:
    if recipe.objective not in (None, settings.objective):
        raise InputError(
            f"objective: {recipe.model} was trained for {settings.objective}, not "
            f"{recipe.objective}. Leave the objective out, or name another model."
        )
    if settings.pairs not in (None, recipe.data.text_pair is not None):
        raise InputError(
            f"{recipe.model} reads two texts. Name the second with --set data.text_pair=NAME."
            if settings.pairs
            else f"{recipe.model} reads one text. Leave data.text_pair out."
        )
    return Schema(objective=settings.objective, classes=list(settings.labels))


def small_files(model: Artifact) -> Path:
    """The config and tokenizer, without fetching the weights from a bucket."""
    small = {name: file for name, file in model.files.items() if name.endswith(".json")}
    return Folder(model.uri).local(small)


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
        inputs = {
            f"the {name} split": examples.digest,
            "the tokenizer": downloads.model.digest_of("tokenizer.json"),
            **settings.model_dump(),
        }
        step = Step("windows", 1, inputs, f"{recipe.name}: tokenize {name}")
        build = partial(_encode, store, examples, downloads.model, settings)
        return Encoded(examples=examples, windows=store.cached(step, build))

    metric = main_metric(settings.objective, recipe.metric)
    encoded = side_by_side({name: partial(split, name) for name in [*cut, *downloads.data]})
    return Splits(settings=settings, metric=metric, encoded=encoded)


def _encode(
    store: Store, examples: Examples, model: Artifact, settings: Settings, folder: Path
) -> Built:
    objective, tokenizer = objective_named(settings.objective), load_tokenizer(small_files(model))
    cut: set[int] = set()

    def chunks() -> Iterator[list[Window]]:
        before = 0
        for chunk in example_chunks(examples.path(store)):
            windows = objective.encode(chunk, tokenizer, settings)
            windows = [window._replace(example=before + window.example) for window in windows]
            cut.update(window.example for window in windows if window.cut)
            before += len(chunk)
            yield windows

    write_windows(folder / WINDOWS_FILE, chunks())
    share = len(cut) / examples.counts.rows
    warning = (
        f"{len(cut):,} rows ({share:.0%}) lose the end of their "
        f"{'question' if settings.objective == 'qa' else 'text'}, at a tokenize.max_length of "
        f"{settings.max_length}."
    )
    return Built(warnings=[warning] if share >= _NOTABLE_CUT else [])
