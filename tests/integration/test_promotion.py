"""The gate never hands over a wrong model: another project's, a mislabelled or an untrained one."""

import json
import random
import re
import shutil
from datetime import date, timedelta
from pathlib import Path

import pytest

from bertsmith import Predictor, cli
from bertsmith.examples import TICKETS
from bertsmith.registry import Ledger, model_names
from learnable import SENTIMENTS, TOPICS, keyword_rows, quick_recipe, run_retrain, save
from runs import write_json_lines

SWAPPED = {"refund": "shipping", "parcel": "billing", "password": "account"}


@pytest.fixture
def night(small_model, store, in_process, tmp_path):
    def run(path, rows, settings=(), header=("text", "label"), **train):
        source = path if rows is None else save(tmp_path / path, rows, header)
        return run_retrain(quick_recipe(small_model, source, settings, **train))

    return run


def labels_in(model):
    return set(json.loads(Path(model, "bertsmith.json").read_text())["labels"])


@pytest.mark.parametrize("theirs", [SENTIMENTS, SWAPPED], ids=["other classes", "the same classes"])
def test_two_projects_whose_files_have_one_name(night, store, tmp_path, theirs):
    def run(project, labels, seed, count=400):
        output = {"output": str(tmp_path / f"out-{project}")}
        return night(f"{project}/train.csv", keyword_rows(labels, count, seed), output)

    run("a", TOPICS, 0)
    second = run("b", theirs, 1)
    assert (second.promotion.decision, second.promotion.version) == ("promoted", 1)
    assert any("models:/b-train" in warning for warning in second.warnings)
    assert run("a", TOPICS, 0).promotion.decision == "unchanged"
    assert run("b", theirs, 1, 500).promotion.challenger == 2
    assert model_names(store) == ["b-train", "train"]
    for name, project, labels in [("train", "a", TOPICS), ("b-train", "b", theirs)]:
        texts, expected = zip(*keyword_rows(labels, 9, seed=5), strict=True)
        for model in (f"models:/{name}", tmp_path / f"out-{project}"):
            assert tuple(x["label"] for x in Predictor(model).predict(texts)) == expected


def test_a_project_keeps_its_name_when_it_moves_or_its_rows_are_replaced(night, store, tmp_path):
    night("monday/train.csv", keyword_rows(TOPICS, 400))
    night("tuesday/train.csv", keyword_rows(TOPICS, 450))
    night("monday/train.csv", keyword_rows(TOPICS, 400, seed=1))
    night("friday/train.csv", keyword_rows(TOPICS, 400, seed=2), {"name": "train"})
    assert (model_names(store), len(Ledger(store, "train").state.entries)) == (["train"], 4)


def test_a_second_project_is_told_that_it_takes_the_first_ones_output(night, tmp_path):
    output = {"output": str(tmp_path / "out")}
    night("a/train.csv", keyword_rows(TOPICS, 400), output)
    second = night("b/train.csv", keyword_rows(SENTIMENTS, 400), output)
    assert second.warnings[-1].endswith("bertsmith models promote train 1")


def test_an_output_never_gets_the_champion_of_another_task(night, tmp_path):
    night("a.csv", keyword_rows(TOPICS, 400), {"name": "m", "output": str(tmp_path / "a")})
    other = night(
        "b.csv", keyword_rows(SENTIMENTS, 400), {"name": "m", "output": str(tmp_path / "b")}
    )
    assert (other.promotion.decision, other.output) == ("kept", None)
    assert not (tmp_path / "b/config.json").exists()
    assert any("nothing was written" in warning for warning in other.warnings)
    assert labels_in(tmp_path / "a") == set(TOPICS.values())


@pytest.mark.parametrize("older_release", [False, True])
def test_swapped_labels_are_kept_out_when_validation_is_the_newest_rows(
    night, store, older_release
):
    def run(labels, count):
        days = (date(2025, 1, 1) + timedelta(number) for number in range(count))
        rows = [(*row, day) for row, day in zip(keyword_rows(labels, count), days, strict=True)]
        return night("rows.csv", rows, {"data.time": "date"}, ("text", "label", "date")).promotion

    assert run(TOPICS, 500).decision == "promoted"
    for kept in (
        Path(store.root.uri).glob("registry/models/*/*.labels-1.npz") if older_release else ()
    ):
        kept.unlink()
    swapped = run(SWAPPED, 560)
    assert (swapped.decision, "now have other labels" in swapped.reason) == ("kept", True)


def test_inverted_scores_are_kept_out_and_small_corrections_are_not(night):
    def run(change):
        rows = keyword_rows({"refund": 1.1, "parcel": 3.2, "password": 4.9}, 500)
        rows = [(text, change(value)) for text, value in rows]
        return night("scores.csv", rows, {"objective": "regression"}).promotion

    assert run(lambda value: value).decision == "promoted"
    inverted = run(lambda value: 6 - value)
    assert (inverted.decision, "now have other labels" in inverted.reason) == ("kept", True)
    assert "other labels" not in run(lambda value: value + 0.1).reason


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (TOPICS, SWAPPED, "confuses ('billing', 'shipping'|'shipping', 'billing') with"),
        ({"refund": 1.1, "parcel": 4.9}, {"refund": 4.9, "parcel": 1.1}, "scale is inverted"),
    ],
)
def test_changed_labels_are_kept_out_when_every_text_is_new(night, old, new, words):
    settings = {"objective": "classification" if old is TOPICS else "regression"}
    assert night("rows.csv", keyword_rows(old, 500), settings).promotion.decision == "promoted"
    for decision in ("kept", "unchanged"):
        rows = [(f"{text} now", label) for text, label in keyword_rows(new, 500, seed=1)]
        promotion = night("rows.csv", rows, settings).promotion
        assert promotion.decision == decision
        assert re.search(words, promotion.reason)


def test_weights_that_were_saved_into_an_output_are_set_aside(night, tmp_path):
    output = {"output": str(tmp_path / "out")}
    night("a.csv", keyword_rows(TOPICS, 400), output)
    theirs = Path(
        night("b.csv", keyword_rows(SWAPPED, 400)).model, "model.safetensors"
    ).read_bytes()
    (tmp_path / "out/model.safetensors").write_bytes(theirs)
    night("a.csv", keyword_rows(TOPICS, 400), output)
    assert [path.read_bytes() for path in tmp_path.glob("out/*.edited-*")] == [theirs]


def span_rows(objective, labels, count=400, shuffled=False):
    """The keyword is an entity. It is the answer too, or for other labels the first word is."""
    draws = random.Random(0)
    for text, keyword in keyword_rows({word: word for word in labels}, count):
        word = draws.choice(text.split()) if shuffled else keyword
        if objective == "ner":
            yield {
                "text": text,
                "label": [[(at := text.index(word)), at + len(word), labels[keyword]]],
            }
        else:
            word = word if labels is TOPICS else text.split()[0]
            answers = {"text": [word], "answer_start": [text.index(word)]}
            yield {"question": "What?", "context": text, "answers": answers}


@pytest.mark.parametrize("objective", ["ner", "qa"])
def test_changed_spans_are_kept_out(night, tmp_path, objective):
    held = {"data.max_eval_rows": 40, "gate.margin": 1}

    def run(labels, held_from):
        rows = list(span_rows(objective, labels, 460))
        source = write_json_lines(tmp_path / "rows.jsonl", rows[:300])
        validation = write_json_lines(tmp_path / "held.jsonl", rows[held_from : held_from + 80])
        return night(source, None, held | {"data.validation": str(validation)}).promotion

    assert run(TOPICS, 300).decision == "promoted"
    changed = run(SWAPPED, 380)
    assert (changed.decision, "now have other labels" in changed.reason) == ("kept", True)


@pytest.mark.parametrize("objective", ["classification", "regression", "ner", "qa", "masked_lm"])
def test_a_first_model_that_has_learned_nothing_is_not_promoted(night, tmp_path, objective):
    draws, rows = random.Random(0), keyword_rows(TOPICS, 600)
    settings = {"objective": objective, "output": str(tmp_path / "out")}
    if objective in ("ner", "qa", "masked_lm"):
        spans = span_rows("qa" if objective == "qa" else "ner", TOPICS, 600, shuffled=True)
        source = write_json_lines(tmp_path / "rows.jsonl", spans)
        result = night(source, None, settings, learning_rate=1e-9, epochs=0.1)
    else:
        result = night("rows.csv", [(text, draws.randrange(3)) for text, _ in rows], settings)
    assert (result.promotion.decision, result.promotion.version) == ("kept", None)
    assert "has learned nothing" in result.promotion.reason
    assert not (tmp_path / "out/config.json").exists()


def test_on_the_tickets_the_last_checkpoint_is_kept_and_the_reason_names_tf_idf(night):
    result = night(TICKETS, None, epochs=12, patience=1)
    assert result.training.best_step == result.training.steps == 12 * 17
    assert any("Only 11 validation rows" in warning for warning in result.warnings)
    assert "calibrated on validation" not in Path(result.model, "README.md").read_text()
    assert result.metrics["accuracy"] < result.baselines["tfidf"]["accuracy"]
    assert "no better than TF-IDF" in result.promotion.reason


def test_cleaning_keeps_what_a_registered_model_was_trained_on(night, store, tmp_path, capsys):
    night("rows.csv", keyword_rows(TOPICS, 400))
    original = (tmp_path / "rows.csv").read_bytes()
    (tmp_path / "rows.csv").unlink()
    assert cli.run(["store", "clean", "--older-than", "0s"]) == 0
    steps = Path(store.root.uri, "steps")
    assert {path.parent.name for path in steps.glob("*/*.json")} == {"data", "examples"}
    capsys.readouterr()
    assert cli.run(["models", "show", "rows/1", "--json"]) == 0
    [kept] = json.loads(capsys.readouterr().out)["data_files"]["train_file"]
    assert Path(kept).read_bytes() == original


@pytest.mark.parametrize("record", [True, False])
def test_replaced_weights_are_never_served_from_the_old_export(night, tmp_path, record):
    output = tmp_path / "out"
    night("a.csv", keyword_rows(TOPICS, 400), {"output": str(output)})
    other = night("b.csv", keyword_rows(SWAPPED, 400))
    if not record:
        (output / "bertsmith-output.json").unlink()
    assert Predictor(output).predict("my refund is the")[0]["label"] == "billing"
    shutil.copyfile(Path(other.model, "model.safetensors"), output / "model.safetensors")
    assert Predictor(output).predict("my refund is the")[0]["label"] == "shipping"
    (output / "model.safetensors").unlink()  # as when only the export is shipped
    assert Predictor(output).predict("my refund is the")[0]["label"] == "billing"
