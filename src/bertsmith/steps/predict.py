"""Predict: answer every row of the recipe's data, and deliver the file."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from bertsmith.data.readers.unlabelled import opened_inputs
from bertsmith.data.writers import format_named
from bertsmith.export.lookup import checkpoint_behind
from bertsmith.export.package import folder_named, read_export_record
from bertsmith.inference.batch import Batch, device_for
from bertsmith.inference.predictor import Predictor
from bertsmith.inference.selection import Device, Export, checkpoint_of, choose_export, own_record
from bertsmith.recipe import Recipe
from bertsmith.registry import located
from bertsmith.results import PredictResult, StepResult
from bertsmith.sources.download import DataFiles, download_data
from bertsmith.sources.own_outputs import note_output
from bertsmith.steps import sharding
from bertsmith.steps.download import scoring_sources
from bertsmith.steps.outcome import Outcome, Stored
from bertsmith.steps.sharding import ShardedModel, Shards
from bertsmith.store import Artifact, Built, Step, Store
from bertsmith.store.digests import digest_of_files
from bertsmith.store.folder import Folder
from bertsmith.store.output import copy_out, steady

RunJobs = Callable[[Store, Recipe, Sequence[Shards]], None]

log = logging.getLogger(__name__)


class Inputs(Outcome):
    files: DataFiles

    def artifacts(self) -> Iterator[tuple[str, Artifact]]:
        yield "", self.files.artifact


def download_inputs(store: Store, recipe: Recipe) -> Inputs:
    [(split, source)] = scoring_sources(recipe).items()
    subject = f"{recipe.name}: download inputs"
    stale, output = recipe.data.allow_stale, output_folder(recipe)
    return Inputs(files=download_data(store, source, split, stale, subject, output))


def file_name(recipe: Recipe) -> str:
    return f"predictions.{format_named(recipe.output or '') or recipe.predict.file_type}"


def output_folder(recipe: Recipe) -> str | None:
    """`output` may also name the file itself."""
    if recipe.output and format_named(recipe.output):
        return os.path.dirname(recipe.output) or "."
    return recipe.output


def output_name(recipe: Recipe) -> str:
    named = recipe.output and format_named(recipe.output)
    return os.path.basename(str(recipe.output)) if named else file_name(recipe)


def predict(store: Store, recipe: Recipe, inputs: Inputs) -> Stored:
    """On this machine."""
    with steady(recipe.model):  # so that the key is of the model that answers
        export = choose_export(recipe.model, recipe.predict.format, device_for(recipe), bulk=True)
        if recipe.compute.workers == 1:
            return _predict(store, recipe, inputs, export)
        stored = sharding.in_store(store, export, str(recipe.name))
    model = ShardedModel(export=stored, device=export.device, checkpoint=export.checkpoint)
    return _predict(store, recipe, inputs, export, model, sharding.score_in_processes)


def predict_on_pool(
    store: Store, recipe: Recipe, inputs: Inputs, on_gpu: bool, run_jobs: RunJobs
) -> Stored:
    name, kind = str(recipe.name), recipe.predict.format
    with steady(recipe.model):
        record, checkpoint, engine = own_record(recipe.model), None, None
        if on_gpu and (kind or (record and record.format)) in (None, "tensorrt"):
            # Only the job can tell whether the engine fits its GPU.
            behind = checkpoint_behind(store, recipe.model)
            export = choose_export(behind, None, "cpu")
            checkpoint = checkpoint_of(behind, export)
            if found := _engine_beside(recipe.model, checkpoint):
                engine = sharding.in_store(store, found, name)
        else:
            export = choose_export(recipe.model, kind, "cpu")
        stored = sharding.in_store(store, export, name)
    device: Device = "cuda" if on_gpu else "cpu"
    model = ShardedModel(export=stored, device=device, checkpoint=checkpoint, tensorrt=engine)
    return _predict(store, recipe, inputs, export, model, run_jobs)


def _engine_beside(model: str, checkpoint: Artifact) -> Export | None:
    folder = folder_named(located(model))
    for place in (folder, folder / "exports/tensorrt") if folder else ():
        record = read_export_record(place)
        if record and (record.format, record.checkpoint) == ("tensorrt", checkpoint.digest):
            return Export(place, record)
    return None


def _predict(
    store: Store,
    recipe: Recipe,
    inputs: Inputs,
    export: Export,
    model: ShardedModel | None = None,
    run_jobs: RunJobs | None = None,
) -> Stored:
    asked, name = recipe.predict, file_name(recipe)
    read = recipe.data.model_dump(exclude={"train", "validation", "test", "allow_stale"})
    reading = {
        "the inputs": inputs.files.artifact.digest,
        "the inputs' suffixes": [Path(title).suffixes[-2:] for title in inputs.files.titles],
        **{f"data.{key}": value for key, value in read.items()},
    }

    def build(folder: Path) -> Built:
        own = Export(Folder(model.export.uri), export.record) if model else export
        batch = Batch(Predictor._of(own, recipe.model, runtime=not model), recipe)
        stored, formats = None, {batch.predictor.format}
        if model and run_jobs:
            results = _sharded(store, batch, inputs, reading, model, run_jobs)
            stored = sharding.predictions(results)
            formats = {each.facts["format"] for each in results} or formats
        with opened_inputs(inputs.files.open(store), recipe.data) as sources:
            batch.write(sources, folder / name, name.rpartition(".")[2], stored)
        facts = {"objective": batch.predictor.objective, "format": " and ".join(sorted(formats))}
        counts = {"rows": batch.rows, "errors": batch.errors, "abstained": batch.abstained}
        return Built(facts | counts, batch.warnings)

    key = {
        "the export": digest_of_files(export.record.files),
        "the file": name,
        **reading,
        **{f"predict.{key}": getattr(asked, key) for key in ("top_k", "min_score", "question")},
    }
    if export.checkpoint or (model and model.checkpoint):  # the export is not what answers
        key["the GPU's runtime"] = [
            asked.format,
            model and model.tensorrt and model.tensorrt.digest,
        ]
    return Stored(artifact=store.cached(Step("predict", 1, key, f"{recipe.name}: predict"), build))


def _sharded(
    store: Store,
    batch: Batch,
    inputs: Inputs,
    reading: dict[str, Any],
    model: ShardedModel,
    run_jobs: RunJobs,
) -> list[Artifact]:
    recipe, predictor = batch.recipe, batch.predictor

    def split(folder: Path) -> Built:
        with opened_inputs(inputs.files.open(store), recipe.data) as sources:
            return sharding.write_shards(folder, batch.inputs(sources))

    takes = {"questions": predictor.objective == "qa", "pairs": predictor._settings.pairs}
    step = Step("split_inputs", 1, reading | takes, f"{recipe.name}: split the inputs")
    shards = Shards(model=model, inputs=store.cached(step, split))
    shares = shards.unfinished(store, recipe, recipe.compute.workers)
    rows, count = shards.inputs.facts["rows"], len(shards.inputs.files)
    log.info("Rows: %s. Shards: %d. Workers with shards left: %d.", f"{rows:,}", count, len(shares))
    run_jobs(store, recipe, shares)
    return sharding.finished(store, recipe, shards)


def deliver(store: Store, recipe: Recipe, inputs: Inputs, answers: Stored) -> PredictResult:
    artifact, name, output = answers.artifact, file_name(recipe), None
    if recipe.output and (place := output_folder(recipe)):
        folder, own_name = Folder(place), output_name(recipe)
        if place == recipe.output:
            copy_out(folder, {name: artifact.place(name)})
        else:
            folder.put(artifact.place(name).checked(), own_name)
        output = f"{folder.uri}/{own_name}"
        for source in scoring_sources(recipe).values():
            note_output(store, source, folder, own_name)
    steps = {"download": inputs, "predict": answers}
    return PredictResult(
        steps={
            k: StepResult(cached=x.cached, seconds=round(x.seconds, 3)) for k, x in steps.items()
        },
        model=recipe.model,
        predictions=f"{artifact.uri}/{name}",
        output=output,
        warnings=inputs.warnings + answers.warnings,
        **artifact.facts,
    )
