"""Fit the head on frozen features, for fine-tuning to start from, and cross-validate it."""

import logging
import math
from pathlib import Path
from typing import TypedDict

import numpy as np

from bertsmith.data.arrow import load_examples
from bertsmith.data.splits import FOLDS
from bertsmith.export.verify import Reference
from bertsmith.fitting.cross_validation import MAX_FIT_ROWS
from bertsmith.metrics.calibration import logit_levels
from bertsmith.models.heads import OUTPUT_LAYER
from bertsmith.models.pooling import Pooling
from bertsmith.models.weights import write_tensors
from bertsmith.objectives import decoding, get_metric, get_objective, signed_score
from bertsmith.objectives.examples import sample_examples
from bertsmith.objectives.windows import StoredWindows
from bertsmith.recipe import Recipe
from bertsmith.steps.evaluate import LOGITS_FILE, write_evaluation
from bertsmith.steps.frozen import FrozenRows, freeze
from bertsmith.steps.outcome import ArtifactOutcome
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.training.resolve import on_this_machine
from bertsmith.training.validation import calibrate

WEIGHTS_FILE = "head.safetensors"
_ROWS_TO_SCORE = 1500
_CURVE_FRACTIONS = (0.125, 0.25, 0.5)
# What the last doubling of the rows must have gained, for more of them to be worth labelling.
_NOTABLE_GAIN = 0.01

log = logging.getLogger(__name__)


class HeadMetadata(TypedDict):
    pooling: Pooling
    class_names: bool
    # scikit-learn's C.
    inverse_penalty: float
    # Out of fold.
    metrics: dict[str, float]
    # The rows that a head was fitted on, and its main metric.
    learning_curve: list[tuple[int, float]]
    more_labels_help: bool | None
    # For a run without a validation split: `logit_levels` on the training rows, once calibrated.
    levels: tuple[float, float] | None
    thresholds: tuple[float, ...]


def head_step(recipe: Recipe, base: Artifact, splits: Splits) -> Step:
    inputs = {
        "the base model": base.digest,
        "the train split": splits.encoded["train"].examples.digest,
        "pooling": splits.pooling,
        "metric": splits.metric,
        "the use of cross-validation": splits.cross_validated,
        "train.class_weights": recipe.train.class_weights,
        "train.calibrate": recipe.train.calibrate,
        **splits.config.model_dump(),
    }
    return Step("head", 1, inputs, f"{recipe.name}: fit the head")


def fit_head(store: Store, recipe: Recipe, base: Artifact, splits: Splits) -> Artifact:
    def build(folder: Path) -> StepOutput:
        assert splits.pooling
        examples = load_examples(splits.encoded["train"].examples.path(store))
        examples = examples if splits.cross_validated else sample_examples(examples, MAX_FIT_ROWS)
        rows = freeze(store, recipe, base, splits.pooling, splits.config, examples)
        validation, metric = rows.validation, splits.metric
        head = validation.fit(np.ones(len(validation.folds), bool))
        weights = rows.pooler.weights() | dict(zip(OUTPUT_LAYER, head, strict=True))
        write_tensors(folder / WEIGHTS_FILE, weights)

        folds = validation.first_folds(math.inf if splits.cross_validated else _ROWS_TO_SCORE)
        logits = validation.out_of_fold(folds)
        metrics = rows.score(folds, logits, metric) if folds else {}
        curve = _learning_curve(rows, folds, metric, metrics[metric]) if folds else []
        metadata = HeadMetadata(
            pooling=splits.pooling,
            class_names=rows.uses_class_names,
            inverse_penalty=validation.inverse_penalty,
            metrics=metrics,
            learning_curve=curve,
            more_labels_help=_more_labels_help(curve, metric),
            levels=None,
            thresholds=(),
        )
        if folds:
            log.info("The fitted head has a cross-validated %s of %.4f.", metric, metrics[metric])
        if splits.cross_validated:
            logits, objective = rows.in_data_units(logits), get_objective(splits.config.objective)
            if recipe.train.calibrate and (
                found := calibrate(objective, rows.windows, list(logits))
            ):
                shift, scale = found
                fitted = head.logits(validation.features[: len(rows.windows)])
                logits, metadata["levels"] = (
                    shift + scale * logits,
                    logit_levels(shift + scale * fitted),
                )
            scored = rows.examples, rows.windows, list(logits), rows.config
            metadata["thresholds"] = decoding.tune_thresholds(*scored, metric).thresholds
            np.save(folder / LOGITS_FILE, logits, allow_pickle=False)
        return StepOutput(metadata)

    return store.get_or_build(head_step(recipe, base, splits), build)


def cross_validate(store: Store, recipe: Recipe, base: Artifact, splits: Splits) -> ArtifactOutcome:
    """The head's out-of-fold predictions, stored as an evaluation."""
    head = fit_head(store, on_this_machine(recipe), base, splits)  # cached, by the fine-tune step
    split = splits.encoded["validation"]

    def build(folder: Path) -> StepOutput:
        thresholds = tuple(head.metadata_as(HeadMetadata)["thresholds"])
        scored = Reference(
            examples=load_examples(split.examples.path(store)),
            windows=StoredWindows(split.path(store)),
            logits=list(np.load(store.local_path(head) / LOGITS_FILE)),
            config=splits.config.model_copy(update={"thresholds": thresholds}),
            metric=splits.metric,
        )
        return write_evaluation(folder, scored)

    inputs = {"the fitted head": head.digest, "the scored split": split.examples.digest}
    step = Step("cross_validation", 1, inputs, f"{recipe.name}: {FOLDS}-fold cross-validation")
    return ArtifactOutcome(artifact=store.get_or_build(step, build))


def _learning_curve(
    rows: FrozenRows, folds: list[int], metric: str, final: float
) -> list[tuple[int, float]]:
    validation, per_window = rows.validation, len(rows.examples) / len(rows.windows)
    # With less than a row of each class, a score says nothing of how it learns.
    fewest = len(rows.config.labels) / len(rows.examples)
    fractions = [fraction for fraction in _CURVE_FRACTIONS if fraction >= fewest]
    points = [
        (size, rows.score(folds, logits, metric)[metric])
        for size, logits in validation.learning_curve(folds, fractions)
    ]
    points.append((len(rows.windows) - len(rows.windows_in(folds)) / len(folds), final))
    return [(round(size * per_window), score) for size, score in points]


def _more_labels_help(curve: list[tuple[int, float]], metric: str) -> bool | None:
    if len(curve) < 2:
        return None
    before, after = (signed_score(metric, score) for _, score in curve[-2:])
    return after - before > _NOTABLE_GAIN * (abs(before) if get_metric(metric).is_unbounded else 1)
