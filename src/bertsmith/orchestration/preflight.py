"""Preflight checks: reject a recipe that cannot run, before any work is done."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from pydantic import ValidationError

from bertsmith.components import FORMATS, POOLS
from bertsmith.errors import InputError
from bertsmith.formats import tensorrt
from bertsmith.formats.package import model_folder
from bertsmith.inference.lookup import resolve_checkpoint
from bertsmith.models.config import check_supported
from bertsmith.models.download import try_fetch_config
from bertsmith.models.inference_config import FORMAT_VERSION, INFERENCE_CONFIG_FILE, InferenceConfig
from bertsmith.objectives import get_objective, resolve_metric
from bertsmith.objectives.dataset import Schema
from bertsmith.objectives.fitted_head import check_head_can_be_fitted
from bertsmith.objectives.qa import SQUAD_FILE
from bertsmith.objectives.resolve_config import config_for_external_model, config_for_training
from bertsmith.objectives.scores import PREDICTIONS_FILE
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import Tokenize
from bertsmith.report import REPORT_FILE
from bertsmith.sources import source_for
from bertsmith.sources.base import ACCESS_HINT
from bertsmith.sources.download import resolve_data_files
from bertsmith.sources.own_outputs import OwnOutputs, canonical_path
from bertsmith.sources.retry import with_retries
from bertsmith.steps.dataset import scoring_split, training_splits
from bertsmith.steps.download import scoring_sources, training_sources
from bertsmith.steps.export import check_formats
from bertsmith.steps.predict import file_name, output_folder, output_name
from bertsmith.steps.tokenize import schema_for_scoring
from bertsmith.store import Store
from bertsmith.store.cache import STORE_FOLDERS
from bertsmith.store.folder import Folder, is_remote
from bertsmith.store.output import check_no_overwrite, read_output_manifest
from bertsmith.training.distributed.cluster import find_cluster
from bertsmith.training.resolve import resolve_runtime, scoring_runtime

_SCORE_FILES = (REPORT_FILE, PREDICTIONS_FILE, SQUAD_FILE)
_MODEL_FILES = (
    "config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    INFERENCE_CONFIG_FILE,
    *(f"exports/{name}/{format.file_name}" for name, format in FORMATS.items()),
)
# Larger files take longer to read twice than Prefect takes to start.
_SMALL_FILE_BYTES = 25_000_000


def check_training(store: Store, recipe: Recipe) -> None:
    _check_recipe(store, recipe, _SCORE_FILES + _MODEL_FILES)
    if POOLS[recipe.compute.pool].is_local:
        resolve_runtime(recipe)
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


def check_export(store: Store, recipe: Recipe) -> None:
    _check_model_is_named(recipe)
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


def _check_model_is_named(recipe: Recipe) -> None:
    if recipe._chooses_model:
        raise InputError(
            "model: auto chooses a base model to train. Here, name a trained one: an output "
            "folder, models:/NAME or a hub id."
        )


def check_evaluation(store: Store, recipe: Recipe) -> None:
    _check_model_is_named(recipe)
    _check_recipe(store, recipe, _SCORE_FILES)
    _check_no_model_in_output(recipe)


def check_prediction(store: Store, recipe: Recipe) -> None:
    _check_model_is_named(recipe)
    folder = output_folder(recipe)
    if folder == recipe.output:
        _check_recipe(store, recipe, (file_name(recipe),))
        _check_no_model_in_output(recipe)
    else:
        _check_recipe(store, recipe._with_overrides({"output": folder}), ())
    if not folder or Folder(folder).size(output_name(recipe)) is None:
        return
    target = canonical_path(f"{Folder(folder).uri}/{output_name(recipe)}")
    for source in chain(*training_sources(recipe).values()):
        if _source_includes(source, target) and not OwnOutputs(store, source, folder)(target):
            raise InputError(
                f"output: {target} is also the input. Name another file, or delete that one if an "
                "earlier run wrote it."
            )


def _source_includes(address: str, file: str) -> bool:
    source = source_for(address)
    if not source.is_glob_or_folder:
        return canonical_path(address) == file
    listing = with_retries(partial(source.list_files, "test"), source.title, ACCESS_HINT)
    return any(f"{file}/".startswith(f"{canonical_path(entry.name)}/") for entry in listing)


def _check_no_model_in_output(recipe: Recipe) -> None:
    record = read_output_manifest(Folder(recipe.output)) if recipe.output else None
    if record and "config.json" in record.files:
        raise InputError(
            f"output: {recipe.output} holds a trained model, which this run would replace. "
            "Name another folder."
        )


def check_training_inputs(store: Store, recipe: Recipe) -> None:
    """Raise the errors that the download and tokenize steps would, without storing anything."""
    files = _small_local_files(store, recipe, training_sources(recipe))
    schema = None
    if "train" in files:
        # Whether the model allows cross-validation is not known yet, so the flow may refuse more.
        schema, _ = training_splits(files.pop("train"), recipe.data, recipe.objective, True)
        resolve_metric(schema.objective, recipe.metric)
        for paths in files.values():
            scoring_split(paths, recipe.data, schema)
    if recipe._chooses_model:
        if recipe.train.epochs == 0 and (name := schema.objective if schema else recipe.objective):
            check_head_can_be_fitted(None, name)
        return
    model = resolve_checkpoint(store, recipe.model)
    if config := try_fetch_config(model, recipe.allow_pickled_weights):
        check_supported(config)
        check_formats(recipe, config)
        if POOLS[recipe.compute.pool].is_local:
            resolve_runtime(recipe, config)
        if schema or recipe.objective:
            config_for_training(recipe, config, schema or Schema(objective=str(recipe.objective)))


def check_export_inputs(store: Store, recipe: Recipe) -> None:
    check_evaluation_inputs(store, recipe, exporting=True)


def check_evaluation_inputs(store: Store, recipe: Recipe, exporting: bool = False) -> None:
    files = _small_local_files(store, recipe, scoring_sources(recipe))
    model = resolve_checkpoint(store, recipe.model)
    if config := try_fetch_config(model, recipe.allow_pickled_weights):
        check_supported(config)
        if exporting:
            check_formats(recipe, config)
        if POOLS[recipe.compute.pool].is_local:
            scoring_runtime(recipe, config)
        saved = _read_inference_config(model)
        objective = saved.objective if saved else recipe.objective
        # Only the length is checked: the stride depends on the checkpoint's.
        lengths = Tokenize(max_length=recipe.tokenize.max_length, stride=0)
        inferred = config_for_external_model(config, recipe.model, lengths, objective)
        for paths in files.values():
            scoring_split(paths, recipe.data, schema_for_scoring(recipe, saved or inferred))


def _read_inference_config(model: str) -> InferenceConfig | None:
    folder = model_folder(model)
    content = folder.read_json(INFERENCE_CONFIG_FILE, FORMAT_VERSION) if folder else None
    with suppress(ValidationError):  # the flow says that it is damaged
        return InferenceConfig.model_validate(content)
    return None


def _check_recipe(
    store: Store, recipe: Recipe, output_files: tuple[str, ...], needs_data: bool = True
) -> None:
    if needs_data and not scoring_sources(recipe):
        raise InputError("data.train: only the export flow works without data. Name a file.")
    if recipe.objective:
        get_objective(recipe.objective)
    store.check_writable()
    if recipe.output:
        output = Folder(recipe.output)
        # A registered version is laid out as an output folder, so it would be replaced like one.
        reserved = tuple(f"{canonical_path(store.root.uri)}/{name}/" for name in STORE_FOLDERS)
        if f"{canonical_path(output.uri)}/".startswith(reserved):
            raise InputError(f"output: {output.uri} is among the store's own files. Name another.")
        output.check_writable("the output", "Name another with --output.")
        check_no_overwrite(output, output_files)
        output.read_json(INFERENCE_CONFIG_FILE, FORMAT_VERSION)  # raises on a newer format version


def _small_local_files(
    store: Store, recipe: Recipe, sources: Mapping[str, list[str]]
) -> dict[str, dict[str, Path]]:
    """Check that every source exists, and return the local files that are quick to read."""
    files = {}
    for split, addresses in sources.items():
        for address in filter(is_remote, addresses):
            source_for(address, recipe.data._query_for(split)).check(split)
        local = [address for address in addresses if not is_remote(address)]
        paths = resolve_data_files(store, local, split, recipe.data, recipe.output)
        sizes = (math.inf if x.is_dir() else x.stat().st_size for x in paths.values())
        if local == addresses and sum(sizes) <= _SMALL_FILE_BYTES:
            files[split] = paths
    return files
