"""Question answering, buckets, and checkpoints that were trained elsewhere."""

import json
from pathlib import Path

import pytest

from bertsmith import Predictor
from bertsmith.cli.recipes import TINY_BERT
from bertsmith.store.folder import Folder
from runs import command, qa_rows, uncached_steps, write_csv, write_json_lines
from small_models import LABELS, tickets


@pytest.fixture
def run(store, prefect_server):
    def as_json(*arguments, **environment):
        done = command(*arguments, "--json", PREFECT_API_URL=prefect_server, **environment)
        return json.loads(done.stdout)

    return as_json


def test_question_answering_over_windows(run, tmp_path):
    data = write_json_lines(tmp_path / "questions.jsonl", qa_rows(150))
    windows = ["--set", "tokenize.max_length=32", "--set", "tokenize.stride=8"]
    result = run("train", data, "--model", TINY_BERT, "--epochs", 4, *windows)
    assert result["objective"] == "qa"
    assert list(result["metrics"]) == ["f1", "exact_match"]
    assert result["metrics"]["exact_match"] > 0.9
    assert result["exports"]["onnx"]["agreement"] == 1
    answers = json.loads(Path(result["squad_predictions"]).read_text())
    assert len(answers) == result["data"]["validation"]["rows"]
    assert set(answers) < {row["id"] for row in qa_rows(150)}

    passage = "Where is my 📦 parcel? " * 30 + "7 Thank you."
    [answer] = run("predict", result["model"], passage, "--question", "Which?")
    assert (answer["answer"], answer["start"]) == ("7", passage.index("7"))
    assert run("predict", result["model"], "--input", data)[3]["answer"] == "7"


def test_everything_in_a_bucket(run, bucket, small_model, tmp_path):
    pairs = [(text, label.replace("_", " "), label) for text, label in tickets()]
    Folder(bucket).put(write_csv(tmp_path / "pairs.csv", pairs, ("a", "b", "label")), "pairs.csv")
    arguments = ["train", f"{bucket}/pairs.csv", "--model", small_model("roberta"), "--epochs", 1]
    arguments += ["--text", "a", "--set", "data.text_pair=b", "--output", f"{bucket}/out"]
    result = run(*arguments, BERTSMITH_STORE=f"{bucket}/store")
    assert result["model"].startswith(f"{bucket}/store/")
    assert result["exports"]["onnx"]["status"] == "verified"

    other_machine = {"BERTSMITH_STORE": f"{bucket}/store", "XDG_CACHE_HOME": tmp_path / "cache"}
    assert uncached_steps(run(*arguments, **other_machine)) == []
    line = json.dumps(["Where is it?", "delivery"])
    predicted = run("predict", result["model"], "--input", "-", input=line, **other_machine)
    assert predicted == Predictor(f"{bucket}/out").predict([("Where is it?", "delivery")])


def test_a_checkpoint_from_elsewhere_is_scored_and_exported_on_first_use(
    run, small_model, tmp_path
):
    from transformers import pipeline

    model = small_model("xlm-roberta", "sequence")
    theirs = pipeline("text-classification", str(model), device="cpu")
    texts = [text for text, _ in tickets()[:40]]
    expected = theirs(texts)
    ids = [LABELS.index(row["label"]) for row in expected]
    ids[0] = (ids[0] + 1) % 3
    result = run("evaluate", model, write_csv(tmp_path / "ids.csv", zip(texts, ids, strict=True)))
    assert result["metrics"]["accuracy"] == 39 / 40

    scores = [row["score"] for row in Predictor(model).predict(texts)]
    assert scores == pytest.approx([row["score"] for row in expected], abs=1e-4)


def test_unanswerable_questions_tune_a_threshold_that_ships(run, tmp_path):
    rows = qa_rows(200)
    for row in rows[::3]:
        row["context"] = row["context"].replace("7 ", "")
        row["answers"] = {"text": [], "answer_start": []}
    data = write_json_lines(tmp_path / "questions.jsonl", rows)
    result = run("train", data, "--model", TINY_BERT, "--epochs", 4, "--output", tmp_path / "out")
    assert result["metrics"]["exact_match"] > 0.9
    tuned = json.loads((tmp_path / "out/bertsmith.json").read_text())["null_threshold"]
    assert tuned not in (None, 0)
    shipped = json.loads((tmp_path / "out/exports/onnx/bertsmith.json").read_text())
    assert shipped["null_threshold"] == tuned
    answers = Predictor(tmp_path / "out").predict(rows[:2])
    assert [answer["answer"] for answer in answers] == ["", "7"]
