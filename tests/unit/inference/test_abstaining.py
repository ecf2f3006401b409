"""Held-out scores ship with an export, and give thresholds for a target accuracy and outliers."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from bertsmith import InputError, Predictor, Recipe, cli
from bertsmith.formats.runner import WindowOutput
from bertsmith.inference.held_out import HELD_OUT_FILE, HeldOut
from bertsmith.metrics.outliers import fit_outlier_detector
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives.windows import EMPTY, Window
from bertsmith.steps.download import download, scoring_sources
from bertsmith.steps.evaluate import evaluate
from bertsmith.steps.export import export_onnx
from bertsmith.steps.tokenize import tokenize_for_scoring
from learnable import TOPICS, keyword_rows, quick_recipe, run_train, save
from release_surface import FIXTURES, write_data
from small_models import as_sentence_encoder, tickets

FOREIGN = "北京是首都 " * 5


def calibrated(rng, count):
    scores = rng.beta(6, 1, count)
    return scores, rng.random(count) < scores


def held_out(scores, correct, outlier_scores=()):
    return HeldOut(len(scores), scores, correct, {}, np.zeros(0), None, np.sort(outlier_scores))


def test_a_targets_threshold_holds_on_new_rows():
    rng, gaps = np.random.default_rng(0), []
    scores, correct = calibrated(rng, 100_000)
    for _ in range(100):
        expected = held_out(*calibrated(rng, 1000)).answers_for(0.93)
        answered = scores >= expected.min_score
        assert answered.mean() == pytest.approx(expected.coverage, abs=0.06)
        gaps.append(correct[answered].mean() - 0.93)
    assert np.mean(np.array(gaps) >= 0) > 0.7
    assert np.mean(gaps) < 0.015


def test_an_unreachable_target_is_refused_with_one_that_works():
    rows = held_out(np.linspace(0.9, 0.5, 40), np.arange(40) < 19)
    with pytest.raises(
        InputError, match=r"40 held-out rows support is 0.95, with 48% answered.*sampling error"
    ):
        rows.answers_for(0.98)
    assert rows.answers_for(0.95).rows == 19
    assert rows.answers_for(0.3).min_score == pytest.approx(0.5, abs=1e-3)


def test_the_outlier_threshold_is_the_conformal_quantile():
    rows = held_out(np.zeros(0), np.zeros(0), np.arange(1.0, 100))
    assert [rows.outlier_threshold(x) for x in (0.05, 0.01, 0.009)] == [95, 99, None]


@pytest.mark.parametrize("rows", [40, 1000])
def test_new_ordinary_rows_score_as_the_held_out_ones_did(rows):
    rng, rejected = np.random.default_rng(0), []

    def draw(count):
        classes = rng.integers(3, size=count)
        embeddings = centres[classes] + rng.normal(size=(count, 64)) * np.linspace(0.1, 1, 64)
        return embeddings, 4 * np.eye(3)[classes] + rng.normal(size=(count, 3))

    for _ in range(10):
        centres = 2 + rng.normal(size=(3, 64))
        detector, scores = fit_outlier_detector(*draw(rows))
        limit = held_out(np.zeros(0), np.zeros(0), scores).outlier_threshold(0.1)
        rejected += [detector.score(*row) > limit for row in zip(*draw(200), strict=True)]
        # However sure the model is of it.
        assert detector.score(rng.normal(size=64), np.array([7, 0, 0])) > limit
    assert 0.04 < np.mean(rejected) < 0.13


@pytest.mark.parametrize("distinct", [1, 2, 30])
def test_repeated_rows_keep_the_scores_finite(distinct):
    embeddings, logits = np.random.default_rng(0).normal(size=(distinct, 16)), np.array([1.0, 0])
    rows = [*range(distinct), *[0] * 500]
    fitted = HeldOut.fit(
        [{"text": str(row), "label": "a"} for row in rows],
        [Window(index, EMPTY, EMPTY, EMPTY) for index in range(len(rows))],
        [WindowOutput(logits, embeddings[row]) for row in rows],
        InferenceConfig(objective="classification", max_length=8, labels=("a", "b")),
    )
    copy, other = (fitted.detector.score(sign * embeddings[0], logits) for sign in (1, -1))
    assert (fitted.rows, len(fitted.outlier_scores)) == (len(rows), distinct)
    assert np.isfinite([*fitted.outlier_scores, other]).all()
    assert copy < other
    assert copy <= (fitted.outlier_threshold(0.05) or np.inf)


def test_a_trained_model_ships_its_validation_scores(
    small_model, store, in_process, tmp_path, capsys
):
    rows = keyword_rows(TOPICS, 500)
    wrong = [(text, "billing") for text, _ in rows[450:]]
    files = {"data.validation": rows[300:450], "data.test": wrong}
    settings = {key: save(tmp_path / f"{key}.csv", each) for key, each in files.items()}
    settings["output"] = output = str(tmp_path / "out")
    result = run_train(quick_recipe(small_model, save(tmp_path / "a.csv", rows[:300]), settings))
    assert "Accuracy against coverage" in Path(result.report).read_text()
    folder = Path(output, "exports/onnx")
    assert HeldOut.read(folder).rows == 150
    with np.load(folder / HELD_OUT_FILE) as file:
        words = {str(x) for each in file.values() if each.dtype.kind in "US" for x in each}
    assert words == set(TOPICS.values())

    texts = [FOREIGN, *(text for text, _ in keyword_rows(TOPICS, 200, seed=1))]
    source = save(tmp_path / "new.csv", [[text] for text in texts], ["text"])
    flags = ["--target-accuracy=0.95", "--reject-outliers=0.05", f"--output={tmp_path}/p.jsonl"]
    capsys.readouterr()
    assert cli.run(["predict", output, "--input", source, *flags, "--json"]) == 0
    printed = capsys.readouterr()
    assert "of its predictions remain" in printed.err
    assert json.loads(printed.out)["drift"]["detected"] is False
    odd, *usual = map(json.loads, (tmp_path / "p.jsonl").read_text().splitlines())
    assert (odd["label"], odd["abstained"], odd["outlier"]) == (None, True, True)
    assert sum(each["outlier"] for each in usual) < 25
    for option, message in [
        ({"target_accuracy": 98}, "a fraction such as 0.98"),
        ({"reject_outliers": True}, "such as 0.05"),
        ({"reject_outliers": 0.001}, "needs 999 distinct held-out rows"),
    ]:
        with pytest.raises(InputError, match=message):
            Predictor(output).predict("a", **option)


def test_few_labels_ship_their_out_of_fold_scores(small_model, store, in_process, tmp_path):
    encoder = str(as_sentence_encoder(small_model(), tmp_path / "encoder"))
    source = save(tmp_path / "few.csv", tickets()[::3])
    result = run_train(quick_recipe(small_model, source, {"model": encoder}, epochs=0))
    shipped = HeldOut.read(Path(result.exports["onnx"].uri))
    assert (result.folds, shipped.rows) == (5, 100)
    assert shipped.correct.mean() == pytest.approx(result.metrics["accuracy"])


@pytest.mark.parametrize(
    ("objective", "blank"),
    [
        ("multi_label", {"labels": [], "scores": []}),
        ("regression", {"value": None}),
        ("ner", {"entities": []}),
        ("qa", {"answer": None, "start": None, "end": None}),
    ],
)
def test_every_objective_rejects_outliers(
    objective, blank, small_model, store, in_process, tmp_path
):
    source = write_data(objective, tmp_path)
    settings = {"objective": objective, "data.validation": str(source)}
    predictor = Predictor(run_train(quick_recipe(small_model, source, settings, epochs=1)).model)
    question = "Which?" if objective == "qa" else None
    [odd] = predictor.predict(FOREIGN, question, reject_outliers=0.05)
    assert odd.items() >= (blank | {"abstained": True, "outlier": True}).items()
    if objective == "regression":
        with pytest.raises(InputError, match="no meaning for regression"):
            predictor.predict("a", target_accuracy=0.9)


def test_an_older_model_is_told_how_to_get_them(store, in_process, tmp_path):
    with tarfile.open(FIXTURES / "formats-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for option in ("target_accuracy", "reject_outliers"):
        with pytest.raises(InputError, match=r"`bertsmith export models:/tickets/\d --data FILE"):
            Predictor("models:/tickets").predict("a", **{option: 0.1})
    recipe = Recipe(model="models:/tickets", data={"train": save(tmp_path / "a.csv", tickets())})
    downloads = download(store, recipe, scoring_sources(recipe))
    splits = tokenize_for_scoring(store, recipe, downloads)
    scores = evaluate(store, recipe, downloads.model, splits).artifact
    export_onnx(store, recipe, downloads.model, splits, scores)
    options = {"target_accuracy": 0.1, "reject_outliers": 0.1}
    assert Predictor("models:/tickets").predict(FOREIGN, **options)[0]["outlier"]
