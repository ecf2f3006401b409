"""Fit a linear head on frozen features, for any loss that has one output vector a row."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bertsmith.models.losses import Floats, Loss, RawTargets, Targets

# Of the within-class covariance, towards a multiple of the identity.
_SHRINKAGE = 0.8
# The constant feature that carries the bias, beside features of unit length.
_BIAS_FEATURE = 0.3
_MAX_ITERATIONS, _TOLERANCE = 100, 1e-4


class LinearHead(NamedTuple):
    kernel: Floats  # [outputs, features]
    bias: Floats

    def logits(self, features: Floats) -> Floats:
        return features @ self.kernel.T + self.bias


class LinearProblem:
    """Features at any scale give the same head: they are centred and scaled to unit length."""

    def __init__(self, features: Floats, raw: RawTargets, loss: Loss) -> None:
        rows = len(features)
        self.targets = Targets(loss.name, *loss.encode(raw, np.ones(rows, np.float32)))
        self.center = features.mean(axis=0)
        centered = features - self.center
        projection = np.eye(features.shape[1], dtype=np.float32)
        if loss.name == "class":
            projection = _within_class_whitening(centered, self.targets.values, loss.outputs)
        # In the covariance's own axes, a diagonal preconditioner halves the iterations.
        variances, axes = np.linalg.eigh(projection.T @ (centered.T @ centered) @ projection / rows)
        total = max(float(variances.sum()), 1e-12)
        self.projection = projection @ axes / np.float32(total**0.5)
        self.variances = np.append(np.maximum(variances, 0) / total, _BIAS_FEATURE**2)
        constant = np.full((rows, 1), _BIAS_FEATURE, np.float32)
        self.inputs = np.hstack([centered @ self.projection, constant])
        self.prior = loss.initial_bias(lambda _: self.targets.values.sum(axis=0), rows)
        self._solution = np.zeros((self.inputs.shape[1], loss.outputs))

    def fit(self, inverse_penalty: float) -> LinearHead:
        """That is scikit-learn's C. It starts from the last solution."""
        from scipy.optimize import minimize
        from threadpoolctl import threadpool_limits

        shape = self._solution.shape
        curvature = 1 if self.targets.loss == "squared" else 0.1 / shape[1]
        steps = (
            1 / inverse_penalty + curvature * len(self.inputs) * self.variances[:, None]
        ) ** -0.5

        def cost(point: NDArray[Any]) -> tuple[float, NDArray[Any]]:
            weights = steps * point.reshape(shape)
            logits = self.inputs @ weights.astype(np.float32) + self.prior
            loss, errors = loss_and_gradient(logits, self.targets)
            gradient = self.inputs.T @ errors + weights / inverse_penalty
            return loss + np.square(weights).sum() / inverse_penalty / 2, (steps * gradient).ravel()

        options = {"maxiter": _MAX_ITERATIONS, "ftol": _TOLERANCE, "maxcor": 4}
        start = (self._solution / steps).ravel()
        # NumPy's and SciPy's thread pools spin against each other, which takes twice as long.
        with threadpool_limits(1, "blas"):
            found = minimize(cost, start, jac=True, method="L-BFGS-B", options=options)
        self._solution = steps * found.x.reshape(shape)
        kernel = (self.projection @ self._solution[:-1]).T
        bias = self.prior + _BIAS_FEATURE * self._solution[-1] - kernel @ self.center
        return LinearHead(kernel.astype(np.float32), bias.astype(np.float32))


def loss_and_gradient(logits: Floats, targets: Targets) -> tuple[float, Floats]:
    """The summed loss, and its gradient by the logits."""
    from scipy.special import expit, log_softmax

    name, values, weights = targets
    if name == "class":
        log_probs, rows = log_softmax(logits, axis=1), np.arange(len(logits))
        losses, errors, weights = (
            -log_probs[rows, values, None],
            np.exp(log_probs),
            weights[:, None],
        )
        errors[rows, values] -= 1
    elif name == "binary":
        losses, errors = np.logaddexp(0, logits) - values * logits, expit(logits) - values
    else:
        errors = logits - values
        losses = np.square(errors) / 2
    return float((losses * weights).sum(dtype=np.float64)), errors * weights


def _within_class_whitening(centered: Floats, classes: NDArray[Any], count: int) -> Floats:
    """Damps the directions in which one class's rows differ, as linear discriminants do."""
    residuals = centered.copy()
    for members in _members(classes, count):
        residuals[members] -= centered[members].mean(axis=0)
    variances, axes = np.linalg.eigh(residuals.T @ residuals)
    if (mean := variances.mean()) <= 1e-6 * np.square(centered).sum() / centered.shape[1]:
        return np.eye(len(axes), dtype=np.float32)  # no class has two different rows
    return np.asarray(axes / np.sqrt((1 - _SHRINKAGE) * variances / mean + _SHRINKAGE), np.float32)


def _members(classes: NDArray[Any], count: int) -> Iterator[NDArray[np.intp]]:
    ends = np.cumsum(np.bincount(classes, minlength=count))
    return filter(len, np.split(np.argsort(classes, kind="stable"), ends))
