"""Whether a model beats its baselines, and who fits them."""

import math

import pytest

from bertsmith import Recipe
from bertsmith.report import unbeaten_baseline
from bertsmith.results import Result
from bertsmith.steps.publish import build_result
from fine_tuning import run_all_steps
from learnable import TOPICS, keyword_rows, quick_recipe, save


@pytest.mark.parametrize(
    ("metric", "score", "baselines", "expected"),
    [
        ("accuracy", 0.9, {"majority": 0.5, "tfidf": 0.8}, None),
        ("accuracy", 0.8, {"majority": 0.5, "tfidf": 0.8}, "tfidf"),
        ("accuracy", 0.4, {"majority": 0.5, "tfidf": 0.8}, "tfidf"),
        ("accuracy", 0.4, {"majority": 0.5, "tfidf": 0.3}, "majority"),
        ("rmse", 0.4, {"mean": 0.5, "tfidf": 0.3}, "tfidf"),
        ("spearman", math.nan, {"mean": 0}, None),
        ("f1", 0, {}, None),
    ],
)
def test_the_unbeaten_baseline(metric, score, baselines, expected):
    result = Result(steps={}, objective="", model="", warnings=[], metric=metric)
    result.metrics = {metric: score}
    result.baselines = {name: {metric: value} for name, value in baselines.items()}
    assert unbeaten_baseline(result) == expected


def test_a_trial_fits_no_baseline(small_model, store, in_process, tmp_path):
    values = quick_recipe(
        small_model, save(tmp_path / "a.csv", keyword_rows(TOPICS, 200)), epochs=1
    )
    recipe, run = Recipe(**values), run_all_steps(values)
    trial = build_result(store, recipe, run, baselines=False)
    assert not list(store.iter_artifacts("baselines"))
    full = build_result(store, recipe, run)
    assert list(full.baselines) == ["majority", "tfidf"]
    assert trial == full.model_copy(update={"baselines": {}})
