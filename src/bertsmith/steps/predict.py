"""Predict: score every row of the recipe's data, and deliver the file."""

import logging
import os
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from bertsmith.data.readers.unlabelled import open_inputs, read_parts
from bertsmith.data.writers import format_from_suffix, infer_column_types
from bertsmith.formats.base import Device
from bertsmith.formats.package import Export, model_folder, read_export
from bertsmith.inference import selection
from bertsmith.inference.batch import BatchScorer, options_key, resolve_device
from bertsmith.inference.drift import Traffic, drift_warnings
from bertsmith.inference.lookup import resolve_address, resolve_checkpoint
from bertsmith.inference.model import LoadedModel
from bertsmith.recipe import Recipe
from bertsmith.results import PredictResult, StepResult
from bertsmith.sources.download import DataFiles, download_data
from bertsmith.sources.own_outputs import record_output
from bertsmith.steps import sharding
from bertsmith.steps.download import scoring_sources
from bertsmith.steps.outcome import ArtifactOutcome, Outcome
from bertsmith.steps.sharding import RunJobs, ShardedModel, Shards
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.digests import digest_of_files
from bertsmith.store.folder import Folder
from bertsmith.store.output import read_lock, write_output

log = logging.getLogger(__name__)


class PredictInputs(Outcome):
    files: DataFiles

    def artifacts(self) -> Iterator[tuple[str, Artifact]]:
        yield from (("", artifact) for artifact in self.files.artifacts)


def download_inputs(store: Store, recipe: Recipe) -> PredictInputs:
    [(split, sources)] = scoring_sources(recipe).items()
    title, output = f"{recipe.name}: download inputs", output_folder(recipe)
    files = download_data(store, sources, split, recipe.data, title, output, ordered=True)
    return PredictInputs(files=files)


def file_name(recipe: Recipe) -> str:
    return f"predictions.{format_from_suffix(recipe.output or '') or recipe.predict.file_type}"


def output_folder(recipe: Recipe) -> str | None:
    """`output` may also name the file itself."""
    if recipe.output and format_from_suffix(recipe.output):
        return os.path.dirname(recipe.output) or "."
    return recipe.output


def output_name(recipe: Recipe) -> str:
    named = recipe.output and format_from_suffix(recipe.output)
    return os.path.basename(str(recipe.output)) if named else file_name(recipe)


def predict(store: Store, recipe: Recipe, inputs: PredictInputs) -> ArtifactOutcome:
    """On this machine."""
    format, device = recipe.predict.format, resolve_device(recipe)
    with read_lock(recipe.model):  # so that the key is of the model that predicts
        export = selection.choose_export(recipe.model, format, device, bulk=True)
        if recipe.compute.workers == 1:
            return _predict(store, recipe, inputs, export)
        stored = sharding.copy_to_store(store, export, str(recipe.name))
    model = ShardedModel(export=stored, device=export.device, checkpoint=export.checkpoint)
    return _predict(store, recipe, inputs, export, model)


def predict_on_pool(
    store: Store, recipe: Recipe, inputs: PredictInputs, on_gpu: bool, run_jobs: RunJobs
) -> ArtifactOutcome:
    name, format = str(recipe.name), recipe.predict.format
    with read_lock(recipe.model):
        record, checkpoint, engine = selection.export_record_of(recipe.model), None, None
        fixed_format = format or (record.format if record else None)
        if on_gpu and fixed_format in (None, *selection.gpu_only_formats()):
            # Only the job can tell whether the engine fits its GPU.
            address = resolve_checkpoint(store, recipe.model)
            export = selection.choose_export(address, None, "cpu")
            checkpoint = selection.download_checkpoint(address, export)
            if found := _find_gpu_export(recipe.model, checkpoint):
                engine = sharding.copy_to_store(store, found, name)
        else:
            export = selection.choose_export(recipe.model, format, "cpu")
        stored = sharding.copy_to_store(store, export, name)
    device: Device = "cuda" if on_gpu else "cpu"
    model = ShardedModel(export=stored, device=device, checkpoint=checkpoint, tensorrt=engine)
    return _predict(store, recipe, inputs, export, model, run_jobs)


def _find_gpu_export(model: str, checkpoint: Artifact) -> Export | None:
    """The export for a GPU that `model` names, or holds if it is an output folder."""
    if folder := model_folder(resolve_address(model)):
        nested = (folder / f"exports/{name}" for name in selection.gpu_only_formats())
        for export in map(read_export, [folder, *nested]):
            if export and export.needs_gpu and export.record.checkpoint == checkpoint.digest:
                return export
    return None


def _predict(
    store: Store,
    recipe: Recipe,
    inputs: PredictInputs,
    export: Export,
    model: ShardedModel | None = None,
    run_jobs: RunJobs = sharding.score_in_processes,
) -> ArtifactOutcome:
    options, name = recipe.predict, file_name(recipe)
    input_key = {
        "the inputs": inputs.files.digest,
        "the inputs' suffixes": [Path(title).suffixes[-2:] for title in inputs.files.titles],
        **recipe.data._parsing_keys({"slices"}),
    }

    def split(scorer: BatchScorer, folder: Path) -> StepOutput:
        with open_inputs(inputs.files.open(store), recipe.data) as sources:
            parts = read_parts(sources, recipe.data, scorer.input_spec, quiet=True)
            return sharding.write_shards(folder, scorer.check_first_part(parts))

    def build(folder: Path) -> StepOutput:
        source = Export(Folder(model.export.uri), export.record) if model else export
        scorer = BatchScorer(LoadedModel(source, not model, recipe.model), recipe)
        expected = scorer.describe_target()
        stored, formats = None, {source.format}
        if model:
            title = f"{recipe.name}: split the inputs"
            step = Step("split_inputs", 1, input_key | scorer.input_spec, title)
            shards = Shards(model=model, inputs=store.get_or_build(step, partial(split, scorer)))
            results = sharding.score_in_jobs(store, recipe, shards, run_jobs)
            stored = sharding.read_predictions(results)
            formats = {each.metadata["format"] for each in results} or formats
            scorer.traffic = sum(
                (Traffic(**x.metadata.get("traffic", {})) for x in results), Traffic()
            )
        with open_inputs(inputs.files.open(store), recipe.data) as sources:
            parts = read_parts(sources, recipe.data, scorer.input_spec)
            scorer.write(parts, infer_column_types(sources), folder / name, stored)
        used = {"objective": scorer.model.config.objective, "format": " and ".join(sorted(formats))}
        reports = {"expected": expected, "drift": (drift := scorer.drift)}
        if not drift:
            log.info("Drift is not checked. %s", scorer.model.why_no_held_out())
        dumps = {name: report.model_dump() for name, report in reports.items() if report}
        return StepOutput(used | scorer.counts | dumps, scorer.warnings + drift_warnings(drift))

    key = {
        "the export": digest_of_files(export.record.files),
        "the file": name,
        **input_key,
        **options_key(recipe),
    }
    if export.checkpoint or (model and model.checkpoint):  # the export is not what predicts
        engine = model and model.tensorrt and model.tensorrt.digest
        key["the GPU's runtime"] = [options.format, engine]
    step = Step("predict", 1, key, f"{recipe.name}: predict")
    return ArtifactOutcome(artifact=store.get_or_build(step, build))


def deliver_predictions(
    store: Store, recipe: Recipe, inputs: PredictInputs, predictions: ArtifactOutcome
) -> PredictResult:
    artifact, name, output = predictions.artifact, file_name(recipe), None
    if recipe.output and (location := output_folder(recipe)):
        folder, target_name = Folder(location), output_name(recipe)
        if location == recipe.output:
            write_output(folder, {name: artifact.file_ref(name)})
        else:
            folder.put(artifact.file_ref(name).verified_path(), target_name)
        output = f"{folder.uri}/{target_name}"
        for source in chain(*scoring_sources(recipe).values()):
            record_output(store, source, folder, target_name)
    steps = {"download": inputs, "predict": predictions}
    return PredictResult(
        steps={
            k: StepResult(cached=x.cached, seconds=round(x.seconds, 3)) for k, x in steps.items()
        },
        model=recipe.model,
        predictions=f"{artifact.uri}/{name}",
        output=output,
        warnings=inputs.warnings + predictions.warnings,
        **artifact.metadata,
    )
