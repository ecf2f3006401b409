"""Scores of the rows of predictions.jsonl, with NaN for a metric that is undefined on them."""

import math
from collections.abc import Mapping, Sequence

from bertsmith.objectives import objective_named
from bertsmith.objectives.examples import Row
from bertsmith.results import Answered

WITH_MIN_SCORE = ("classification", "multi_label", "ner", "qa")  # compat


def scores_of(name: str, rows: Sequence[Row]) -> dict[str, float]:
    objective = objective_named(name)
    scores = {metric: float(x[-1]) for metric, x in objective.scores_without(rows, None).items()}
    return mark_undefined(scores, objective.undefined(rows))


def mark_undefined(scores: Mapping[str, float], undefined: Mapping[str, str]) -> dict[str, float]:
    return {name: math.nan if name in undefined and not x else x for name, x in scores.items()}


def defined(scores: Mapping[str, float]) -> dict[str, float]:
    """For a record that is read back, since JSON has no NaN."""
    return {name: value for name, value in scores.items() if not math.isnan(value)}


def score_with_abstention(name: str, rows: Sequence[Row], min_score: float) -> Answered:
    kept, coverage = objective_named(name).apply_min_score(rows, min_score)
    metrics = scores_of(name, kept) if kept else {}
    return Answered(min_score=min_score, coverage=coverage, rows=len(kept), metrics=metrics)
