"""Scores of the rows of predictions.jsonl, with NaN for a metric that is undefined on them."""

import math
from collections.abc import Mapping, Sequence

from bertsmith.objectives import get_objective
from bertsmith.objectives.examples import ScoredRow
from bertsmith.results import Answered


def score_rows(name: str, rows: Sequence[ScoredRow]) -> dict[str, float]:
    objective = get_objective(name)
    scores = {metric: float(x[-1]) for metric, x in objective.jackknife_scores(rows, None).items()}
    return mark_undefined(scores, objective.undefined_metrics(rows))


def mark_undefined(scores: Mapping[str, float], undefined: Mapping[str, str]) -> dict[str, float]:
    return {name: math.nan if name in undefined and not x else x for name, x in scores.items()}


def drop_undefined(scores: Mapping[str, float]) -> dict[str, float]:
    """For a record that is read back, since JSON has no NaN."""
    return {name: value for name, value in scores.items() if not math.isnan(value)}


def score_with_abstention(name: str, rows: Sequence[ScoredRow], min_score: float) -> Answered:
    kept, coverage = get_objective(name).apply_min_score(rows, min_score)
    metrics = score_rows(name, kept) if kept else {}
    return Answered(min_score=min_score, coverage=coverage, rows=len(kept), metrics=metrics)
