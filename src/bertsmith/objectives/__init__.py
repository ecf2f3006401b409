"""Objectives encode examples, decode outputs and score them, in NumPy and with no framework."""

import math

from bertsmith.errors import InputError
from bertsmith.objectives.base import Objective
from bertsmith.objectives.classification import Classification
from bertsmith.objectives.masked_lm import MaskedLanguage
from bertsmith.objectives.multi_label import MultiLabel
from bertsmith.objectives.ner import NamedEntities
from bertsmith.objectives.qa import QuestionAnswering
from bertsmith.objectives.regression import Regression

OBJECTIVES: dict[str, Objective] = {
    "classification": Classification(),
    "multi_label": MultiLabel(),
    "regression": Regression(),
    "ner": NamedEntities(),
    "qa": QuestionAnswering(),
    "masked_lm": MaskedLanguage(),
}
_LOWER_IS_BETTER = ("rmse", "loss", "perplexity")


def objective_named(name: str) -> Objective:
    if name not in OBJECTIVES:
        raise InputError(f"There is no objective {name}. Choose {', '.join(OBJECTIVES)}.")
    return OBJECTIVES[name]


def main_metric(objective: str, metric: str | None) -> str:
    names = objective_named(objective).metrics
    if metric is not None and metric not in names:
        raise InputError(f"metric: {objective} has no {metric!r}. Choose {' or '.join(names)}.")
    return metric or names[0]


def is_error(metric: str) -> bool:
    """Whether lower is better. Such a metric has the data's units, not a range of 0 to 1."""
    return metric in _LOWER_IS_BETTER


def merit(metric: str, score: float) -> float:
    """The score, turned so that higher is better."""
    return -score if is_error(metric) else score


def metric_range(metric: str) -> tuple[float, float]:
    if is_error(metric):
        return 1 if metric == "perplexity" else 0, math.inf
    return -1 if is_correlation(metric) else 0, 1


def is_correlation(metric: str) -> bool:
    return metric in ("spearman", "pearson")
