"""Runs that start from a head on frozen features, with small random encoders."""

import json
import logging
import random
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from onnx.reference import ReferenceEvaluator
from safetensors.numpy import load_file

from bertsmith import InputError, Predictor, Recipe
from bertsmith.errors import InterruptionError
from bertsmith.formats.onnx.graph import write_onnx
from bertsmith.models.config import parse_architecture, read_config
from bertsmith.models.download import download_model
from bertsmith.models.pooling import Pooler, read_sentence_encoder
from bertsmith.models.weights import read_weights
from bertsmith.steps.export import export_format
from bertsmith.steps.fine_tune import epochs_after_fit
from bertsmith.store.folder import Folder
from bertsmith.training.distributed import launch
from bertsmith.training.distributed.processes import warm_workers
from fine_tuning import delete_fine_tune_cache, recipe, run_all_steps, train_model
from learnable import TOPICS, keyword_rows, run_retrain, run_train, save
from runs import write_json_lines
from small_models import FAMILIES, as_sentence_encoder, files_of, rescale, tickets

pytestmark = pytest.mark.usefixtures("store", "in_process")
TEXTS = ["my parcel", "please the refund was not for you and it is my refund to have", "password"]
VALUES = {"refund": 10, "parcel": 20, "password": 40}


@pytest.fixture
def encoder(small_model, tmp_path):
    def make(family="bert", name="encoder", **declared):
        model = small_model(family, initializer_range=0.1)
        return as_sentence_encoder(model, tmp_path / name, **declared)

    return make


@pytest.fixture
def values(tmp_path):
    def make(model, rows=None, settings=(), **train):
        source = save(tmp_path / "rows.csv", rows or keyword_rows(TOPICS, 240))
        usual = {"engine": "torch", "epochs": 0, "learning_rate": 1e-4}
        return recipe(model, {"data.train": source, **dict(settings)}, **usual | train)

    return make


@torch.no_grad()
def transformers_outputs(folder, texts, kind=transformers.AutoModelForSequenceClassification):
    """On one padded batch."""
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        texts, padding=True, return_tensors="pt"
    )
    model, loading = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values())
    return model.eval()(**inputs)[0].numpy(), inputs["attention_mask"].numpy()


@pytest.mark.parametrize(
    ("family", "mode"),
    [*((x, "mean_tokens") for x in FAMILIES), ("bert", "cls_token"), ("distilbert", "cls_token")],
)
def test_transformers_computes_the_encoders_own_pooling(family, mode, encoder, values, store):
    base, rows = encoder(family, mode=mode), keyword_rows({"refund": 0, "parcel": 1}, 60)
    model = train_model(values(base, rows, calibrate=False))
    states, mask = transformers_outputs(base, [x for x, _ in rows] + TEXTS, transformers.AutoModel)
    means = (states * mask[..., None]).sum(axis=1) / mask.sum(axis=1, keepdims=True)
    pooling, vectors = ("cls", states[:, 0]) if mode == "cls_token" else ("mean", means)
    pooler = Pooler(parse_architecture(read_config(base)), pooling, vectors[:60])
    [head] = store.iter_artifacts("head")
    weights = load_file(store.local_path(head) / "head.safetensors")
    expected = pooler.features(vectors[60:]) @ weights["head.weight"].T + weights["head.bias"]
    np.testing.assert_allclose(transformers_outputs(model.uri, TEXTS)[0], expected, atol=0.03)
    assert np.ptp(expected) > 1
    assert (model.metadata["steps"], model.metadata["best_step"]) == (0, 0)


def objective_rows(objective, count):
    rows = keyword_rows(VALUES if objective == "regression" else TOPICS, count)
    if objective != "multi_label":
        return rows
    return [(f"{x} thanks", f"{y}|polite") if n % 3 else (x, y) for n, (x, y) in enumerate(rows)]


@pytest.mark.parametrize("count", [90, 300], ids=["cross-validated", "held out"])
@pytest.mark.parametrize("objective", ["classification", "multi_label", "regression"])
def test_each_objective_is_fitted_then_fine_tuned(objective, count, encoder, values):
    rows = objective_rows(objective, count)
    result = run_train(values(encoder(), rows, {"objective": objective}, epochs=1))
    assert result.metrics[result.metric] > 0.75
    assert result.exports["onnx"].status == "verified"
    assert result.folds == (5 if count == 90 else None)
    assert (result.data["train"].rows == count) == (count == 90)
    sizes, scores = zip(*result.training.learning_curve, strict=True)
    assert (list(sizes), scores[0] < scores[-1]) == (sorted(set(sizes)), True)
    assert "Would more labels help?" in Path(result.report).read_text()
    predictions = Predictor(result.model).predict([text for text, _ in rows])
    if objective == "regression":
        assert (
            np.mean([abs(x["value"] - y) for x, (_, y) in zip(predictions, rows, strict=True)]) < 6
        )
    else:
        found = ["|".join(sorted(x.get("labels", [x.get("label")]))) for x in predictions]
        expected = ["|".join(sorted(y.split("|"))) for _, y in rows]
        assert np.mean(np.array(found) == expected) > 0.75


@pytest.mark.integration
def test_tensorflow_fits_the_same_model_and_exports_it(encoder, values, store, monkeypatch):
    base = encoder()
    theirs = train_model(values(base, epochs=1, dropout=0))
    for step in ("embeddings", "head"):
        (store.root / f"steps/{step}").remove_all()
    for name in ("embed.run_in_worker", "fine_tune.launch_training"):  # real workers from here
        monkeypatch.setattr(f"bertsmith.steps.{name}", getattr(launch, name.partition(".")[2]))
    parsed = values(base, epochs=1, dropout=0, engine="tensorflow")
    with warm_workers():
        run = run_all_steps(parsed)
    found = [transformers_outputs(model.uri, TEXTS)[0] for model in (theirs, run.model)]
    np.testing.assert_allclose(*found, atol=0.1)
    inputs = store, Recipe(**parsed), run.model, run.splits, run.scores.artifact, run.exports[0]
    assert export_format("saved_model", *inputs).results["saved_model"].status == "verified"


def test_the_float16_graph_for_tensorrt_does_not_overflow(encoder, values, tmp_path):
    folder = Path(train_model(values(encoder())).uri)
    architecture = parse_architecture(read_config(folder))
    weights = read_weights(folder, architecture, "sequence")
    write_onnx(tmp_path / "half.onnx", architecture, "sequence", weights, half=True)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        TEXTS, padding=True, return_tensors="np"
    )
    [logits] = ReferenceEvaluator(str(tmp_path / "half.onnx")).run(None, dict(inputs))
    np.testing.assert_allclose(logits, transformers_outputs(folder, TEXTS)[0], atol=0.1)


def test_int8_agrees(encoder, values, store):
    parsed = values(encoder(), epochs=1)
    run = run_all_steps(parsed)
    inputs = store, Recipe(**parsed), run.model, run.splits, run.scores.artifact, run.exports[0]
    result = export_format("onnx_int8", *inputs).results["onnx_int8"]
    assert (result.status, result.agreement > 0.95) == ("verified", True)


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_the_vectors_scale_does_not_matter(factor, encoder, values):
    scaled = rescale(encoder(name="scaled"), "layer.1.output.LayerNorm", factor)
    found = [
        transformers_outputs(train_model(values(x)).uri, TEXTS)[0] for x in (encoder(), scaled)
    ]
    np.testing.assert_allclose(*found, atol=0.1)


@pytest.mark.parametrize("count", [90, 300], ids=["cross-validated", "held out"])
def test_harmful_fine_tuning_leaves_the_fitted_head(count, encoder, values):
    base, rows = encoder(), keyword_rows(TOPICS, count)
    fitted = train_model(values(base, rows))
    harmed = train_model(values(base, rows, epochs=1, learning_rate=5))
    assert harmed.files["model.safetensors"] == fitted.files["model.safetensors"]
    assert (harmed.metadata["best_step"], harmed.metadata["steps"] > 0) == (0, True)
    assert "the fitted head is kept" in harmed.warnings[0]


def test_a_stopped_run_resumes_to_the_same_weights(encoder, values, store, in_process):
    parsed = values(encoder(), keyword_rows(TOPICS, 90), epochs=2)
    whole = train_model(parsed)
    delete_fine_tune_cache(store)
    in_process.append(3)
    with pytest.raises(InterruptionError):
        train_model(parsed)
    resumed = train_model(parsed)
    assert (resumed.metadata["resumed_from_step"], resumed.metadata["best_step"]) == (3, 6)
    assert resumed.files == whole.files


def test_only_new_texts_are_embedded(encoder, values, store, caplog, monkeypatch):
    monkeypatch.setattr("bertsmith.steps.embed._MAX_SHARDS_READ", 2)
    caplog.set_level(logging.INFO, "bertsmith")
    base, rows = encoder(), [(text, n % 2) for n, (text, _) in enumerate(tickets())]
    models = [train_model(values(base, rows[:count])) for count in (40, 47, 50, 51)]
    assert [x for x in dict.fromkeys(caplog.messages) if x.startswith("Embedding")] == [
        "Embedding 40 texts.",
        "Embedding 7 texts, and 40 are cached.",
        "Embedding 3 texts, and 47 are cached.",
        "Embedding 1 text, and 50 are cached.",
    ]
    shards = [len(np.load(f"{x.uri}/keys.npy")) for x in store.iter_artifacts("embeddings")]
    assert sorted(shards) == [1, 7, 40, 50]
    from_shards = transformers_outputs(models[-1].uri, TEXTS)[0]
    (store.root / "steps").remove_all()
    afresh = transformers_outputs(train_model(values(base, rows[:51])).uri, TEXTS)[0]
    np.testing.assert_allclose(from_shards, afresh, atol=0.02)


def test_few_labels_are_scored_on_rows_that_the_head_has_not_seen(encoder, values, tmp_path):
    rng = random.Random(0)
    rows = [(text, rng.choice("xyz")) for text, _ in tickets()[:60]] + [("the only one", "w")]
    result = run_train(values(encoder(), rows, epochs=2))
    assert max(result.metrics["accuracy"], result.baselines["tfidf"]["accuracy"]) < 0.5
    lines = map(json.loads, Path(result.predictions).read_text().splitlines())
    assert [(x["row"], x["text"]) for x in lines] == [(n + 2, x) for n, (x, _) in enumerate(rows)]
    assert "on 61 rows, by 5-fold cross-validation" in Path(result.report).read_text()
    assert result.exports["onnx"].metrics is None
    assert sum("only one row has 'w'" in text for text in result.warnings) == 1


def test_a_test_file_is_scored_instead(encoder, values, tmp_path):
    test = save(tmp_path / "test.csv", keyword_rows(TOPICS, 50, seed=1))
    result = run_train(values(encoder(), keyword_rows(TOPICS, 45), {"data.test": test}))
    assert (result.split, result.folds, result.data["train"].rows) == ("test", None, 45)


def test_the_gate_still_gets_rows_that_no_model_has_seen(encoder, values):
    result = run_retrain(values(encoder(), keyword_rows(TOPICS, 150)))
    assert result.folds is None
    assert result.data["train"].rows + result.data["validation"].rows == 150


@pytest.mark.parametrize(
    "rows",
    [[("refund", "a"), ("parcel", "b")], [("it", "a"), ("it", "b"), ("IT ", "c"), ("my", "a")]],
)
def test_the_fewest_rows_train(rows, encoder, values):
    result = run_train(values(encoder(), rows, epochs=None))
    assert result.data["train"].rows == len(rows)
    assert any("too few to trust" in text for text in result.warnings)


def test_the_declared_length_is_used_and_shipped(encoder, values):
    base = encoder(max_length=9)
    result = run_train(values(base))
    assert transformers.AutoTokenizer.from_pretrained(result.model).model_max_length == 9
    start = "my refund is for the parcel please"
    first, second = Predictor(result.model).predict([start, f"{start} password password"])
    assert first == pytest.approx(second)
    longer = train_model(values(base, settings={"tokenize.max_length": 20}))
    assert json.loads(Path(longer.uri, "bertsmith.json").read_text())["max_length"] == 20


def test_long_texts_are_fitted_window_by_window(encoder, values):
    rows = [(f"{text} " * 5, label) for text, label in keyword_rows(TOPICS, 60)]
    result = run_train(values(encoder(max_length=24), rows, {"tokenize.keep": "windows"}))
    assert (result.folds, result.metrics["accuracy"] > 0.6) == (5, True)


def test_pooling_is_read_from_a_hub_and_from_a_bucket(encoder, store, hub, bucket):
    folder = encoder()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "cls"}')  # the newer form
    hub.publish("model", "someone/encoder", files_of(folder))
    for name, content in files_of(folder).items():
        Folder(f"{bucket}/encoder").write(name, content)
    for name in ("someone/encoder", f"{bucket}/encoder"):
        declared = read_sentence_encoder(store.local_path(download_model(store, name)))
        assert (declared.pooling, declared.max_length) == ("cls", 128)


def test_a_pooling_that_cannot_be_kept_is_named(encoder, values):
    result = run_train(values(encoder(mode="max_tokens")))
    assert any("pooling (max_tokens) cannot be kept" in text for text in result.warnings)


def test_a_fitted_model_serves_as_a_base(encoder, values, tmp_path):
    first = train_model(values(encoder()))
    again = run_train(values(first.uri))
    assert (
        read_config(Path(again.model))["num_hidden_layers"],
        again.metrics["accuracy"] > 0.8,
    ) == (3, True)
    rows = [
        {"tokens": x.split(), "ner_tags": ["B-thing"] + ["O"] * 6}
        for x, _ in keyword_rows(TOPICS, 40)
    ]
    tagged = {"data.train": str(write_json_lines(tmp_path / "tags.jsonl", rows))}
    tagger = train_model(values(first.uri, settings=tagged, epochs=1))
    assert read_config(Path(tagger.uri))["num_hidden_layers"] == 2
    with pytest.raises(InputError, match=r"train.epochs: 0 .* ner predicts for each token"):
        train_model(values(first.uri, settings=tagged))


def test_another_architecture_is_refused_without_epochs(small_model, values):
    with pytest.raises(InputError, match=r"train.epochs: 0 works for BERT.*hidden_act"):
        train_model(values(small_model(hidden_act="relu")))


def test_a_good_fit_leaves_fewer_epochs():
    assert [epochs_after_fit(8, score) for score in (-0.2, 0.5, 0.8, 0.9, 1)] == [8, 8, 5, 2, 1]
