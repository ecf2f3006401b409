"""What lies behind a score: its interval, scores by class, confusions and calibration.

The dicts are stored as the analysis step's metadata, and the report's template reads their keys.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from bertsmith.metrics import intervals
from bertsmith.metrics.jackknife import LabelPair, count_confusions
from bertsmith.objectives import get_metric, get_objective
from bertsmith.objectives.examples import ScoredRow

MIN_GROUPS = 5
# With fewer, one row moves a score by over 0.05.
MIN_ROWS = 20
_CLASSES_IN_MATRIX = 12
_MAX_CONFUSIONS = 15
_MAX_POINTS = 600
_BINS = 10


class ClassScores(TypedDict):
    name: str
    f1: float
    precision: float
    recall: float
    rows: int


class Analysis(TypedDict):
    interval: tuple[float, float] | None
    classes: list[ClassScores]
    confusion: dict[str, Any] | None
    calibration: dict[str, Any] | None
    # Expected and predicted values, for a scatter plot.
    points: list[tuple[float, float]]


def analyse(name: str, metric: str, rows: Sequence[ScoredRow], units: list[str]) -> Analysis:
    objective, groups = get_objective(name), intervals.assign_groups(units)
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
    classes: list[ClassScores] = [
        {
            "name": name,
            "f1": f1,
            "precision": correct / max(predicted, 1),
            "recall": correct / max(expected, 1),
            "rows": int(expected),
        }
        for name, f1, correct, expected, predicted in zip(counts.classes, *columns, strict=True)
    ]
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
