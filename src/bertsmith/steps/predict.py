"""Predict: answer every row of the recipe's data, and deliver the file."""

import os
from collections.abc import Iterator
from pathlib import Path

from bertsmith.batch import Batch
from bertsmith.data.unlabelled import opened_inputs
from bertsmith.data.writing import format_named
from bertsmith.download.data import DataFiles, download_data
from bertsmith.download.own_outputs import note_output
from bertsmith.export.choosing import choose_export
from bertsmith.predictor import Predictor
from bertsmith.recipe import Recipe
from bertsmith.results import PredictResult, StepResult
from bertsmith.steps.download import scoring_sources
from bertsmith.steps.outcome import Outcome, Stored
from bertsmith.store import Artifact, Built, Step, Store
from bertsmith.store.digests import digest_of_files
from bertsmith.store.folder import Folder
from bertsmith.store.output import copy_out, steady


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
    with steady(recipe.model):  # so that the key is of the model that answers
        return _predict(store, recipe, inputs)


def _predict(store: Store, recipe: Recipe, inputs: Inputs) -> Stored:
    asked, name = recipe.predict, file_name(recipe)
    export = choose_export(recipe.model, asked.format, asked.device)

    def build(folder: Path) -> Built:
        batch = Batch(Predictor(export.folder.uri), recipe)
        with opened_inputs(inputs.files.open(store), recipe.data) as sources:
            batch.write(sources, folder / name, name.rpartition(".")[2])
        facts = {"objective": batch.predictor.objective, "format": batch.predictor.format}
        counts = {"rows": batch.rows, "errors": batch.errors, "abstained": batch.abstained}
        return Built(facts | counts, batch.warnings)

    read = recipe.data.model_dump(exclude={"train", "validation", "test", "allow_stale"})
    key = {
        "the export": digest_of_files(export.record.files),
        "the inputs": inputs.files.artifact.digest,
        "the inputs' suffixes": [Path(title).suffixes[-2:] for title in inputs.files.titles],
        "the file": name,
        **{f"data.{key}": value for key, value in read.items()},
        **{f"predict.{key}": getattr(asked, key) for key in ("top_k", "min_score", "question")},
    }
    return Stored(artifact=store.cached(Step("predict", 1, key, f"{recipe.name}: predict"), build))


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
