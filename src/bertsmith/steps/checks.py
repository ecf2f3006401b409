"""Preflight checks: reject a recipe that cannot run, before any work is done."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from bertsmith.components import FORMATS, POOLS
from bertsmith.data.splitting import Schema, scoring_split, training_splits
from bertsmith.errors import InputError
from bertsmith.export.lookup import checkpoint_behind
from bertsmith.export.package import folder_named
from bertsmith.formats import tensorrt
from bertsmith.models.config import Config
from bertsmith.models.download import peek_at_config
from bertsmith.models.inference_config import FORMAT_VERSION, SETTINGS_FILE, Settings
from bertsmith.models.support import check_supported
from bertsmith.objectives import main_metric, objective_named
from bertsmith.objectives.predictions import PREDICTIONS_FILE, SQUAD_FILE
from bertsmith.objectives.resolve_config import foreign_settings, settings_for_training
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import Tokenize
from bertsmith.redaction import shown
from bertsmith.sources.base import bucket_files, local_paths
from bertsmith.sources.download import FIX, remote_files
from bertsmith.sources.own_outputs import OwnOutputs, names_several, real
from bertsmith.sources.retry import UnreachableError, with_retries
from bertsmith.steps.download import scoring_sources, training_sources
from bertsmith.steps.export import check_formats
from bertsmith.steps.predict import file_name, output_folder, output_name
from bertsmith.steps.publish import REPORT_FILE
from bertsmith.steps.tokenize import schema_for_scoring
from bertsmith.store import Store
from bertsmith.store.cache import PARTS
from bertsmith.store.folder import Folder, is_remote
from bertsmith.store.output import read_record, refuse_foreign_files
from bertsmith.training.distributed.cluster import find_cluster
from bertsmith.training.resolve import choose_runtime, scoring_runtime

_SCORE_FILES = (REPORT_FILE, PREDICTIONS_FILE, SQUAD_FILE)
_MODEL_FILES = (
    "config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    SETTINGS_FILE,
    *(f"exports/{name}/{format.file_name}" for name, format in FORMATS.items()),
)
# Larger files take longer to read twice than Prefect takes to start.
_SMALL_FILE_BYTES = 25_000_000


def check_training(store: Store, recipe: Recipe) -> None:
    _check_recipe(store, recipe, _SCORE_FILES + _MODEL_FILES)
    if POOLS[recipe.compute.pool].is_local:
        choose_runtime(recipe)
    cluster = find_cluster(recipe.compute.workers)
    if cluster and cluster.index:
        raise InputError(
            f"This is machine {cluster.index} of a cluster, and only machine 0 runs the flow. "
            "Run `bertsmith train` here, which joins it."
        )
    _check_formats(recipe)


def check_output(store: Store, recipe: Recipe) -> None:
    """For a sweep, which exports and writes its output only after every trial has run."""
    _check_recipe(store, recipe, _SCORE_FILES + _MODEL_FILES)
    _check_formats(recipe)


def check_exporting(store: Store, recipe: Recipe) -> None:
    _check_recipe(store, recipe, _SCORE_FILES + _MODEL_FILES, needs_data=False)
    if recipe.export.formats == []:
        raise InputError("export.formats is empty. Name a format, or leave it out.")
    _check_formats(recipe)


def _check_formats(recipe: Recipe) -> None:
    check_formats(recipe, None)
    if POOLS[recipe.compute.export_pool or recipe.compute.pool].is_local:
        check_tensorrt(recipe, tensorrt.why_unavailable)


def check_tensorrt(recipe: Recipe, why_unavailable: Callable[[], str | None]) -> None:
    if "tensorrt" in (recipe.export.formats or []) and (reason := why_unavailable()):
        raise InputError(
            f"export.formats names tensorrt, but {reason}. Name a GPU pool in compute.export_pool, "
            "or leave the list out: it is then built wherever it can be."
        )


def check_scoring(store: Store, recipe: Recipe) -> None:
    _check_recipe(store, recipe, _SCORE_FILES)
    _check_no_model_in_output(recipe)


def check_predicting(store: Store, recipe: Recipe) -> None:
    folder = output_folder(recipe)
    if folder == recipe.output:
        _check_recipe(store, recipe, (file_name(recipe),))
        _check_no_model_in_output(recipe)
    else:
        _check_recipe(store, recipe._with({"output": folder}), ())
    if not folder or Folder(folder).size(output_name(recipe)) is None:
        return
    target = real(f"{Folder(folder).uri}/{output_name(recipe)}")
    for source in training_sources(recipe).values():
        if _source_includes(source, target) and not OwnOutputs(store, source, folder)(target):
            raise InputError(
                f"output: {target} is also the input. Name another file, or delete that one if an "
                "earlier run wrote it."
            )


def _source_includes(source: str, file: str) -> bool:
    if not names_several(source):
        return real(source) == file
    if is_remote(source):
        return any(
            entry.name == file for entry in with_retries(partial(bucket_files, source), source, FIX)
        )
    return any(Path(file).is_relative_to(real(str(path))) for path in local_paths(source))


def _check_no_model_in_output(recipe: Recipe) -> None:
    record = read_record(Folder(recipe.output)) if recipe.output else None
    if record and "config.json" in record.get("files", {}):
        raise InputError(
            f"output: {recipe.output} holds a trained model, which this run would replace. "
            "Name another folder."
        )


def preview_training(store: Store, recipe: Recipe) -> None:
    """Raise the errors that the download and tokenize steps would, without storing anything."""
    files = _small_local_files(store, recipe, training_sources(recipe))
    schema = None
    if "train" in files:
        schema, _ = training_splits(files.pop("train"), recipe.data, recipe.objective)
        main_metric(schema.objective, recipe.metric)
        for paths in files.values():
            scoring_split(paths, recipe.data, schema)
    if config := _config(store, recipe):
        check_supported(config)
        check_formats(recipe, config)
        if POOLS[recipe.compute.pool].is_local:
            choose_runtime(recipe, config)
        if schema or recipe.objective:
            settings_for_training(recipe, config, schema or Schema(objective=str(recipe.objective)))


def preview_exporting(store: Store, recipe: Recipe) -> None:
    preview_scoring(store, recipe, exporting=True)


def preview_scoring(store: Store, recipe: Recipe, exporting: bool = False) -> None:
    files = _small_local_files(store, recipe, scoring_sources(recipe))
    if config := _config(store, recipe):
        check_supported(config)
        if exporting:
            check_formats(recipe, config)
        if POOLS[recipe.compute.pool].is_local:
            scoring_runtime(recipe, config)
        settings = _read_inference_config(checkpoint_behind(store, recipe.model))
        objective = settings.objective if settings else recipe.objective
        # Only the length is checked: the stride depends on the checkpoint's.
        lengths = Tokenize(max_length=recipe.tokenize.max_length, stride=0)
        foreign = foreign_settings(config, recipe.model, lengths, objective)
        settings = settings or foreign
        for paths in files.values():
            scoring_split(paths, recipe.data, schema_for_scoring(recipe, settings))


def _config(store: Store, recipe: Recipe) -> Config | None:
    return peek_at_config(checkpoint_behind(store, recipe.model), recipe.allow_pickled_weights)


def _read_inference_config(model: str) -> Settings | None:
    folder = folder_named(model)
    content = folder.read_json(SETTINGS_FILE, FORMAT_VERSION) if folder else None
    with suppress(ValidationError):  # the flow says that it is damaged
        return Settings.model_validate(content)
    return None


def _check_recipe(
    store: Store, recipe: Recipe, output_files: tuple[str, ...], needs_data: bool = True
) -> None:
    if needs_data and not scoring_sources(recipe):
        raise InputError("data.train: only the export flow works without data. Name a file.")
    if recipe.objective:
        objective_named(recipe.objective)
    store.check_writable()
    if recipe.output:
        output = Folder(recipe.output)
        _check_outside_store(store, output)
        output.check_writable("the output", "Name another with --output.")
        refuse_foreign_files(output, output_files)
        output.read_json(SETTINGS_FILE, FORMAT_VERSION)  # raises on a newer format version


def _check_outside_store(store: Store, output: Folder) -> None:
    """A registered version is laid out as an output folder, so it would be replaced like one."""
    if f"{real(output.uri)}/".startswith(tuple(f"{real(store.root.uri)}/{x}/" for x in PARTS)):
        raise InputError(f"output: {output.uri} is among the store's own files. Name another.")


def _small_local_files(
    store: Store, recipe: Recipe, sources: Mapping[str, str]
) -> dict[str, dict[str, Path]]:
    """Check that every source exists, and return the local files that are quick to read."""
    files = {}
    for split, source in sources.items():
        if is_remote(source):
            with suppress(UnreachableError):  # the download step retries
                with_retries(partial(remote_files, source, split), shown(source), FIX, attempts=1)
            continue
        paths = local_paths(source, OwnOutputs(store, source, recipe.output))
        if not paths[0].is_dir() and sum(x.stat().st_size for x in paths) <= _SMALL_FILE_BYTES:
            files[split] = {str(path): path for path in paths}
    return files
