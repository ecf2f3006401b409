"""A run's progress, as a checkpoint stores it. The fields' names are that file's keys.

The rows, the learning rate and dropout all follow from the step, so they need no saving.
"""

import math
from typing import Any

import numpy as np
from pydantic import BaseModel

from bertsmith.objectives import get_metric, signed_score

INITIAL_LOSS_SCALE = 2.0**15
_LOSS_SCALE_GROWTH_INTERVAL = 1000
_CURVE_POINTS = 200
_COLLAPSE = 0.05


class TrainState(BaseModel):
    losses: list[float] = []
    # Each has the `step` and the objective's scores.
    validations: list[dict[str, Any]] = []
    # The shift and scale of the best checkpoint's logits.
    calibration: tuple[float, float] | None = None
    # Float16 gradients underflow unless the loss is multiplied. None in other precisions.
    loss_scale: float | None = None
    steps_at_scale: int = 0
    timed_rows: int = 0
    timed_seconds: float = 0
    timed_cold: bool = True

    @property
    def step(self) -> int:
        return len(self.losses)

    @property
    def validated(self) -> bool:
        return bool(self.validations) and self.validations[-1]["step"] == self.step

    @property
    def rows_per_second(self) -> float:
        return self.timed_rows / self.timed_seconds if self.timed_rows else 0.0

    def time_step(self, rows: int, seconds: float, cold: bool) -> None:
        """A process's first step includes tracing, so it counts only until there is another."""
        if self.timed_cold:
            self.timed_rows, self.timed_seconds, self.timed_cold = rows, seconds, cold
        elif not cold:
            self.timed_rows += rows
            self.timed_seconds += seconds

    def advance(self, loss: float) -> None:
        self.losses.append(loss)
        self.steps_at_scale += 1
        if self.loss_scale and self.steps_at_scale == _LOSS_SCALE_GROWTH_INTERVAL:
            self.loss_scale, self.steps_at_scale = 2 * self.loss_scale, 0

    def lower_loss_scale(self) -> bool:
        """After an overflow. False when scaling cannot be its cause."""
        if not self.loss_scale or self.loss_scale <= 1:
            return False
        self.loss_scale, self.steps_at_scale = self.loss_scale / 2, 0
        return True

    def best(self, metric: str) -> dict[str, Any]:
        """On a tie the later one wins: it has seen more."""
        return sorted(self.validations, key=lambda scores: signed_score(metric, scores[metric]))[-1]

    def has_collapsed(self, metric: str) -> bool:
        """Whether the latest score is far worse than the first, which a row or two cannot cause."""
        first, last = (signed_score(metric, self.validations[n][metric]) for n in (0, -1))
        return first - last > _COLLAPSE * (abs(first) if get_metric(metric).is_unbounded else 1)

    def validations_since_best(self, metric: str) -> int:
        scores = [signed_score(metric, validation[metric]) for validation in self.validations]
        return len(scores) - 1 - scores.index(max(scores)) if scores else 0

    def loss_curve(self) -> list[tuple[int, float]]:
        """(step, mean loss since the point before), short enough for a manifest."""
        size = math.ceil(self.step / _CURVE_POINTS) or 1
        return [
            (min(start + size, self.step), float(np.mean(self.losses[start : start + size])))
            for start in range(0, self.step, size)
        ]
