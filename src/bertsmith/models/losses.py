"""The losses: their targets, class weights and likelihoods. Each engine has the arithmetic."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

LossName = Literal["class", "binary", "span", "squared"]
Floats = NDArray[np.float32]
# How often each class is a target in the training split.
Counts = NDArray[np.int64]
# Each window's targets. A float is stored as its 32 bits, and -1 is a class to ignore.
RawTargets = Sequence[NDArray[np.int32]]
# From a shift and a scale of the logits to each prediction's negative log-likelihood.
LogLoss = Callable[[float, float], NDArray[np.float64]]


class Targets(NamedTuple):
    """What an engine compares a micro-batch's logits with."""

    loss: LossName
    values: NDArray[Any]
    # Shaped like the unreduced losses. 0 for padding, and for a token with no target.
    weights: Floats


class Loss:
    name: LossName
    # Whether calibration shifts the logits as well as scaling them. A softmax ignores a shift.
    calibrates_shift = False

    def __init__(self, outputs: int = 0) -> None:
        self.outputs = outputs
        self.class_weights: Floats | None = None

    def encode(self, raw: RawTargets, mask: Floats) -> tuple[NDArray[Any], Floats]:
        """Values and weights for as many rows as `mask` has, which is 0 for padding."""
        return np.pad(raw, ((0, len(mask) - len(raw)), (0, 0))), mask

    def normalizer(self, raw: RawTargets) -> float:
        """What the summed loss of a whole batch is divided by."""
        return len(raw)

    def weigh_classes(
        self, weights: str | dict[str, float], labels: Sequence[str], counts: Counts, rows: int
    ) -> None:
        """`weights` is "balanced", or has some labels' weights."""
        if isinstance(weights, dict):
            self.class_weights = np.array([weights.get(name, 1) for name in labels], np.float32)
        else:
            self.class_weights = self._balance(np.maximum(counts, 1), rows).astype(np.float32)

    def _balance(self, counts: Counts, rows: int) -> NDArray[Any]:
        return np.asarray(counts.mean() / counts)

    def initial_bias(self, count_targets: Callable[[int], Counts], rows: int) -> Floats | float:
        """Of a new output layer."""
        return 0.0

    def log_loss(self, logits: Sequence[Floats], raw: RawTargets) -> LogLoss | None:
        """What calibration minimizes. None if the outputs are not probabilities."""
        return None


class CrossEntropy(Loss):
    """One class for each row, or for each token."""

    name = "class"

    def encode(self, raw: RawTargets, mask: Floats) -> tuple[NDArray[Any], Floats]:
        classes = np.concatenate(raw)
        classes = np.pad(classes, (0, len(mask) - len(classes)))
        return np.maximum(classes, 0), mask * self._weights(classes)

    def normalizer(self, raw: RawTargets) -> float:
        return float(self._weights(np.concatenate(raw)).sum()) or 1.0

    def log_loss(self, logits: Sequence[Floats], raw: RawTargets) -> LogLoss:
        classes = np.concatenate(raw)
        values, classes = np.vstack(logits).astype(np.float64)[classes >= 0], classes[classes >= 0]
        return _softmax_log_loss(values, values[np.arange(len(classes)), classes])

    def _weights(self, classes: NDArray[Any]) -> Floats:
        weights = 1 if self.class_weights is None else self.class_weights[classes]
        return np.asarray((classes >= 0) * weights, np.float32)


class BinaryCrossEntropy(Loss):
    """Each label by itself. A class weight applies where its label is present."""

    name = "binary"
    # Class weights move every label's odds, which only a shift can undo.
    calibrates_shift = True

    def encode(self, raw: RawTargets, mask: Floats) -> tuple[NDArray[Any], Floats]:
        present = _multi_hot(raw, len(mask), self.outputs)
        extra = 0 if self.class_weights is None else self.class_weights - 1
        return present, mask[:, None] * (1 + present * extra)

    def _balance(self, counts: Counts, rows: int) -> NDArray[Any]:
        """A label's rows are weighed against the rows without it."""
        return np.asarray(np.maximum(rows - counts, 1) / counts)

    def initial_bias(self, count_targets: Callable[[int], Counts], rows: int) -> Floats:
        """Each label starts at its frequency, so no steps go into learning that most are absent."""
        counts = count_targets(self.outputs)
        weights = 1 if self.class_weights is None else self.class_weights
        return np.asarray(np.log(weights * (counts + 1) / (rows - counts + 1)), np.float32)

    def log_loss(self, logits: Sequence[Floats], raw: RawTargets) -> LogLoss:
        values = np.vstack(logits).astype(np.float64)
        signs = np.where(_multi_hot(raw, *values.shape), -1, 1)
        return lambda shift, scale: np.logaddexp(0, signs * (shift + scale * values))


class SpanCrossEntropy(Loss):
    """A softmax over a row's tokens for the answer's start, and another for its end."""

    name = "span"

    def log_loss(self, logits: Sequence[Floats], raw: RawTargets) -> LogLoss:
        values = np.full((len(logits), 2, max(map(len, logits))), -np.inf)
        for index, row in enumerate(logits):
            values[index, :, : len(row)] = row.T
        correct = [row[span, [0, 1]] for row, span in zip(logits, raw, strict=True)]
        return _softmax_log_loss(values, np.array(correct))


class SquaredError(Loss):
    name = "squared"

    def encode(self, raw: RawTargets, mask: Floats) -> tuple[NDArray[Any], Floats]:
        return super().encode(raw, mask)[0].view(np.float32), mask[:, None]


def _multi_hot(raw: RawTargets, rows: int, labels: int) -> Floats:
    present = np.zeros((rows, labels), np.float32)
    for row, indices in enumerate(raw):
        present[row, indices] = 1
    return present


def _softmax_log_loss(logits: NDArray[Any], correct: NDArray[Any]) -> LogLoss:
    from scipy.special import logsumexp

    return lambda _, scale: logsumexp(scale * logits, axis=-1) - scale * correct


LOSSES = {x.name: x for x in (CrossEntropy, BinaryCrossEntropy, SpanCrossEntropy, SquaredError)}
