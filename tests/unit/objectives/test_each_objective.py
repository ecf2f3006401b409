"""Each objective from its file to `Predictor`, as plain steps, and one of them as a flow."""

import json
import re
from pathlib import Path

import pytest

from bertsmith import InputError, Predictor, Recipe
from bertsmith.steps.publish import publish
from fine_tuning import recipe, run_all_steps
from runs import command, write_csv, write_json_lines
from small_models import auto_class, tickets

TEXTS = [text for text, _ in tickets()]
WORDS = ["my", "the", "to"]


@pytest.fixture
def train(store, small_model):
    def run(data, engine, settings=(), model=None, **train):
        model = model or small_model("bert", initializer_range=0.05, hidden_dropout_prob=0.0)
        train = {"engine": engine, "epochs": 12, "batch_size": 16, "learning_rate": 5e-3} | train
        values = recipe(model, {"data.train": str(data), **dict(settings)}, **train)
        result = publish(store, Recipe(**values), done := run_all_steps(values))
        assert (result.exports["onnx"].status, result.exports["onnx"].agreement) == ("verified", 1)
        assert result.findings.read_as.split()[0] in Path(result.report).read_text()
        best = done.model.metadata["validations"]
        best = next(look for look in best if look["step"] == result.training.best_step)
        assert result.metrics == pytest.approx(
            {name: best[name] for name in result.metrics}, rel=1e-3
        )
        return result

    return run


def test_several_labels_over_windows_with_thresholds_that_ship(train, tmp_path):
    rows = [
        (text, *(int(word in re.findall(r"\w+", text.lower())) for word in WORDS)) for text in TEXTS
    ]
    data = write_csv(tmp_path / "data.csv", rows, ("text", *WORDS))
    windows = {"tokenize.keep": "windows", "tokenize.max_length": 64}
    result = train(data, "tensorflow", windows, class_weights="balanced")
    assert result.metrics["micro_f1"] > 0.9
    shipped = json.loads(Path(result.exports["onnx"].uri, "bertsmith.json").read_text())
    assert (shipped["format_version"], len(shipped["thresholds"])) == (2, 3)
    [answer] = Predictor(result.model).predict("Please cancel this. " * 30 + "Where is my parcel?")
    assert "my" in answer["labels"]


def test_scores_come_back_in_the_datas_own_units(train, tmp_path):
    from transformers import pipeline

    rows = [(text, 50_000 + 1000.5 * len(text.split())) for text in TEXTS]
    result = train(write_csv(tmp_path / "data.csv", rows), "torch", {"metric": "rmse"})
    assert (result.objective, result.metrics["spearman"] > 0.7) == ("regression", True)
    [ours] = Predictor(result.model).predict(TEXTS[0])
    [theirs] = pipeline("text-classification", result.model, device="cpu")(TEXTS[0])
    assert (
        ours["value"]
        == pytest.approx(theirs["score"], rel=1e-5)
        == pytest.approx(rows[0][1], rel=0.1)
    )


def test_pre_training_then_entities_from_its_result(train, small_model, prefect_server, tmp_path):
    (tmp_path / "plain").write_text("\n".join(TEXTS))
    base = small_model("bert", "masked", initializer_range=0.05)
    # A random model cannot learn a language from 300 texts, but it can learn those texts.
    settings = {"objective": "masked_lm", "data.validation": str(tmp_path / "plain")}
    pre = train(tmp_path / "plain", "torch", settings, base, epochs=25)
    assert pre.metrics["perplexity"] < 300  # the words' frequencies alone give 302
    assert not any(
        auto_class("masked").from_pretrained(pre.model, output_loading_info=True)[1].values()
    )
    predictor = Predictor(pre.model)
    [filled] = predictor.predict("Where is [MASK] parcel?", top_k=2)
    assert (filled["start"], filled["end"], len(filled["top"])) == (9, 15, 2)
    with pytest.raises(InputError, match="once"):
        predictor.predict("no mask")

    rows = [
        {"text": text, "label": [[*x.span(), "thing"] for x in re.finditer(r"\bmy \w+", text)]}
        for text in TEXTS
    ]
    arguments = [write_json_lines(tmp_path / "doccano.jsonl", rows), "--model", pre.model, "--json"]
    arguments += ["--set=train.learning_rate=5e-3", "--epochs=12", "--set=train.batch_size=16"]
    result = json.loads(command("train", *arguments, PREFECT_API_URL=prefect_server).stdout)
    assert (result["objective"], result["exports"]["onnx"]["status"]) == ("ner", "verified")
    assert result["metrics"]["recall"] > 0.3
    assert not [warning for warning in result["warnings"] if "head" in warning]
    [answer] = Predictor(result["model"]).predict("😀 Where is my order?")
    assert "my" in answer["entities"][0]["text"]
