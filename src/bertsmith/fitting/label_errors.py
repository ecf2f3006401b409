"""Find labels that are probably wrong, from out-of-fold probabilities."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bertsmith.fitting.active_learning import normalize
from bertsmith.fitting.cross_validation import MAX_FIT_ROWS, NO_FOLD, CrossValidation, Indices, Mask
from bertsmith.metrics.jackknife import Floats
from bertsmith.objectives.base import softmax

# With fewer, a class is hardly there when one of its rows is held out.
MIN_CLASS_ROWS = 3
# From here, another class is four times as likely as the given one.
_SUSPECT = 0.8
# The nearest has a vote of 1, and one whose cosine is lower by 0.05 has a third of that.
_NEIGHBORS, _SHARPNESS, _MIN_VOTE = 20, 10, 0.02
_MIN_CONFUSED_ROWS, _MIN_CONFUSED_SHARE = 3, 0.03


@dataclass
class LabelErrors:
    """Of each row, and of the classes, by their ids."""

    # From 0 to 1. Above 0.5, `suggested` is likelier than the given label.
    scores: Floats
    suggested: Indices
    estimate: int
    # Classes whose rows are not judged: too small, or never predicted.
    unjudged: list[int]
    # Two classes, how many rows of either are predicted as the other, and their share.
    confused: list[tuple[int, int, int, float]]


def find_label_errors(validation: CrossValidation) -> LabelErrors:
    """For one window a row."""
    real = validation.folds != NO_FOLD
    given = np.concatenate(validation.targets)[real].astype(np.intp)
    folds = validation.first_folds(math.inf)
    logits = validation.out_of_fold(folds)
    probs = softmax(logits / validation.temperature(folds, logits))
    sizes = np.bincount(given, minlength=probs.shape[1])
    predicted = np.bincount(probs.argmax(axis=1), minlength=len(sizes))
    unjudged = (sizes < MIN_CLASS_ROWS) | (predicted == 0)
    judged = ~unjudged[given]
    estimate = _estimate_errors(probs[judged], given[judged])

    # Wrong labels teach the head to repeat them, so a second one is fitted without the suspects.
    suspect = judged & (_doubt(probs, given)[0] > _SUSPECT)
    suspect &= (2 * np.bincount(given, suspect, len(sizes)) <= sizes)[given]  # not most of a class
    if suspect.any():
        usable = ~real
        usable[real] = ~suspect
        logits = validation.out_of_fold(folds, usable)
        probs = softmax(logits / validation.temperature(folds, logits, ~suspect))
    scores, suggested = _doubt(probs * np.sqrt(_neighbor_votes(validation, given, ~suspect)), given)
    estimate = min(estimate, int((judged & (scores > 0.5)).sum()))
    confused = _confused_pairs(given[judged], probs.argmax(axis=1)[judged], sizes)
    return LabelErrors(
        scores * judged, suggested, estimate, np.flatnonzero(unjudged).tolist(), confused
    )


def _neighbor_votes(validation: CrossValidation, given: Indices, trusted: Mask) -> Floats:
    """For each row and class, the weight of its nearest rows in other folds.

    They tell two similar classes apart where a linear boundary is too coarse.
    """
    from sklearn.neighbors import NearestNeighbors

    real = validation.folds != NO_FOLD
    features, folds = normalize(validation.features[real]), validation.folds[real]
    trusted = trusted & (validation.ranks[real] <= MAX_FIT_ROWS / len(given))
    votes = np.full((len(given), validation.loss.outputs), _MIN_VOTE)
    for fold in np.unique(folds):
        rows, voters = np.flatnonzero(folds == fold), np.flatnonzero(trusted & (folds != fold))
        if len(voters):
            index = NearestNeighbors(n_neighbors=min(_NEIGHBORS, len(voters)), algorithm="brute")
            distances, nearest = index.fit(features[voters]).kneighbors(features[rows])
            weights = np.exp(_SHARPNESS * (distances[:, :1] ** 2 - distances**2))
            np.add.at(votes, (rows[:, None], given[voters[nearest]]), weights)
    return votes


def _doubt(probs: Floats, given: Indices) -> tuple[Floats, Indices]:
    """The likeliest other class's share of its and the given one's probability, and that class."""
    rows, others = np.arange(len(given)), probs.copy()
    others[rows, given] = -1
    rivals = others.argmax(axis=1)
    return probs[rows, rivals] / (probs[rows, rivals] + probs[rows, given]), rivals


def _estimate_errors(probs: Floats, given: Indices) -> int:
    """Confident learning (Northcutt et al., 2021): a row counts for a class when its probability
    reaches the mean among that class's own rows."""
    own, classes = probs[np.arange(len(given)), given], probs.shape[1]
    sizes = np.bincount(given, minlength=classes)
    thresholds = np.where(sizes, np.bincount(given, own, classes) / np.maximum(sizes, 1), np.inf)
    confident = np.where(probs >= thresholds - 1e-9, probs, 0)
    counted = confident.max(axis=1, initial=0) > 0
    wrong = counted & (confident.argmax(axis=1) != given) & (probs.argmax(axis=1) != given)
    return round(len(given) * int(wrong.sum()) / max(int(counted.sum()), 1))


def _confused_pairs(
    given: Indices, predicted: Indices, sizes: NDArray[np.intp]
) -> list[tuple[int, int, int, float]]:
    wrong: Mask = given != predicted
    both = np.sort(np.stack([given[wrong], predicted[wrong]], axis=1), axis=1)
    pairs, counts = np.unique(both, axis=0, return_counts=True)
    found = [
        (first, second, count, float(count / (sizes[first] + sizes[second])))
        for (first, second), count in zip(pairs.tolist(), counts.tolist(), strict=True)
    ]
    notable = (x for x in found if x[2] >= _MIN_CONFUSED_ROWS and x[3] >= _MIN_CONFUSED_SHARE)
    return sorted(notable, key=lambda pair: -pair[3])
