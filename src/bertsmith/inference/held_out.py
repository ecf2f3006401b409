"""held_out.npz: how an export scored on rows that it was not trained on. It holds no text.

Abstaining to a target, rejecting outliers and detecting drift all compare new rows with these.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bertsmith.errors import InputError
from bertsmith.formats.runner import WindowOutput
from bertsmith.metrics.jackknife import Floats
from bertsmith.metrics.outliers import OutlierDetector, fit_outlier_detector
from bertsmith.metrics.selective import CoverageCurve
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives import get_objective
from bertsmith.objectives.base import Logits, Objective
from bertsmith.objectives.decoding import decode_all, group_by_example
from bertsmith.objectives.examples import (
    Examples,
    Prediction,
    example_classes,
    input_key,
    prediction_scores,
)
from bertsmith.objectives.windows import Window
from bertsmith.results import Answered

HELD_OUT_FILE = "held_out.npz"
FORMAT_VERSION = 1
_DECILES = np.arange(1, 10) / 10


class Observation(NamedTuple):
    """What drift detection keeps of one row, before any abstention."""

    classes: list[str]
    scores: list[float]
    outlier_score: float | None


@dataclass(frozen=True)
class HeldOut:
    rows: int
    # For each prediction. A row has several, or none, if it has labels or entities.
    scores: Floats
    correct: NDArray[np.bool_]
    # How often each class was predicted. A regression's classes are the bins between these edges.
    class_counts: dict[str, int]
    value_edges: Floats
    # None for a format that gives no embeddings. The scores are out of fold, and sorted.
    detector: OutlierDetector | None
    outlier_scores: Floats

    @classmethod
    def fit(
        cls,
        examples: Examples,
        windows: Sequence[Window],
        outputs: Sequence[WindowOutput],
        config: InferenceConfig,
    ) -> "HeldOut":
        objective = get_objective(config.objective)
        by_row = {index: own for index, _, own in group_by_example(windows, outputs)}
        predictions = decode_all(examples, windows, [each.logits for each in outputs], config)
        rows = list(map(objective.score_row, (examples[index] for index in by_row), predictions))
        scores, correct = np.array(objective.confidences(rows), np.float64).reshape(-1, 2).T
        values = [each["value"] for each in predictions if "value" in each]
        edges: Floats = np.quantile(values, _DECILES) if values else np.zeros(0)
        detector, outlier_scores = None, np.array([], np.float64)
        # A duplicate would be scored against its own copy, and make new rows look far away.
        distinct = {input_key(examples[index]): own for index, own in by_row.items()}
        if features := list(filter(None, (_features(objective, x) for x in distinct.values()))):
            embeddings, logits = map(np.array, zip(*features, strict=True))
            detector, outlier_scores = fit_outlier_detector(embeddings, logits)
        fitted = cls(len(rows), scores, correct > 0, {}, np.unique(edges), detector, outlier_scores)
        counts = Counter(name for each in predictions for name in fitted._classes(each))
        return replace(fitted, class_counts=dict(counts))

    def observe(
        self, objective: Objective, prediction: Prediction, outputs: Sequence[WindowOutput]
    ) -> Observation:
        features = _features(objective, outputs) if self.detector else None
        score = self.detector.score(*features) if self.detector and features else None
        return Observation(self._classes(prediction), prediction_scores(prediction), score)

    @cached_property
    def curve(self) -> CoverageCurve:
        return CoverageCurve.of(self.scores, self.correct.astype(np.float64))

    @cached_property
    def confidence_threshold(self) -> float:
        """As many held-out predictions reach it as are correct.

        The share of new ones that do estimates their accuracy: Garg et al., "Leveraging Unlabeled
        Data to Predict Out-of-Distribution Performance", 2022.
        """
        correct = np.count_nonzero(self.correct)
        return float(np.sort(self.scores)[-correct]) if correct else math.inf

    @cached_property
    def _assured_accuracy(self) -> Floats:
        """Kept, since a server with a target needs it for every request."""
        return self.curve.assured_accuracy

    def answers_for(self, target: float) -> Answered:
        """The lowest min_score that reaches an accuracy, and what it gives on these rows."""
        curve, assured = self.curve, self._assured_accuracy
        if not len(reaching := np.flatnonzero(assured >= target - 1e-9)):
            if not len(assured):
                raise InputError(
                    "target_accuracy: the model predicts nothing on its held-out rows."
                )
            best = math.floor(assured.max() * 1000) / 1000
            raise InputError(
                f"The model cannot reach a target_accuracy of {target:g}. The best that its "
                f"{self.rows:,} held-out rows support is {best}, with "
                f"{self.answers_for(best).coverage:.0%} answered. That allows for sampling error, "
                "so lower the target, or train with more validation rows."
            )
        last = reaching[-1]
        # Halfway to the next score, so that rounding in another batch moves no row across it.
        # Below the lowest score there is no evidence.
        threshold = np.append(curve.scores, 0.999 * curve.scores[-1])[last : last + 2].mean()
        return Answered(
            min_score=threshold,
            coverage=curve.coverage[last],
            rows=int(curve.counts[last]),
            metrics={"accuracy": curve.accuracy[last]},
        )

    def outlier_threshold(self, share: float) -> float | None:
        """The conformal quantile: a new ordinary row is above it with at most this probability."""
        above = math.floor(round(share * (len(self.outlier_scores) + 1), 9))
        return float(self.outlier_scores[-above]) if above else None

    def write(self, folder: Path) -> None:
        np.savez(
            folder / HELD_OUT_FILE,
            allow_pickle=False,
            format_version=FORMAT_VERSION,
            rows=self.rows,
            scores=self.scores,
            correct=self.correct,
            classes=np.array(list(self.class_counts), str),
            class_counts=np.array(list(self.class_counts.values()), np.int64),
            value_edges=self.value_edges,
            outlier_scores=self.outlier_scores,
            **(self.detector._asdict() if self.detector else {}),
        )

    @classmethod
    def read(cls, folder: Path) -> "HeldOut":
        with np.load(folder / HELD_OUT_FILE) as file:
            if file["format_version"] > FORMAT_VERSION:
                raise InputError(f"{folder / HELD_OUT_FILE} is from a newer bertsmith. Upgrade.")
            arrays = [file[name] for name in OutlierDetector._fields if name in file]
            return cls(
                rows=int(file["rows"]),
                scores=file["scores"],
                correct=file["correct"],
                class_counts=dict(
                    zip(file["classes"].tolist(), file["class_counts"].tolist(), strict=True)
                ),
                value_edges=file["value_edges"],
                detector=OutlierDetector(*arrays) if arrays else None,
                outlier_scores=file["outlier_scores"],
            )

    def _classes(self, prediction: Prediction) -> list[str]:
        if "value" not in prediction:
            return example_classes(prediction)
        edges, index = self.value_edges, int(np.searchsorted(self.value_edges, prediction["value"]))
        if index in (0, len(edges)):
            return [f"values over {edges[-1]:.4g}" if index else f"values up to {edges[0]:.4g}"]
        return [f"values from {edges[index - 1]:.4g} to {edges[index]:.4g}"]


def _features(
    objective: Objective, outputs: Sequence[WindowOutput]
) -> tuple[Logits, Logits] | None:
    """A row's embedding, and its logits if they are for classes of whole texts."""
    embeddings = [each.embedding for each in outputs if each.embedding is not None]
    if not embeddings:
        return None
    logits = [each.logits if objective.classifies_texts else np.zeros(1) for each in outputs]
    return np.sum(embeddings, axis=0), np.mean(logits, axis=0)
