"""Intervals, the gate's rules, calibration and baselines, on rows made for the purpose."""

import numpy as np
import pytest
from scipy.stats import binomtest, norm

from bertsmith.components import OBJECTIVES
from bertsmith.metrics.intervals import assign_groups
from bertsmith.metrics.jackknife import means
from bertsmith.objectives.base import softmax
from bertsmith.objectives.baselines import score_baselines
from bertsmith.objectives.windows import EMPTY, Window, ints
from bertsmith.recipe.schema import Gate
from bertsmith.registry.comparison import compare_classes, paired_difference
from bertsmith.registry.relabelling import check_shared_texts, hash_labels
from bertsmith.registry.rules import check_floor, decide, describe_class_changes
from bertsmith.results import Comparison, Difference
from bertsmith.steps.evaluate import analyse
from bertsmith.training.validation import calibrate
from small_models import tickets


def random_pair(objective, random):
    """An example and a prediction."""

    def some():
        return [name for name in "abc" if random.random() < 0.4]

    def entities():
        places = [at for at in range(3) if random.random() < 0.5]
        kinds = random.choice(["a", "b"], 3).tolist()
        return [{"start": at, "end": at + 1, "label": kinds[at], "score": 0.7} for at in places]

    one, other = random.choice(list("abc"), 2).tolist()
    given, value = some(), random.normal()
    example, prediction = {
        "classification": ({"label": one}, {"label": other, "score": 0.5}),
        "multi_label": ({"labels": some()}, {"labels": given, "scores": [0.6] * len(given)}),
        "regression": ({"value": round(value)}, {"value": value + random.normal()}),
        "ner": ({"entities": entities()}, {"entities": entities()}),
        "qa": ({"answers": [f"{one} x"], "id": 1, "question": "q"}, {"answer": f"{other} x"}),
        "masked_lm": ({}, {"loss": abs(value), "hidden": len(given) + 1, "right": 1}),
    }[objective]
    return {"text": "xyz", **example}, prediction


@pytest.mark.parametrize("name", OBJECTIVES)
def test_scores_without_a_group_are_the_objectives_own_on_the_other_rows(name):
    objective, random = OBJECTIVES[name], np.random.default_rng(0)
    pairs, groups = [random_pair(name, random) for _ in range(60)], np.arange(60) % 7
    found = objective.jackknife_scores([objective.score_row(*pair) for pair in pairs], groups)
    for group in range(8):
        kept = [pair for pair, own in zip(pairs, groups, strict=True) if own != group]
        expected = objective.score(*zip(*kept, strict=True))
        assert {key: values[group] for key, values in found.items()} == pytest.approx(expected)


@pytest.mark.parametrize(("rows", "together"), [(200, 1), (1000, 1), (10_000, 1), (1000, 5)])
@pytest.mark.parametrize("accuracies", [(0.9, 0.9), (0.85, 0.88), (0.75, 0.65)])
def test_the_interval_covers_the_true_difference_95_times_in_100(rows, together, accuracies):
    """`together` rows share a passage, and are right or wrong as one."""
    random, groups = np.random.default_rng(0), assign_groups(np.arange(rows) // together)
    covered = []
    for _ in range(1500):
        shared, *luck = random.normal(size=(3, rows // together)).repeat(together, axis=1)
        old, new = (
            means(groups, 0.87**0.5 * shared + 0.13**0.5 * own < limit)
            for own, limit in zip(luck, norm.ppf(accuracies), strict=True)
        )
        low, high = paired_difference(old, new, rows, "accuracy").interval
        covered.append(low <= accuracies[1] - accuracies[0] <= high)
    assert 0.93 <= np.mean(covered) <= 0.97


def predictions(right, wrong=0, label="a"):
    rows = [{"expected": label, "label": label, "score": 0.9}] * right
    return rows + [{"expected": label, "label": "z", "score": 0.9}] * wrong


def group_ids(rows):
    return [str(place) for place in range(len(rows))]


@pytest.mark.parametrize(("right", "wrong"), [(150, 0), (135, 15), (70, 80)])
def test_an_accuracys_interval_is_wilsons(right, wrong):
    rows = predictions(right, wrong)
    found = analyse("classification", "accuracy", rows, group_ids(rows))
    expected = binomtest(right, len(rows)).proportion_ci(method="wilson")
    assert found["interval"] == pytest.approx(tuple(expected), abs=0.002)
    assert found["calibration"]["error"] == pytest.approx(abs(0.9 - right / len(rows)))


def test_agreeing_on_a_few_rows_proves_nothing():
    def promoted(rows):
        scores = OBJECTIVES["classification"].jackknife_scores(rows, assign_groups(group_ids(rows)))
        same = paired_difference(scores["accuracy"], scores["accuracy"], len(rows), "accuracy")
        return decide(Gate(), Comparison(metric="accuracy", overall=same)).promote

    assert (promoted(predictions(40)), promoted(predictions(400))) == (False, True)


def change(low, high, champion=0.9, rows=100):
    middle = (low + high) / 2
    return Difference(
        champion=champion,
        challenger=champion + middle,
        difference=middle,
        interval=(low, high),
        rows=rows,
    )


BETTER, LEVEL = change(0.01, 0.05), change(-0.008, 0.004)


@pytest.mark.parametrize(
    ("found", "gate", "expected", "words"),
    [
        ({"overall": BETTER}, {}, (True, True), "is better"),
        ({"overall": LEVEL}, {}, (True, False), "is ruled out"),
        ({"overall": LEVEL}, {"margin": 0}, (False, False), "cannot rule out"),
        ({"overall": change(-0.02, 0.04)}, {}, (False, False), "More validation rows"),
        ({"overall": change(-0.05, -0.01)}, {}, (False, False), "is worse"),
        ({"overall": LEVEL, "benchmark": change(-0.02, 0)}, {}, (False, False), "adding up"),
        ({"overall": BETTER, "benchmark": LEVEL}, {}, (True, False), "is better"),
        ({"overall": BETTER, "old_classes": change(-0.09, -0.01)}, {}, (False, False), "cost"),
        ({"overall": BETTER, "old_classes": change(-0.05, 0.02)}, {}, (True, True), "without them"),
        ({"overall": BETTER, "removed": ["x"]}, {}, (False, False), "gone"),
        (
            {"overall": BETTER, "removed": ["x"]},
            {"allow_removed_classes": True},
            (True, True),
            "'x'",
        ),
        (
            {"overall": BETTER, "worse": {"x": change(-0.4, 0.1)}},
            {"max_class_drop": 0.1},
            (False, False),
            "'x' fell from 0.90 to 0.75",
        ),
        (
            {"overall": BETTER, "worse": {"x": change(-0.4, 0.1, rows=3)}},
            {"max_class_drop": 0.1},
            (True, True),
            "is better",
        ),
        ({"metric": "rmse", "overall": change(-9, -1, 500)}, {}, (True, True), "is better"),
        ({"metric": "rmse", "overall": change(-1, 4, 500)}, {}, (True, False), "is ruled out"),
        ({"metric": "rmse", "overall": change(1, 9, 500)}, {}, (False, False), "is worse"),
    ],
)
def test_the_rules(found, gate, expected, words):
    found = Comparison(**{"metric": "accuracy"} | found)
    verdict = decide(Gate(**gate), found)
    assert (verdict.promote, verdict.new_benchmark) == expected
    assert words in " ".join([verdict.reason, *describe_class_changes(found)])


@pytest.mark.parametrize(
    ("relabel", "words"),
    [
        (lambda row: row % 20, None),
        (lambda row: row % 20 + (row < 30), None),  # corrections
        (lambda row: row % 20 or 99, None),  # a new class
        (lambda row: {3: 4, 4: 3}.get(row % 20, row % 20), "10 of the 10"),
        (lambda row: row % 7, "of the 200"),
    ],
)
def test_labels_that_change_under_the_same_texts(relabel, words):
    def hashes(rows, label):
        return hash_labels(
            "classification", [[{"text": str(row), "label": f"class {label(row)}"} for row in rows]]
        )

    old, new = hashes(range(200), lambda row: row % 20), hashes(range(250), relabel)
    found = check_shared_texts(old, new, int)
    assert words in found if words else found is None


def test_the_floor_of_an_error_is_a_ceiling():
    low = [bool(check_floor(Gate(floor=0.5), m, x)) for m in ("f1", "rmse") for x in (0.4, 0.6)]
    assert low == [True, False, False, True]


def test_the_class_that_lost_most_comes_first():
    old = predictions(50) + predictions(50, label="b")
    new = predictions(50) + predictions(25, 25, "b")
    found = compare_classes("classification", old, new, group_ids(old))
    assert {name: round(x.difference, 2) for name, x in found.items()} == {"b": -0.33, "a": 0}
    assert next(iter(found.values())).interval[1] < 0


@pytest.mark.parametrize("name", ["classification", "multi_label", "ner", "qa"])
def test_calibration_undoes_overconfidence(name):
    random = np.random.default_rng(0)
    shape = {"ner": (1500, 2, 5), "qa": (1500, 6, 2)}.get(name, (3000, 5))
    truth = 2 * random.normal(size=shape)
    if name == "multi_label":
        targets = map(np.flatnonzero, random.random(shape) < 1 / (1 + np.exp(-truth)))
    else:
        drawn = (truth + random.gumbel(size=shape)).argmax(axis=1 if name == "qa" else -1)
        targets = drawn.reshape(len(truth), -1)
    windows = [Window(0, EMPTY, EMPTY, ints(own)) for own in targets]
    offset = 3 * (name == "multi_label")
    shift, factor = calibrate(OBJECTIVES[name], windows, list(3 * truth + offset))
    assert (shift, factor) == pytest.approx((-offset / 3, 1 / 3), rel=0.08)


def test_a_few_correct_predictions_do_not_make_a_model_certain():
    windows, logits = [Window(0, EMPTY, EMPTY, ints([0]))] * 10, [np.float32([1, 0])] * 10
    _, factor = calibrate(OBJECTIVES["classification"], windows, logits)
    assert 0.75 < softmax(factor * logits[0])[0] < 0.9


def test_baselines():
    rows = [{"text": text, "label": label} for text, label in tickets()]
    found = score_baselines("classification", rows[:240], rows[240:])
    assert found["majority"]["accuracy"] < 0.25 < 0.55 < found["tfidf"]["accuracy"]
    several = [{"text": row["text"], "labels": [row["label"], "all"]} for row in rows]
    found = score_baselines("multi_label", several[:240], several[240:])
    assert found["majority"]["micro_f1"] == pytest.approx(2 / 3)
    assert found["tfidf"]["micro_f1"] > 0.7
    pairs = [
        {"text": row["text"], "text_pair": rows[place - place % 2]["text"], "value": place % 2}
        for place, row in enumerate(rows)
    ]
    found = score_baselines("regression", pairs[:240], pairs[240:])
    assert found["mean"]["rmse"] == 0.5 > 0.2 > found["tfidf"]["rmse"]
    wordless = [{"text": "?!", "label": label} for label in "aab"]
    assert list(score_baselines("classification", wordless, wordless)) == ["majority"]
