"""An alarm needs a change that is both significant and large."""

from collections import Counter

import numpy as np
import pytest

from bertsmith.inference.drift import Traffic, detect_drift
from bertsmith.inference.held_out import HeldOut, Observation
from serving import approx


def draw(rng, count, classes=10, weights=None, power=8, farther=0.0):
    names = rng.choice(classes, count, p=weights).astype(str).tolist()
    rows = zip(names, rng.beta(power, 1, count), rng.normal(farther, 1, count), strict=True)
    return [Observation([name], [score], distance) for name, score, distance in rows]


def reference(rng, count=1000, **options):
    rows = draw(rng, count, **options)
    scores, classes = np.array([x.scores[0] for x in rows]), Counter(x.classes[0] for x in rows)
    distances = np.sort([x.outlier_score for x in rows])
    return HeldOut(count, scores, rng.random(count) < scores, classes, np.zeros(0), None, distances)


def compare(held_out, rows):
    return detect_drift(held_out, Traffic.of(rows, held_out))


@pytest.mark.parametrize(("held", "classes"), [(30, 5), (100, 77), (1500, 150), (200, 1)])
def test_unchanged_rows_seldom_raise_it(held, classes):
    rng = np.random.default_rng(0)
    trials = (
        compare(reference(rng, held, classes=classes), draw(rng, 500, classes)) for _ in range(40)
    )
    assert sum(drift.detected for drift in trials) <= 1


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"weights": [0.37] + [0.07] * 9}, "'0' went from"),
        ({"classes": 11, "weights": [0.095] * 10 + [0.05]}, "are '10', and none"),
        ({"power": 3}, "confidence fell"),
        ({"power": 3}, "estimated accuracy"),
        ({"farther": 1}, "are outliers"),
    ],
)
def test_each_kind_of_change_is_named(change, reason):
    rng = np.random.default_rng(0)
    drift = compare(reference(rng), draw(rng, 500, **change))
    assert drift.detected
    assert reason in " ".join(drift.reasons)


def test_a_huge_sample_needs_a_real_shift_and_a_handful_gets_no_verdict():
    rng = np.random.default_rng(0)
    held_out, slight = reference(rng, 20_000), {"weights": [0.145] + [0.095] * 9, "farther": 0.1}
    drift = compare(held_out, draw(rng, 50_000, power=7.5, **slight))
    assert (drift.detected, drift.estimated_accuracy) == (False, pytest.approx(0.88, abs=0.02))
    assert compare(held_out, draw(rng, 49, 1, farther=9)).detected is None
    assert compare(held_out, []).model_dump(exclude_defaults=True) == {"rows": 0}


def test_shards_add_up_to_the_whole():
    rng = np.random.default_rng(0)
    held_out, rows = reference(rng), draw(rng, 300)
    parts = (Traffic.of(part, held_out).model_dump_json() for part in (rows[:100], rows[100:]))
    total = sum(map(Traffic.model_validate_json, parts), Traffic())
    assert vars(detect_drift(held_out, total)) == approx(vars(compare(held_out, rows)))
