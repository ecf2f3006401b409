"""Scores of rows of predictions.jsonl, and what is to be said of them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from bertsmith.objectives import objective_named
from bertsmith.objectives.base import Row
from bertsmith.results import Answered

WITH_MIN_SCORE = ("classification", "multi_label", "ner", "qa")


def scores_of(objective: str, rows: Sequence[Row]) -> dict[str, float]:
    """NaN for a metric that is undefined on them."""
    kind = objective_named(objective)
    # A jackknife's last entry is the score of all rows, whatever its groups.
    twice = [*rows, *rows] if len(rows) == 1 else rows
    each = kind.scores_without(twice, np.arange(len(twice)) % 2)
    return marked({name: float(x[-1]) for name, x in each.items()}, kind.undefined(rows))


def marked(metrics: Mapping[str, float], undefined: Mapping[str, str]) -> dict[str, float]:
    return {name: math.nan if name in undefined and not x else x for name, x in metrics.items()}


def defined(metrics: Mapping[str, float]) -> dict[str, float]:
    """For a record that is read back, since JSON has no NaN."""
    return {name: value for name, value in metrics.items() if not math.isnan(value)}


def answered(objective: str, rows: Sequence[Row], min_score: float) -> Answered:
    kept, coverage = objective_named(objective).above(rows, min_score)
    metrics = scores_of(objective, kept) if kept else {}
    return Answered(min_score=min_score, coverage=coverage, rows=len(kept), metrics=metrics)
