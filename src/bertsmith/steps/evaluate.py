"""Evaluate: score a checkpoint on the reported split, and add its interval and baselines."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict, cast

import numpy as np

from bertsmith.data.arrow import load_examples
from bertsmith.data.splits import FOLDS
from bertsmith.export.verify import Reference
from bertsmith.metrics.intervals import MIN_GROUPS, MIN_ROWS, assign_groups, clip_interval
from bertsmith.metrics.jackknife import LabelPair, count_confusions
from bertsmith.models.config import read_config
from bertsmith.models.inference_config import TUNED_FIELDS
from bertsmith.objectives import baselines, get_metric, get_objective, metric_range
from bertsmith.objectives.decoding import score_windows, split_logits
from bertsmith.objectives.examples import ScoredRow, ScoredRows, group_keys, sample_examples
from bertsmith.objectives.scores import (
    MISTAKES_FILE,
    PREDICTIONS_FILE,
    mark_undefined,
    read_predictions,
    score_rows,
)
from bertsmith.objectives.windows import StoredWindows
from bertsmith.recipe import Recipe
from bertsmith.results import Answered, Result
from bertsmith.steps.outcome import ArtifactOutcome
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.artifact import fetch_json_files
from bertsmith.training.distributed.launch import run_in_worker
from bertsmith.training.jobs import ScoreJob
from bertsmith.training.resolve import scoring_runtime

LOGITS_FILE = "logits.npy"
_MAX_MISTAKES = 25
_CLASSES_IN_MATRIX = 12
_MAX_CONFUSIONS = 15
_MAX_POINTS = 600
_BINS = 10


class EvaluationMetadata(TypedDict):
    metrics: dict[str, float]
    wrong: int


class ClassScores(TypedDict):
    name: str
    f1: float
    precision: float
    recall: float
    rows: int


class Analysis(TypedDict):
    """The analysis step's metadata. The report's template reads its keys."""

    interval: tuple[float, float] | None
    classes: list[ClassScores]
    confusion: dict[str, Any] | None
    calibration: dict[str, Any] | None
    # Expected and predicted values, for a scatter plot.
    points: list[tuple[float, float]]


def evaluate(store: Store, recipe: Recipe, checkpoint: Artifact, splits: Splits) -> ArtifactOutcome:
    config, splits = read_config(fetch_json_files(checkpoint)), splits.with_tuned_config(checkpoint)
    split, runtime = splits.encoded[splits.scored], scoring_runtime(recipe, config)

    def build(folder: Path) -> StepOutput:
        job = ScoreJob(
            runtime=runtime,
            config=splits.config,
            checkpoint=store.local_path(checkpoint),
            windows=split.path(store),
            target=folder / LOGITS_FILE,
        )
        run_in_worker(job)
        if not splits.labelled:
            return StepOutput()
        return write_evaluation(folder, load_reference(store, splits, job.target))

    step = scoring_step(recipe, checkpoint, splits, runtime.engine)
    return ArtifactOutcome(artifact=store.get_or_build(step, build))


def scoring_step(recipe: Recipe, checkpoint: Artifact, splits: Splits, engine: str) -> Step:
    split = splits.encoded[splits.scored]
    inputs = {
        "the checkpoint": checkpoint.digest,
        "the scored split": [split.windows.digest, split.examples.digest],
        "train.engine": engine,
        # What training tuned is in the checkpoint.
        **splits.config.model_dump(exclude=TUNED_FIELDS),
    }
    return Step("evaluate", 2, inputs, f"{recipe.name}: evaluate")


def load_reference(store: Store, splits: Splits, logits: Path) -> Reference:
    split, head = splits.encoded[splits.scored], get_objective(splits.config.objective).head
    windows = StoredWindows(split.path(store))
    return Reference(
        examples=load_examples(split.examples.path(store)),
        windows=windows,
        logits=split_logits(np.load(logits), windows, head),
        config=splits.config,
        metric=splits.metric if splits.labelled else None,
    )


def write_evaluation(folder: Path, scored: Reference) -> StepOutput:
    """Write every row's prediction and the worst mistakes, and return the scores."""
    examples, config = scored.examples, scored.config
    objective = get_objective(config.objective)
    predictions, metrics = score_windows(examples, scored.windows, scored.logits, config)
    keys = ("file", "row") if examples[-1]["file"] > 1 else ("row",)
    rows = [
        cast(ScoredRow, {key: example.get(key) for key in keys})
        | objective.score_row(example, prediction)
        for example, prediction in zip(examples, predictions, strict=True)
    ]
    with (folder / PREDICTIONS_FILE).open("w", encoding="utf-8") as file:
        # Escaped, so that no reader takes a text's U+0085 or U+2028 for the end of a line.
        file.writelines(json.dumps(row) + "\n" for row in rows)

    wrong = [(objective.describe_mistake(row), row) for row in rows if not row.get("correct")]
    # Confident and far off first: those are often wrong labels.
    wrong.sort(key=lambda mistake: mistake[0][0], reverse=True)
    worst = [{**row, "expected": x[1], "given": x[2]} for x, row in wrong[:_MAX_MISTAKES]]
    (folder / MISTAKES_FILE).write_text(json.dumps(worst))

    warnings = objective.finish_evaluation(folder, rows, config)
    return StepOutput(EvaluationMetadata(metrics=metrics, wrong=len(wrong)), warnings)


def analyse_evaluation(store: Store, recipe: Recipe, splits: Splits, scores: Artifact) -> Analysis:
    scored = splits.encoded[splits.scored].examples

    def build(_: Path) -> StepOutput:
        units = group_keys(scored.load_with_groups(store))
        rows = read_predictions(store.local_path(scores))
        return StepOutput(analyse(splits.config.objective, splits.metric, rows, units))

    inputs = {
        "the predictions": scores.digest_of(PREDICTIONS_FILE),
        "the scored split": scored.digest,
        "metric": splits.metric,
    }
    if scored.groups_digest:
        inputs["the groups"] = scored.groups_digest
    step = Step("analysis", 1, inputs, f"{recipe.name}: analyse")
    return store.get_or_build(step, build).metadata_as(Analysis)


def add_scores(
    result: Result, store: Store, recipe: Recipe, splits: Splits, scores: Artifact
) -> None:
    """The metrics, the interval and the baselines, with a warning for any reason to doubt them."""
    objective = get_objective(splits.config.objective)
    metric, raw = splits.metric, scores.metadata_as(EvaluationMetadata)["metrics"]
    min_score = recipe.predict.min_score if "predict.min_score" in objective.recipe_keys else None
    # An undefined metric is stored as 0, so most runs need not read their predictions again.
    needed = min_score is not None or not all(raw.values())
    rows = read_predictions(store.local_path(scores)) if needed else []
    undefined = objective.undefined_metrics(rows) if rows else {}
    analysis = analyse_evaluation(store, recipe, splits, scores)

    result.split, result.metric = splits.scored, metric
    result.folds = FOLDS if splits.scored_out_of_fold else None
    result.metrics = mark_undefined(raw, undefined)
    if analysis["interval"] and metric not in undefined:
        result.interval = clip_interval(analysis["interval"], *metric_range(metric))
    fitted = fit_baselines(store, recipe, splits)
    result.baselines = {name: mark_undefined(x, undefined) for name, x in fitted.items()}
    for export in (result.exports or {}).values():
        for metrics in filter(None, (export.metrics, export.checkpoint_metrics)):
            for name in undefined:
                del metrics[name]
    if min_score is not None:
        kept, coverage = objective.apply_min_score(rows, min_score)
        scored = score_rows(objective.name, kept) if kept else {}
        result.answered = Answered(
            min_score=min_score, coverage=coverage, rows=len(kept), metrics=scored
        )

    for why in dict.fromkeys(undefined.values()):
        names = " and ".join(name for name in undefined if undefined[name] == why)
        verb = "are" if " and " in names else "is"
        result.warnings.append(f"{splits.scored}: {names} {verb} undefined, because {why}.")
    evidence = {"rows": result.data[splits.scored].rows}
    if objective.scored_items:
        evidence[objective.scored_items] = sum(each["rows"] for each in analysis["classes"])
    few = next((f"{n} {noun}" for noun, n in evidence.items() if n < MIN_ROWS), None)
    if not few and not analysis["interval"]:
        few = f"fewer than {MIN_GROUPS} distinct texts or groups"
    if few:
        result.warnings.append(f"{splits.scored}: the scores rest on {few}, too few to trust.")
    elif result.answered and result.answered.rows < MIN_ROWS:
        result.warnings.append(
            f"{splits.scored}: {result.answered.rows} rows reach predict.min_score, too few to say "
            "how good the answered rows are."
        )


def fit_baselines(store: Store, recipe: Recipe, splits: Splits) -> dict[str, dict[str, float]]:
    objective = splits.config.objective
    if not get_objective(objective).constant_baseline or "train" not in splits.encoded:
        return {}
    train, scored = splits.encoded["train"].examples, splits.encoded[splits.scored].examples

    def build(_: Path) -> StepOutput:
        examples = sample_examples(load_examples(train.path(store)), baselines.MAX_ROWS)
        if splits.scored_out_of_fold:
            return StepOutput(baselines.cross_validate_baselines(objective, examples))
        test = load_examples(scored.path(store))
        return StepOutput(baselines.score_baselines(objective, examples, test))

    inputs = {"the train split": train.digest, "the scored split": scored.digest}
    if splits.scored_out_of_fold:
        inputs["the use of cross-validation"] = "yes"
    step = Step("baselines", 1, inputs, f"{recipe.name}: baselines")
    return store.get_or_build(step, build).metadata


def analyse(name: str, metric: str, rows: ScoredRows, units: list[str]) -> Analysis:
    objective, groups = get_objective(name), assign_groups(units)
    outcomes = [outcome for row in rows for outcome in objective.label_pairs(row)]
    confidences, interval = objective.confidences(rows), None
    if groups.max() + 1 >= MIN_GROUPS:
        scores = objective.jackknife_scores(rows, groups)[metric]
        interval = get_metric(metric).interval(scores, len(rows))
    sample = rows[:: len(rows) // _MAX_POINTS + 1]
    return {
        "interval": interval,
        "classes": _scores_by_class(outcomes),
        "confusion": _confusions(outcomes) if outcomes else None,
        "calibration": _calibration(confidences) if confidences else None,
        "points": [(row["expected"], row["value"]) for row in sample if "value" in row],
    }


def _scores_by_class(outcomes: Sequence[LabelPair]) -> list[ClassScores]:
    """The weakest first."""
    counts = count_confusions([outcomes], None)
    columns = (each[-1].tolist() for each in (counts.f1, *counts[1:]))
    classes = []
    for name, f1, correct, rows, predicted in zip(counts.classes, *columns, strict=True):
        precision, recall = correct / max(predicted, 1), correct / max(rows, 1)
        scores = ClassScores(name=name, f1=f1, precision=precision, recall=recall, rows=int(rows))
        classes.append(scores)
    return sorted(classes, key=lambda each: (each["f1"], -each["rows"]))


def _confusions(outcomes: Sequence[LabelPair]) -> dict[str, Any]:
    """The commonest confusions, and a matrix of the classes in them. None stands for no class."""
    cells = Counter((outcome.expected, outcome.predicted) for outcome in outcomes)
    totals = Counter(outcome.expected for outcome in outcomes)
    wrong = [(*pair, count) for pair, count in cells.most_common() if pair[0] != pair[1]]
    names = list(dict.fromkeys(name for pair in [*(x[:2] for x in wrong), *cells] for name in pair))
    shown = names[:_CLASSES_IN_MATRIX]
    if shown == names:
        shown.sort(key=lambda name: (name is None, name))
    return {
        "pairs": [(*pair, totals[pair[0]]) for pair in wrong[:_MAX_CONFUSIONS]],
        "mistakes": sum(count for *_, count in wrong),
        "names": shown,
        "hidden": len(names) - len(shown),
        "matrix": [[cells[expected, predicted] for predicted in shown] for expected in shown],
        "totals": [totals[name] for name in shown],
    }


def _calibration(confidences: Sequence[tuple[float, bool]]) -> dict[str, Any]:
    """A reliability diagram's bins, and the expected calibration error."""
    scores, correct = np.array(confidences, np.float64).T
    bin_ids = np.minimum(scores * _BINS, _BINS - 1).astype(int)
    masks = (bin_ids == each for each in np.unique(bin_ids))
    bins = [(float(scores[x].mean()), float(correct[x].mean()), int(x.sum())) for x in masks]
    error = sum(abs(score - accuracy) * count for score, accuracy, count in bins) / len(confidences)
    return {"bins": bins, "error": error}
