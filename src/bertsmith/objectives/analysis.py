"""What lies behind a score: its interval, each class, confusions and calibration."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from bertsmith.metrics import intervals
from bertsmith.metrics.jackknife import Floats, Mark, tally
from bertsmith.objectives import is_correlation, is_error, objective_named
from bertsmith.objectives.base import Row

FEWEST_UNITS = 5
# With fewer, one row moves a score by over 0.05.
FEWEST_ROWS = 20
_CLASSES_IN_MATRIX = 12
_MOST_PAIRS = 15
_MOST_POINTS = 600
_BINS = 10


def analyse(objective: str, metric: str, rows: Sequence[Row], units: list[str]) -> dict[str, Any]:
    kind, groups = objective_named(objective), intervals.groups_of(units)
    marks = [kind.marks(row) for row in rows]
    flat = [mark for row in marks for mark in row]
    answers = [(x.score, x.given == x.expected) for x in flat if x.given is not None]
    if objective == "qa":
        answers = [(row["score"], row["correct"]) for row in rows]
    interval = None
    if groups.max() + 1 >= FEWEST_UNITS:
        interval = _interval(metric, kind.scores_without(rows, groups)[metric], len(rows))
    spaced = rows[:: len(rows) // _MOST_POINTS + 1]
    return {
        "interval": interval,
        "classes": _classes(marks),
        "confusion": _confusion(flat) if flat else None,
        "calibration": _calibration(answers) if answers else None,
        "points": [(row["expected"], row["value"]) for row in spaced if "value" in row],
    }


def _interval(metric: str, scores: Floats, rows: int) -> tuple[float, float]:
    if is_error(metric):
        low, high = intervals.around(scores)
        return max(low, 0), high
    if is_correlation(metric):  # even on both sides after Fisher's transformation
        low, high = np.tanh(intervals.around(np.arctanh(scores.clip(-0.999999, 0.999999))))
        return float(min(low, scores[-1])), float(max(high, scores[-1]))
    return intervals.of_share(scores, rows)


def _classes(marks: Sequence[Sequence[Mark]]) -> list[dict[str, Any]]:
    """The weakest first."""
    counts = tally(marks, np.zeros(len(marks), np.intp))
    columns = (each[-1].tolist() for each in (counts.f1, *counts[1:]))
    classes = [
        {
            "name": name,
            "f1": f1,
            "precision": right / max(given, 1),
            "recall": right / max(expected, 1),
            "rows": int(expected),
        }
        for name, f1, right, expected, given in zip(counts.classes, *columns, strict=True)
    ]
    return sorted(classes, key=lambda each: (each["f1"], -each["rows"]))


def _confusion(marks: Sequence[Mark]) -> dict[str, Any]:
    """The commonest mix-ups, and a matrix of the classes in them. None stands for no class."""
    cells = Counter((mark.expected, mark.given) for mark in marks)
    totals = Counter(mark.expected for mark in marks)
    wrong = [(*pair, count) for pair, count in cells.most_common() if pair[0] != pair[1]]
    names = list(dict.fromkeys(name for pair in [*(x[:2] for x in wrong), *cells] for name in pair))
    shown = names[:_CLASSES_IN_MATRIX]
    if shown == names:
        shown.sort(key=lambda name: (name is None, name))
    return {
        "pairs": [(*pair, totals[pair[0]]) for pair in wrong[:_MOST_PAIRS]],
        "mistakes": sum(count for *_, count in wrong),
        "names": shown,
        "hidden": len(names) - len(shown),
        "matrix": [[cells[expected, given] for given in shown] for expected in shown],
        "totals": [totals[name] for name in shown],
    }


def _calibration(answers: Sequence[tuple[float, bool]]) -> dict[str, Any]:
    scores, right = np.array(answers, np.float64).T
    places = np.minimum(scores * _BINS, _BINS - 1).astype(int)
    bins = [
        (float(scores[own].mean()), float(right[own].mean()), int(own.sum()))
        for place in np.unique(places)
        for own in [places == place]
    ]
    error = sum(abs(score - share) * count for score, share, count in bins) / len(answers)
    return {"bins": bins, "error": error}
