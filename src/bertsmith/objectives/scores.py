"""Read predictions.jsonl and score its rows, with NaN for a metric that is undefined on them."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

from bertsmith.objectives import get_objective
from bertsmith.objectives.examples import ScoredRow, ScoredRows

PREDICTIONS_FILE = "predictions.jsonl"
MISTAKES_FILE = "mistakes.json"


def read_predictions(folder: Path) -> list[ScoredRow]:
    with (folder / PREDICTIONS_FILE).open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def score_rows(name: str, rows: ScoredRows) -> dict[str, float]:
    objective = get_objective(name)
    scores = {metric: float(x[-1]) for metric, x in objective.jackknife_scores(rows, None).items()}
    return mark_undefined(scores, objective.undefined_metrics(rows))


def mark_undefined(scores: Mapping[str, float], undefined: Mapping[str, str]) -> dict[str, float]:
    return {name: math.nan if name in undefined and not x else x for name, x in scores.items()}


def drop_undefined(scores: Mapping[str, float]) -> dict[str, float]:
    """For a record that is read back, since JSON has no NaN."""
    return {name: value for name, value in scores.items() if not math.isnan(value)}
