"""Objectives read examples, encode them, decode logits and score them, in NumPy alone.

`base.Objective` is the interface, and `bertsmith.components.OBJECTIVES` the registry.
"""

from functools import cache
from typing import TYPE_CHECKING

from bertsmith.components import OBJECTIVES
from bertsmith.errors import InputError
from bertsmith.metrics.metric import Metric

if TYPE_CHECKING:
    from bertsmith.objectives.base import Objective


def get_objective(name: str) -> "Objective":
    if name not in OBJECTIVES:
        raise InputError(f"There is no objective {name}. Choose {', '.join(OBJECTIVES)}.")
    return OBJECTIVES[name]


def resolve_metric(objective: str, metric: str | None) -> str:
    names = [each.name for each in get_objective(objective).metrics]
    if metric is not None and metric not in names:
        raise InputError(f"metric: {objective} has no {metric!r}. Choose {' or '.join(names)}.")
    return metric or names[0]


@cache
def get_metric(name: str) -> Metric:
    """Results store a metric by name, so objectives that share a name share its meaning."""
    metrics = (metric for objective in OBJECTIVES.values() for metric in objective.metrics)
    return next((metric for metric in metrics if metric.name == name), Metric(name))


def signed_score(metric: str, score: float) -> float:
    """The score, negated if need be so that greater is better."""
    return score if get_metric(metric).greater_is_better else -score


def is_unbounded(metric: str) -> bool:
    return get_metric(metric).is_unbounded


def metric_range(metric: str) -> tuple[float, float]:
    return get_metric(metric).range
