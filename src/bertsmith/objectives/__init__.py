"""Objectives encode examples, decode outputs and score them, in NumPy and with no framework."""

from bertsmith.errors import InputError
from bertsmith.objectives.classification import Classification
from bertsmith.objectives.interface import Objective
from bertsmith.objectives.qa import QuestionAnswering

OBJECTIVES: dict[str, Objective] = {"classification": Classification(), "qa": QuestionAnswering()}


def objective_named(name: str) -> Objective:
    if name not in OBJECTIVES:
        raise InputError(
            f"The objective {name} is not supported yet. Choose {' or '.join(OBJECTIVES)}."
        )
    return OBJECTIVES[name]


def main_metric(objective: str, metric: str | None) -> str:
    names = objective_named(objective).metrics
    if metric is not None and metric not in names:
        raise InputError(f"metric: {objective} has no {metric!r}. Choose {' or '.join(names)}.")
    return metric or names[0]
