"""An outlier score from a text's embedding and logits, fitted on ordinary rows alone.

The largest logit finds texts that lie between many classes. The Mahalanobis distance from the
predicted class's mean (Lee et al., 2018) finds those that a model is sure of but has never seen.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]

_FOLDS = 10
# Towards a multiple of the identity, since there are often fewer rows than dimensions.
_SHRINKAGE = 0.5
# In standard deviations: how much further out the distance must be to count on its own.
_DISTANCE_HANDICAP = 1.0
_EPSILON = 1e-6


class OutlierDetector(NamedTuple):
    # Of unit embeddings: each class's mean, and the inverse of the covariance around those.
    class_means: Array
    precision: Array
    # The means of the distance and the largest logit. Their standard deviations, and their sum's.
    offsets: Array
    scales: Array

    def score(self, embedding: Array, logits: Array) -> float:
        """In standard deviations above the ordinary rows' mean."""
        residual = _normalize(embedding) - self.class_means[logits.argmax()]
        # Not `@`: BLAS would wake threads that then spin on the cores that run the model.
        squared = np.einsum("i,i", residual, np.einsum("ij,j->i", self.precision, residual))
        return float(self.combine(np.sqrt(max(squared, 0)), logits.max()))

    def combine(self, distance: Any, largest_logit: Any) -> Any:
        offsets, scales = self.offsets, self.scales
        far = (distance - offsets[0]) / scales[0]
        unsure = (offsets[1] - largest_logit) / scales[1]
        return np.maximum((far + unsure) / scales[2], far - _DISTANCE_HANDICAP)


def fit_outlier_detector(
    embeddings: Array, logits: Array
) -> tuple[OutlierDetector, NDArray[np.float64]]:
    """Also these rows' own scores, sorted. They are out of fold, and so like those of new rows."""
    vectors, classes, count = _normalize(embeddings), logits.argmax(axis=1), logits.shape[1]
    folds, distances = np.arange(len(vectors)) % _FOLDS, np.zeros(len(vectors))
    for fold in np.unique(folds) if len(vectors) > 1 else ():
        held = folds == fold
        means, precision = _fit_gaussians(vectors[~held], classes[~held], count)
        residuals = vectors[held] - means[classes[held]]
        distances[held] = np.sqrt(np.maximum((residuals @ precision * residuals).sum(axis=1), 0))
    parts = np.array([distances, logits.max(axis=1)])
    offsets, scales = parts.mean(axis=1), parts.std(axis=1) + _EPSILON
    far, sure = (parts - offsets[:, None]) / scales[:, None]
    scales = np.append(scales, max((far - sure).std(), 1))
    detector = OutlierDetector(*_fit_gaussians(vectors, classes, count), offsets, scales)
    return detector, np.sort(detector.combine(*parts))


def _fit_gaussians(vectors: Array, classes: NDArray[np.intp], count: int) -> tuple[Array, Array]:
    # Each class starts with one row at the overall mean, so one that has no rows is there.
    sums = np.tile(vectors.mean(axis=0), (count, 1))
    np.add.at(sums, classes, vectors)
    means = sums / (np.bincount(classes, minlength=count)[:, None] + 1)
    residuals = vectors - means[classes]
    covariance, size = residuals.T @ residuals / len(vectors), vectors.shape[1]
    ridge = max(_SHRINKAGE * np.trace(covariance), _EPSILON) / size
    precision = np.linalg.inv((1 - _SHRINKAGE) * covariance + ridge * np.eye(size))
    return means.astype(np.float32), precision.astype(np.float32)


def _normalize(vectors: Array) -> Array:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + _EPSILON))
