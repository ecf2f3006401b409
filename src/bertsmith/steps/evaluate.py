"""Evaluate: score a checkpoint on every row of the reported split."""

from pathlib import Path

import numpy as np

from bertsmith.data.arrow import load_examples
from bertsmith.export.verify import Reference
from bertsmith.models.config import read_config
from bertsmith.models.inference_config import TUNED_FIELDS
from bertsmith.objectives import get_objective
from bertsmith.objectives.decoding import split_logits
from bertsmith.objectives.predictions import write_evaluation
from bertsmith.objectives.windows import StoredWindows
from bertsmith.recipe import Recipe
from bertsmith.steps.outcome import ArtifactOutcome
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.artifact import fetch_json_files
from bertsmith.training.distributed.launch import run_in_worker
from bertsmith.training.jobs import ScoreJob
from bertsmith.training.resolve import scoring_runtime

LOGITS_FILE = "logits.npy"


def evaluate(store: Store, recipe: Recipe, checkpoint: Artifact, splits: Splits) -> ArtifactOutcome:
    config, splits = read_config(fetch_json_files(checkpoint)), splits.with_tuned_config(checkpoint)
    split, runtime = splits.encoded[splits.scored], scoring_runtime(recipe, config)

    def build(folder: Path) -> StepOutput:
        job = ScoreJob(
            runtime=runtime,
            settings=splits.settings,
            checkpoint=store.local_path(checkpoint),
            windows=split.path(store),
            target=folder / LOGITS_FILE,
        )
        run_in_worker(job)
        if not splits.labelled:
            return StepOutput()
        rows = load_reference(store, splits, job.target)
        return write_evaluation(folder, rows.examples, rows.windows, rows.logits, splits.settings)

    step = scoring_step(recipe, checkpoint, splits, runtime.engine)
    return ArtifactOutcome(artifact=store.get_or_build(step, build))


def scoring_step(recipe: Recipe, checkpoint: Artifact, splits: Splits, engine: str) -> Step:
    split = splits.encoded[splits.scored]
    inputs = {
        "the checkpoint": checkpoint.digest,
        "the scored split": [split.windows.digest, split.examples.digest],
        "train.engine": engine,
        # What training tuned is in the checkpoint.
        **splits.settings.model_dump(exclude=TUNED_FIELDS),
    }
    return Step("evaluate", 2, inputs, f"{recipe.name}: evaluate")


def load_reference(store: Store, splits: Splits, logits: Path) -> Reference:
    split, head = splits.encoded[splits.scored], get_objective(splits.settings.objective).head
    windows = StoredWindows(split.path(store))
    return Reference(
        examples=load_examples(split.examples.path(store)),
        windows=windows,
        logits=split_logits(np.load(logits), windows, head),
        settings=splits.settings,
        metric=splits.metric if splits.labelled else None,
    )
