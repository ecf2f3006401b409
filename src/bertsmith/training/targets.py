"""What a batch is taught: each output's target, and its weight in the loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bertsmith.engines.packing import Batch
from bertsmith.models.families import Head
from bertsmith.objectives.base import Loss
from bertsmith.objectives.windows import Window

Floats = NDArray[np.float32]


class Targets(NamedTuple):
    """For each row of logits: a class, two places, or a number for each output."""

    loss: Loss
    values: NDArray[Any]
    # Shaped like the losses. 0 for padding, and for a token with no target.
    weights: Floats


@dataclass
class Lesson:
    head: Head
    loss: Loss
    outputs: int = 0
    # For each class; or for each label, when it is present.
    class_weights: Floats | None = None

    def total(self, windows: Sequence[Window]) -> float:
        """What an update's summed loss is divided by."""
        if self.loss != "class":
            return len(windows)
        return float(self._weights(np.concatenate([w.targets for w in windows])).sum()) or 1.0

    def targets(self, windows: Sequence[Window], batch: Batch) -> Targets:
        rows, real = len(batch.starts), (batch.lengths > 0).astype(np.float32)
        if self.loss == "binary":
            present = np.zeros((rows, self.outputs), np.float32)
            for row, window in enumerate(windows):
                present[row, window.targets] = 1
            extra = 0 if self.class_weights is None else self.class_weights - 1
            return Targets("binary", present, real[:, None] * (1 + present * extra))
        if self.head in ("sequence", "span"):
            values = np.pad([w.targets for w in windows], ((0, rows - len(windows)), (0, 0)))
            if self.loss == "span":
                return Targets("span", values, real)
            if self.loss == "squared":
                return Targets("squared", values.view(np.float32), real[:, None])
            return Targets("class", values[:, 0], real * self._weights(values[:, 0]))
        classes = np.full(len(batch.tokens), -1, np.int32)
        for start, window in zip(batch.starts, windows, strict=False):
            classes[start : start + len(window.tokens)] = window.targets
        if self.head == "masked":
            hidden = int((classes >= 0).sum())
            classes = classes[batch.picks]
            classes[hidden:] = -1
        return Targets("class", np.maximum(classes, 0), self._weights(classes))

    def _weights(self, classes: NDArray[Any]) -> Floats:
        each = 1 if self.class_weights is None else self.class_weights[classes]
        return np.asarray((classes >= 0) * each, np.float32)


def weigh_classes(
    asked: str | dict[str, float],
    labels: Sequence[str],
    counts: NDArray[Any],
    rows: int,
    loss: Loss,
) -> Floats:
    if isinstance(asked, dict):
        return np.array([asked.get(name, 1) for name in labels], np.float32)
    counts = np.maximum(counts, 1)
    # A label's rows are weighed against the rows without it; a class's against the mean class.
    weights = np.maximum(rows - counts, 1) / counts if loss == "binary" else counts.mean() / counts
    return np.asarray(weights, np.float32)
