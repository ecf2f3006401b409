"""What the scored rows give without a neural model: one fixed answer, and TF-IDF."""

import warnings
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from bertsmith.data import labels
from bertsmith.data.examples import Example
from bertsmith.objectives import objective_named
from bertsmith.objectives.base import Prediction

WITH_BASELINES = ("classification", "multi_label", "regression")
# These keep it to seconds, and to a few hundred megabytes.
MOST_ROWS = 50_000
_MOST_CHARACTERS = 3000
_MOST_FEATURES = 100_000
_MOST_CLASSES = 1000
_MOST_WEIGHTS = 20_000_000


def baselines(
    objective: str, train: Sequence[Example], scored: Sequence[Example]
) -> dict[str, dict[str, float]]:
    fixed = "mean" if objective == "regression" else "majority"
    answers = {fixed: [fixed_answer(objective, train)] * len(scored)}
    if len(labels.counted(train)) <= _MOST_CLASSES and (
        linear := _linear(objective, train, scored)
    ):
        answers["tfidf"] = linear
    return {name: objective_named(objective).score(scored, x) for name, x in answers.items()}


def fixed_answer(objective: str, train: Sequence[Example]) -> Prediction:
    if objective == "regression":
        return {"value": fmean(example["value"] for example in train)}
    commonest = [name for name, _ in labels.counted(train).most_common(1)]
    return {"labels": commonest} if objective == "multi_label" else {"label": commonest[0]}


def _linear(
    objective: str, train: Sequence[Example], scored: Sequence[Example]
) -> list[Prediction] | None:
    from sklearn.linear_model import Ridge
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import MultiLabelBinarizer
    from sklearn.svm import LinearSVC

    classes = len(labels.counted(train))
    features = _features(train, scored, min(_MOST_FEATURES, _MOST_WEIGHTS // max(classes, 1)))
    if features is None or (objective != "regression" and classes < 2):
        return None
    known, unknown = features
    if objective == "regression":
        values = Ridge().fit(known, [example["value"] for example in train]).predict(unknown)
        return [{"value": value} for value in values.tolist()]
    with warnings.catch_warnings(action="ignore"):  # rare classes, or a fit that stopped early
        model = LinearSVC(random_state=0, dual=True)
        if objective == "classification":
            model.fit(known, [example["label"] for example in train])
            return [{"label": label} for label in model.predict(unknown).tolist()]
        coder = MultiLabelBinarizer()
        truth = coder.fit_transform([example["labels"] for example in train])
        given = OneVsRestClassifier(model).fit(known, truth).predict(unknown)
    return [{"labels": list(names)} for names in coder.inverse_transform(given)]


def _features(train: Sequence[Example], scored: Sequence[Example], most: int) -> Any:
    """Words and word pairs. For two texts, what they share and where they differ."""
    from scipy.sparse import hstack
    from sklearn.feature_extraction.text import TfidfVectorizer

    keys = [key for key in ("text", "text_pair") if train[0].get(key) is not None]

    def texts(rows: Sequence[Example], key: str) -> list[str]:
        return [(row.get(key) or "")[:_MOST_CHARACTERS] for row in rows]

    # Chinese and Japanese have no spaces, so each of their characters counts as a word.
    words = "[\u3040-\u9fff]|[^\\W\u3040-\u9fff]+"
    coder = TfidfVectorizer(
        token_pattern=words, ngram_range=(1, 2), sublinear_tf=True, max_features=most
    )
    try:
        coder.fit([text for key in keys for text in texts(train, key)])
    except ValueError:  # there is no word at all
        return None

    def coded(rows: Sequence[Example]) -> Any:
        first, *others = (coder.transform(texts(rows, key)) for key in keys)
        if not others:
            return first
        shared = first.multiply(others[0])
        likeness = np.asarray(shared.sum(axis=1)).reshape(-1, 1)
        return hstack([shared, abs(first - others[0]), likeness], "csr")

    return coded(train), coded(scored)
