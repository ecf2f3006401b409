"""The linear head against scikit-learn's, its folds, and the classes' names."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge

from bertsmith.data.splits import FOLDS, assign_folds, stratified_ranks
from bertsmith.fitting.active_learning import pick_diverse
from bertsmith.fitting.class_names import names_as_texts
from bertsmith.fitting.cross_validation import CrossValidation
from bertsmith.fitting.label_errors import find_label_errors
from bertsmith.fitting.linear import LinearProblem
from bertsmith.metrics.calibration import logit_levels, match_levels
from bertsmith.models.losses import LOSSES
from bertsmith.objectives.base import softmax
from bertsmith.objectives.windows import float_targets, ints


def blobs(sizes, noise=1.0, width=16):
    rng = np.random.default_rng(0)
    classes = np.repeat(np.arange(len(sizes)), sizes)
    centers = rng.normal(size=(len(sizes), width))
    return (centers[classes] + noise * rng.normal(size=(len(classes), width))).astype("f4"), classes


def cross_validation(features, classes):
    keys, strata = list(map(str, range(len(classes)))), list(map(str, classes))
    folds, ranks = np.array(assign_folds(keys, strata)), np.array(stratified_ranks(keys, strata))
    loss = LOSSES["class"](classes.max() + 1)
    return CrossValidation(features, list(ints(classes)[:, None]), folds, ranks, loss)


def test_a_softmax_head_is_scikit_learns():
    features, classes = blobs([30, 50, 20], noise=2)
    problem = LinearProblem(features, list(ints(classes)[:, None]), LOSSES["class"](3))
    theirs = LogisticRegression(C=4, fit_intercept=False, tol=1e-8).fit(problem.inputs, classes)
    ours = softmax(problem.fit(4).logits(features))
    np.testing.assert_allclose(ours, theirs.predict_proba(problem.inputs), atol=0.02)


def test_a_regression_head_is_ridge():
    features, _ = blobs([80])
    values = features[:, 0] - features[:, 1] + 2
    problem = LinearProblem(features, [float_targets([x]) for x in values], LOSSES["squared"](1))
    theirs = Ridge(alpha=1 / 4, fit_intercept=False).fit(problem.inputs, values)
    ours = problem.fit(4).logits(features)[:, 0]
    np.testing.assert_allclose(ours, theirs.predict(problem.inputs), atol=0.02)


def test_a_label_that_no_row_has_is_not_predicted():
    features, classes = blobs([40, 40], noise=0.3)
    head = LinearProblem(features, list(ints(classes)[:, None]), LOSSES["binary"](3)).fit(16)
    assert ((head.logits(features) > 0) == np.eye(3, dtype=bool)[classes]).all()


def test_class_weights_move_the_boundary():
    features, classes = blobs([190, 10], noise=3)
    loss, raw, found = LOSSES["class"](2), list(ints(classes)[:, None]), []
    for _ in range(2):
        found.append(LinearProblem(features, raw, loss).fit(1).logits(features).argmax(1).sum())
        loss.weigh_classes("balanced", "ab", np.bincount(classes), len(classes))
    assert found[0] < 10 < found[1]


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 3)), min_size=1, max_size=80))
def test_folds_keep_units_together_and_classes_even(rows):
    units, strata = [f"{unit} {x}" for unit, x in rows], [str(x) for _, x in rows]
    folds = assign_folds(units, strata)
    assert len(set(zip(units, folds, strict=True))) == len(set(units))
    assert assign_folds(units[::-1], strata[::-1]) == folds[::-1]
    counts = Counter((x, fold) for _, x, fold in set(zip(units, strata, folds, strict=True)))
    for stratum in set(strata):
        sizes = [counts[stratum, fold] for fold in range(FOLDS)]
        assert max(sizes) - min(sizes) <= 1


def test_out_of_fold_logits_know_nothing_of_their_own_labels():
    features, _ = blobs([200], width=300)
    classes = np.arange(200) % 2
    validation = cross_validation(features, classes)
    fitted = validation.fit(np.ones(200, bool)).logits(features).argmax(axis=1)
    held_out = validation.out_of_fold(range(FOLDS)).argmax(axis=1)
    assert (fitted == classes).mean() > 0.85
    assert (held_out == classes).mean() < 0.6


def test_memory_does_not_grow_with_the_square_of_the_rows():
    features, classes = blobs([10_000] * 2)
    validation = cross_validation(features, classes)
    find_label_errors(cross_validation(*blobs([20, 20])))  # its imports
    tracemalloc.start()
    errors = find_label_errors(validation)
    pick_diverse(errors.scores, features, features[::2], 20)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(classes) ** 2 / 10


def test_changed_labels_come_first_and_are_counted():
    features, truth = blobs([100] * 6, noise=0.6)
    classes, changed = truth.copy(), np.arange(0, 600, 12)
    classes[changed] = (truth[changed] + 1 + changed % 5) % 6
    errors = find_label_errors(cross_validation(features, classes))
    assert set(np.argsort(-errors.scores)[:50]) == set(changed)
    assert (errors.suggested[changed] == truth[changed]).all()
    assert 45 <= errors.estimate <= 60


def test_two_classes_that_are_one_are_named():
    features, classes = blobs([60, 60, 120], noise=0.5)
    classes[-60:] = 3
    [(first, second, _, share)] = find_label_errors(cross_validation(features, classes)).confused
    assert (first, second, share > 0.3) == (2, 3, True)


def test_a_calibration_follows_a_model_that_has_grown_surer():
    logits = np.random.default_rng(0).normal(size=(50, 4))
    assert match_levels(2 * logits + 1, logit_levels(3 * logits)) == (-1.5, 1.5)
    assert match_levels(np.ones((5, 1)), (1.0, 0.0)) == (0, 1)


@pytest.mark.parametrize(
    ("classes", "texts"),
    [
        (["card_arrival", "topUpFailed", "other"], ["card arrival", "top Up Failed"]),
        (["退款", "物流"], ["退款", "物流"]),
        (["0", "1"], []),
        (["LABEL_0", "LABEL_1"], []),
        (["team-1", "team-2", "team-3"], []),
        (["true", "false"], []),
        (["A", "B2", "billing"], []),
    ],
)
def test_names_are_used_where_they_are_words(classes, texts):
    assert list(names_as_texts(classes).values()) == texts
