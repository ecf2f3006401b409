"""Scores without a neural model: of a constant prediction, and of a linear model on TF-IDF."""

import warnings
from typing import Any

import numpy as np

from bertsmith.data.splits import assign_folds, partition
from bertsmith.objectives import get_objective
from bertsmith.objectives.examples import (
    Example,
    Examples,
    Prediction,
    count_classes,
    group_keys,
    strata,
)

# These keep it to seconds, and to a few hundred megabytes.
MAX_ROWS = 50_000
_MAX_CHARACTERS = 3000
_MAX_FEATURES = 100_000
_MAX_CLASSES = 1000
_MAX_WEIGHTS = 20_000_000


def score_baselines(name: str, train: Examples, scored: Examples) -> dict[str, dict[str, float]]:
    """For an objective that has a `constant_baseline`."""
    predictions = _predict(name, train, scored)
    return {baseline: get_objective(name).score(scored, x) for baseline, x in predictions.items()}


def cross_validate_baselines(name: str, examples: Examples) -> dict[str, dict[str, float]]:
    """On the folds of a fitted head."""
    folds = assign_folds(group_keys(examples), strata(examples))
    scored, parts = list[Example](), []
    for fold in sorted(set(folds)):
        train, held_out = partition(examples, (each == fold for each in folds))
        scored += held_out
        parts.append(_predict(name, train, held_out))
    return {
        baseline: get_objective(name).score(scored, [x for part in parts for x in part[baseline]])
        for baseline in parts[0]
        if all(baseline in part for part in parts)
    }


def _predict(name: str, train: Examples, scored: Examples) -> dict[str, list[Prediction]]:
    objective, classes = get_objective(name), len(count_classes(train))
    assert objective.constant_baseline
    constant = objective.constant_prediction(train)
    predictions = {objective.constant_baseline[0]: [constant] * len(scored)}
    if not objective.has_classes or 2 <= classes <= _MAX_CLASSES:
        features = _tfidf(train, scored, min(_MAX_FEATURES, _MAX_WEIGHTS // max(classes, 1)))
        with warnings.catch_warnings(action="ignore"):  # rare classes, or a fit that stopped early
            if linear := features and objective.fit_linear_baseline(train, *features):
                predictions["tfidf"] = linear
    return predictions


def linear_svm() -> Any:
    from sklearn.svm import LinearSVC

    return LinearSVC(random_state=0, dual=True)


def _tfidf(train: Examples, scored: Examples, max_features: int) -> tuple[Any, Any] | None:
    """Unigrams and bigrams. For two texts, what they share and where they differ."""
    from scipy.sparse import hstack
    from sklearn.feature_extraction.text import TfidfVectorizer

    keys = [key for key in ("text", "text_pair") if train[0].get(key) is not None]

    def texts(examples: Examples, key: str) -> list[str]:
        return [str(example.get(key) or "")[:_MAX_CHARACTERS] for example in examples]

    # Chinese and Japanese have no spaces, so each of their characters counts as a word.
    words = "[\u3040-\u9fff]|[^\\W\u3040-\u9fff]+"
    vectorizer = TfidfVectorizer(
        token_pattern=words, ngram_range=(1, 2), sublinear_tf=True, max_features=max_features
    )
    try:
        vectorizer.fit([text for key in keys for text in texts(train, key)])
    except ValueError:  # there is no word at all
        return None

    def transform(examples: Examples) -> Any:
        first, *others = (vectorizer.transform(texts(examples, key)) for key in keys)
        if not others:
            return first
        shared = first.multiply(others[0])
        cosine = np.asarray(shared.sum(axis=1)).reshape(-1, 1)
        return hstack([shared, abs(first - others[0]), cosine], "csr")

    return transform(train), transform(scored)
