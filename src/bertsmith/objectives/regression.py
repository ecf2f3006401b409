"""A number for a text, or for a pair of texts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bertsmith.data.examples import Example
from bertsmith.metrics.jackknife import Floats, Groups
from bertsmith.models.inference_config import Settings
from bertsmith.objectives.base import (
    NO_WISHES,
    Logits,
    Loss,
    Prediction,
    Row,
    Wishes,
    refuse_wishes,
)
from bertsmith.objectives.sequence import WholeText, texts_of
from bertsmith.objectives.windows import Ints, Window

# Two values agree when they are within this share of the training values' spread.
_SAME = 0.1


class Regression(WholeText):
    loss: Loss = "squared"
    metrics = ("spearman", "pearson", "rmse")

    def labels(self, classes: Sequence[str]) -> tuple[str, ...]:
        return ("value",)

    def classes(self, labels: Sequence[str]) -> list[str]:
        return []

    def targets(self, settings: Settings) -> Callable[[Example], Ints]:
        """In standard units, whatever the data's. A window holds integers, so as a float's bits."""
        mean, spread = settings.scale or (0, 1)
        return lambda row: np.array([(row.get("value", 0) - mean) / spread], "f4").view(np.int32)

    def decode(
        self,
        example: Example,
        windows: Sequence[Window],
        logits: Sequence[Logits],
        settings: Settings,
        wishes: Wishes = NO_WISHES,
    ) -> Prediction:
        value = float(np.mean(logits))
        return {"value": float(np.exp(-np.logaddexp(0, -value))) if settings.sigmoid else value}

    def fields(self, settings: Settings, wishes: Wishes) -> dict[str, Any]:
        refuse_wishes("regression", top_k=wishes.top_k, min_score=wishes.min_score)
        return {"value": float}

    def agree(self, first: Prediction, second: Prediction, settings: Settings) -> bool:
        return bool(abs(first["value"] - second["value"]) <= _SAME * (settings.scale or (0, 1))[1])

    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> dict[str, float]:
        truth, given = (np.array([row["value"] for row in x]) for x in (examples, predictions))
        return _scores(truth, given)

    def judge(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        error = prediction["value"] - example["value"]
        return {**texts_of(example), "expected": example["value"], **prediction, "error": error}

    def mistake(self, row: dict[str, Any]) -> tuple[float, str, str]:
        return abs(row["error"]), f"{row['expected']:g}", f"{row['value']:g}"

    def undefined(self, rows: Sequence[Row]) -> dict[str, str]:
        for key, whose in {"expected": "expected value", "value": "prediction"}.items():
            if len({row[key] for row in rows}) == 1:
                return dict.fromkeys(("spearman", "pearson"), f"every {whose} is the same")
        return {}

    def scores_without(self, rows: Sequence[Row], groups: Groups) -> dict[str, Floats]:
        truth, given = (np.array([row[key] for row in rows]) for key in ("expected", "value"))
        parts = (groups != group for group in range(groups.max() + 2))
        scores = [_scores(truth[kept], given[kept]) for kept in parts]
        return {name: np.array([each[name] for each in scores]) for name in self.metrics}


def _scores(truth: Floats, given: Floats) -> dict[str, float]:
    return {
        "spearman": _correlation(_ranks(truth), _ranks(given)),
        "pearson": _correlation(truth, given),
        "rmse": float(np.sqrt(np.mean((truth - given) ** 2))),
    }


def _ranks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Ties share their mean rank. SciPy has this, but takes a second to load."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - (counts - 1) / 2)[places])


def _correlation(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    varied = np.ptp(first) > 0 and np.ptp(second) > 0
    return float(np.corrcoef(first, second)[0, 1]) if varied else 0.0
