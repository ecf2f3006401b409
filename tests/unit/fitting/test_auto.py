"""`model: auto`, with small random models under the candidates' names on a hub on loopback."""

import logging
from pathlib import Path

import pytest

from bertsmith import BertsmithError, Recipe, cli
from bertsmith.objectives import shortlist as models
from bertsmith.objectives.dataset import Schema
from bertsmith.objectives.shortlist import TextProfile, profile_texts, shortlist
from bertsmith.orchestration.forms import form_schema
from bertsmith.steps.choose_model import choose_model
from bertsmith.steps.download import download_data_only, training_sources
from fine_tuning import recipe
from learnable import TOPICS, keyword_rows, run_retrain, run_train, save
from runs import write_json_lines
from small_models import as_sentence_encoder, files_of, rescale

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def publish(hub, store, small_model, tmp_path):
    """A `blind` encoder gives every word the same embedding."""

    def publish(base, blind=False):
        model = small_model("bert", initializer_range=0.1)
        folder = as_sentence_encoder(
            model, tmp_path / f"{base.id}-{blind}", max_length=base.max_length
        )
        files = files_of(rescale(folder, "word_embeddings", 0) if blind else folder)
        if not base.is_sentence_encoder:
            del files["1_Pooling/config.json"]
        hub.publish("model", base.id, files)

    publish(models.MINILM_L6)
    return publish


def auto(source, settings=(), **train):
    return recipe(
        "auto", {"data.train": str(source), **dict(settings)}, **{"engine": "torch"} | train
    )


def choose(store, values):
    parsed = Recipe(**values)
    return choose_model(store, parsed, download_data_only(store, parsed, training_sources(parsed)))


def test_the_probe_finds_the_encoder_that_sees_the_words(publish, store, tmp_path):
    publish(models.MINILM_L12, blind=True)
    publish(models.E5_SMALL)
    values = auto(save(tmp_path / "rows.csv", keyword_rows(TOPICS, 120)), epochs=0)
    result = run_train(values)
    blind, seeing = result.base_model.candidates
    assert (result.base_model.id, blind.score < 0.5, seeing.score > 0.8) == (seeing.id, True, True)
    assert f"e5-small-v2 {seeing.score:.3f}. The best is e5-small-v2." in result.base_model.reason
    assert "base_model: intfloat/e5-small-v2" in Path(result.model, "README.md").read_text()
    assert result.base_model.reason in Path(result.report).read_text()
    assert all(step.cached for step in run_train(values).steps.values())

    # Test rows take no part: with some, the same probes are found in the cache.
    test = save(tmp_path / "test.csv", [("пароль", "account"), ("посылка", "shipping")])
    values["data"]["test"] = test
    choice = choose(store, values)
    assert (choice.cached, choice.result) == (True, result.base_model)


def test_with_many_rows_a_plain_encoder_wins_a_tie_as_the_default_would_train_it(publish, tmp_path):
    for base in (models.MINILM_L12, models.E5_SMALL, models.DISTILBERT):
        publish(base)
    values = auto(save(tmp_path / "rows.csv", keyword_rows(TOPICS, 700)), epochs=0.1)
    result = run_train(values)
    assert result.base_model.id == models.DISTILBERT.id
    del values["model"]
    default = run_train(values)
    assert (default.model, default.base_model) == (result.model, None)


def test_the_flow_chooses_and_cross_validates_and_hints_at_auto(publish, flows, tmp_path, caplog):
    caplog.set_level(logging.INFO, "bertsmith")
    for base in (models.MINILM_L12, models.E5_SMALL, models.DISTILBERT):
        publish(base)
    values = auto(save(tmp_path / "rows.csv", keyword_rows(TOPICS, 60)), {"export.formats": []})
    result = flows.train(values)
    assert (result.base_model.id, result.folds) == (models.MINILM_L12.id, 5)
    assert list(result.steps)[:3] == ["download", "choose_model", "tokenize"]
    # A sweep ranks fine-tuned models, which takes rows that they have not seen.
    swept = flows.sweep(values | {"sweep": {"vary": {"train.epochs": [0]}}})
    assert swept.rows < 20
    flows.train(values | {"model": models.DISTILBERT.id})
    assert "--model auto" not in caplog.text
    del values["model"]
    assert flows.train(Recipe(**values)).base_model is None
    assert "--model auto" in caplog.text


def test_the_probe_runs_here_whatever_the_pools_machines_are(publish, store, tmp_path):
    publish(models.MINILM_L12)
    publish(models.E5_SMALL)
    pool = {"compute.pool": "kubernetes", "compute.devices": 4, "compute.workers": 2}
    source = save(tmp_path / "rows.csv", keyword_rows(TOPICS, 60))
    choice = choose(store, auto(source, pool, precision="float16", compile=True))
    assert [x.score > 0.6 for x in choice.result.candidates] == [True, True]


def test_what_cannot_be_fetched_is_passed_over(publish, store, tmp_path, web):
    values = auto(save(tmp_path / "rows.csv", keyword_rows(TOPICS, 60)))
    choice = choose(store, values)
    assert choice.result.id == models.MINILM_L6.id
    assert [x.note for x in choice.result.candidates] == ["could not be fetched"] * 2 + [None]
    assert [text.split(" is passed over.")[0] for text in choice.warnings] == [
        models.E5_SMALL.id,
        models.MINILM_L12.id,
    ]
    web.files.clear()
    with pytest.raises(BertsmithError, match=r"could fetch none.*--model"):
        choose(store, values)


@pytest.mark.parametrize(
    "words", [("возврат", "посылка"), ("返金する", "荷物です"), ("pengembalian", "kiriman")]
)
def test_another_language_gets_a_multilingual_model(words, publish, store, tmp_path):
    publish(models.MULTILINGUAL_MINILM)
    rows = [
        (f"{word} {word} {n}", str(label)) for label, word in enumerate(words) for n in range(20)
    ]
    choice = choose(store, auto(save(tmp_path / "rows.csv", rows)))
    assert choice.result.id == models.MULTILINGUAL_MINILM.id
    assert len(choice.result.candidates) == (2 if words[0].isascii() else 1)


def test_a_registered_name_keeps_its_champions_base(publish, store, tmp_path):
    publish(models.MINILM_L12)
    source = save(tmp_path / "a/rows.csv", keyword_rows(TOPICS, 300))
    first = run_retrain(auto(source, epochs=0))
    assert (first.base_model.id, first.promotion.decision) == (models.MINILM_L12.id, "promoted")
    publish(models.MINILM_L12, blind=True)
    publish(models.E5_SMALL)
    kept = choose(store, auto(source)).result
    assert (kept.id, "models:/rows/1" in kept.reason) == (models.MINILM_L12.id, True)
    # Another project's file has the same name.
    other = save(tmp_path / "b/rows.csv", keyword_rows({"refund": "x", "parcel": "y"}, 60))
    assert choose(store, auto(other)).result.id == models.E5_SMALL.id


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "MINILM_L12 E5_SMALL"),
        ({"rows": 5000, "classes": 50}, "MINILM_L6 E5_SMALL"),
        ({"rows": 5000, "classes": 50, "accelerator": True}, "MINILM_L12 E5_SMALL"),
        ({"rows": 5000}, "MINILM_L6 E5_SMALL DISTILBERT"),
        ({"rows": 5000, "frozen": True}, "MINILM_L6 E5_SMALL"),
        ({"rows": 5000, "length": 400}, "E5_SMALL DISTILBERT"),
        ({"length": 180}, "MINILM_L6 E5_SMALL"),
        ({"pairs": True}, "DISTILBERT"),
        ({"objective": "ner", "accelerator": True}, "ROBERTA"),
        ({"objective": "qa", "foreign": 0.9}, "MULTILINGUAL_DISTILBERT"),
        ({"rows": 5000, "foreign": 0.5}, "MULTILINGUAL_MINILM MINILM_L6 MULTILINGUAL_DISTILBERT"),
    ],
)
def test_the_shortlist(changes, expected):
    case = {"rows": 100, "classes": 3, "length": 15, "objective": "classification"} | changes
    classes = list(map(str, range(case["classes"])))
    schema = Schema(objective=case["objective"], classes=classes, pairs=case.get("pairs"))
    examples = [{"text": "", "label": classes[n % len(classes)]} for n in range(case["rows"])]
    text = TextProfile([case["length"]], case.get("foreign", 0), False)
    found = shortlist(schema, examples, text, "accelerator" in case, "frozen" in case)
    assert found.candidates == [getattr(models, name) for name in expected.split()]


@pytest.mark.integration
def test_the_language_of_real_text(public_data):
    from bertsmith.cli.recipes import TINY_BERT
    from bertsmith.models.download import download_tokenizer
    from bertsmith.models.tokenizer import load_tokenizer
    from bertsmith.recipe import Data
    from bertsmith.steps.dataset import read_examples
    from bertsmith.store import Store

    tokenizer = load_tokenizer(download_tokenizer(Store(), TINY_BERT))  # it has BERT's vocabulary
    for file, foreign in {
        "nusax/train.csv": 1,
        "wnut17/wnut17train.conll": 0,
        "mrpc/dev.tsv": 0,
    }.items():
        examples = read_examples({file: public_data / file}, Data(train=file), None).examples
        assert profile_texts(examples, tokenizer).foreign_rows == pytest.approx(foreign, abs=0.1)


def test_bad_uses_are_refused_before_any_work(store, tmp_path, capsys):
    rows = save(tmp_path / "rows.csv", keyword_rows(TOPICS, 30))
    tags = [{"tokens": [f"a{n}", "b"], "ner_tags": ["B-x", "O"]} for n in range(30)]
    tagged = str(write_json_lines(tmp_path / "tags.jsonl", tags))
    assert cli.run(["evaluate", "auto", rows]) == 2
    assert "auto chooses a base model to train" in capsys.readouterr().err
    assert cli.run(["train", tagged, "--model", "auto", "--epochs", "0"]) == 2
    assert "ner predicts for each token" in capsys.readouterr().err


def test_a_folder_named_auto_is_still_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parsed = Recipe(model="auto", data={"train": "a.csv"})
    assert parsed._chooses_model
    save(tmp_path / "auto/config.json", [])
    assert not parsed._chooses_model


def test_the_form_starts_with_auto_unless_a_recipe_has_left_the_model_out():
    def default(flow, stored):
        return form_schema(flow, stored)["properties"]["model"].get("default")

    assert [default(flow, {}) for flow in ("train", "retrain", "sweep", "evaluate")] == [
        *["auto"] * 3,
        None,
    ]
    assert default("train", {"data": {"train": "a.csv"}}) == models.DISTILBERT.id
