"""Pick the unlabelled rows that a head would learn most from."""

import numpy as np

from bertsmith.metrics.jackknife import Floats as Scores
from bertsmith.models.losses import Floats

# The cosine similarity of centred features, above which two texts say the same.
_NEAR_DUPLICATE = 0.9


def uncertainty(probs: Scores) -> Scores:
    """One less the margin between the two likeliest classes."""
    second, first = np.partition(probs, -2, axis=1)[:, -2:].T
    return np.asarray(1 - (first - second))


def pick_diverse(scores: Scores, features: Floats, labelled: Floats, count: int) -> list[int]:
    """The highest scores first, without a row that is nearly a picked or a labelled one."""
    known, picked = normalize(labelled), list[int]()
    chosen = np.zeros((min(count, len(scores)), features.shape[1]), np.float32)
    for row in np.argsort(-scores, kind="stable").tolist():
        if len(picked) == count:
            break
        vector = normalize(features[row])
        if (
            max((x @ vector).max(initial=0) for x in (chosen[: len(picked)], known))
            < _NEAR_DUPLICATE
        ):
            chosen[len(picked)] = vector
            picked.append(row)
    return picked


def normalize(vectors: Floats) -> Floats:
    centered = vectors - vectors.mean(axis=-1, keepdims=True)  # a ReLU pooler adds an offset
    return np.asarray(centered / (np.linalg.norm(centered, axis=-1, keepdims=True) + 1e-12))
