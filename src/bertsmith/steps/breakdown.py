"""Join a split's predictions with its input's other columns: for slices, and for the user."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from bertsmith.metrics.intervals import MIN_GROUPS, assign_groups, clip_interval
from bertsmith.objectives import get_metric, get_objective, metric_range, signed_score
from bertsmith.objectives.examples import ScoredRows, group_keys
from bertsmith.objectives.scores import PREDICTIONS_FILE, mark_undefined, read_predictions
from bertsmith.recipe import Recipe
from bertsmith.results import Slice
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.digests import digest_of_values


def score_slices(store: Store, splits: Splits, scores: Artifact) -> dict[str, dict[str, Slice]]:
    """For each column of data.slices, each value's scores, the worst first."""
    examples = splits.encoded[splits.scored].examples
    if not (indices := slice_indices(examples.load_sidecar("slices"))):
        return {}
    rows = read_predictions(store.local_path(scores))
    units = group_keys(examples.load_with_groups(store))

    def score(members: list[int]) -> Slice:
        return _score_slice(splits, [rows[n] for n in members], [units[n] for n in members])

    def rank(item: tuple[str, Slice]) -> tuple[float, int]:
        value = signed_score(splits.metric, item[1].metrics[splits.metric])
        return math.inf if math.isnan(value) else value, -item[1].rows

    return {
        column: dict(sorted(((value, score(x)) for value, x in values.items()), key=rank))
        for column, values in indices.items()
    }


def slice_indices(rows: Sequence[Mapping[str, str]]) -> dict[str, dict[str, list[int]]]:
    """By column and value, the rows that have it."""
    indices: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, row in enumerate(rows):
        for column, value in row.items():
            indices[column][value].append(index)
    return indices


def _score_slice(splits: Splits, rows: ScoredRows, units: list[str]) -> Slice:
    objective, metric = get_objective(splits.config.objective), splits.metric
    groups, undefined, interval = assign_groups(units), objective.undefined_metrics(rows), None
    enough = groups.max() + 1 >= MIN_GROUPS
    scores = objective.jackknife_scores(rows, groups if enough else None)
    if enough and metric not in undefined:
        bounds = get_metric(metric).interval(scores[metric], len(rows))
        interval = bounds and clip_interval(bounds, *metric_range(metric))
    metrics = mark_undefined({name: float(x[-1]) for name, x in scores.items()}, undefined)
    return Slice(rows=len(rows), metrics=metrics, interval=interval)


def join_predictions(
    store: Store, recipe: Recipe, splits: Splits, scores: Artifact, titles: Sequence[str]
) -> Artifact:
    """predictions.jsonl with each row's source and other columns, if there are any."""
    examples = splits.encoded[splits.scored].examples
    if not (columns := examples.sidecar("columns")) and len(titles) == 1:
        return scores

    def build(folder: Path) -> StepOutput:
        rows = read_predictions(store.local_path(scores))
        others = examples.load_sidecar("columns") or [{}] * len(rows)
        ours = {"source", "file"} if len(titles) > 1 else set()
        ours, theirs = ours.union(*rows), set().union(*others)
        names = {name: name for name in theirs}
        for name in sorted(theirs & ours):  # our keys keep their meaning
            while names[name] in ours | theirs:
                names[name] = f"input_{names[name]}"
        with (folder / PREDICTIONS_FILE).open("w", encoding="utf-8") as file:
            for row, cells in zip(rows, others, strict=True):
                number = row.get("file", 1)
                source = {"source": titles[number - 1], "file": number} if len(titles) > 1 else {}
                joined = source | dict(row) | {names[name]: x for name, x in cells.items()}
                file.write(json.dumps(joined) + "\n")
        return StepOutput()

    inputs = {
        "the predictions": scores.digest_of(PREDICTIONS_FILE),
        "the other columns": columns and columns.file.sha256,
        "the sources' names": digest_of_values(titles) if len(titles) > 1 else None,
    }
    return store.get_or_build(Step("predictions", 1, inputs, f"{recipe.name}: join columns"), build)
