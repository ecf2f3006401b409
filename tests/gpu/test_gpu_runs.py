"""Whole fine-tunes on the device, from a file to a checkpoint."""

import json
import logging
from pathlib import Path

import pytest
from on_device import DEVICE, NEEDS_GPU

from bertsmith.errors import InterruptionError
from bertsmith.inference.predictor import Predictor
from fine_tuning import delete_fine_tune_cache, losses, recipe, run_all_steps, train_model
from runs import write_csv
from small_models import as_sentence_encoder, tickets

CURVE = json.loads(Path(__file__).parents[1].joinpath("loss_curve.json").read_text())
HALVES = [pytest.param(precision, marks=NEEDS_GPU) for precision in ("bfloat16", "float16")]


@pytest.fixture
def fifty_steps(small_model, store, tmp_path):
    settings = {
        "data.train": str(write_csv(tmp_path / "train.csv", tickets()[:146])),
        "data.validation": str(write_csv(tmp_path / "held.csv", tickets()[200:])),
        "compute.devices": int(DEVICE == "cuda"),
    }
    usual = {"epochs": 5, "batch_size": 16, "dropout": 0, "engine": "torch"}
    return lambda family="bert", **train: recipe(small_model(family), settings, **usual | train)


@pytest.mark.parametrize("precision", ["float32", *HALVES])
def test_fifty_steps_follow_the_cpus_curve(fifty_steps, in_process, precision):
    tolerance = {"float32": 5e-4, "float16": 1e-2, "bfloat16": 5e-2}[precision]
    run = train_model(fifty_steps(precision=precision))
    assert losses(run) == pytest.approx(CURVE["adamw"], abs=tolerance)


@pytest.mark.parametrize("precision", ["float32", *HALVES])
def test_a_resumed_run_repeats_an_uninterrupted_one(fifty_steps, in_process, store, precision):
    values = fifty_steps(precision=precision, dropout=0.1)
    uninterrupted = losses(train_model(values))
    delete_fine_tune_cache(store)
    in_process.append(23)
    with pytest.raises(InterruptionError, match="stopped after step 23"):
        train_model(values)
    resumed = train_model(values)
    assert resumed.metadata["resumed_from_step"] == 23
    # A GPU's sums have no fixed order. Other dropout masks would differ by a tenth.
    assert losses(resumed) == pytest.approx(uninterrupted, abs=5e-3 * (DEVICE == "cuda"))


@pytest.mark.parametrize("precision", HALVES)
def test_a_fitted_head_holds_in_half_precision(
    fifty_steps, in_process, small_model, tmp_path, precision
):
    encoder = {"model": str(as_sentence_encoder(small_model(), tmp_path / "encoder"))}
    full, half = (
        train_model(fifty_steps(precision=x, epochs=1, learning_rate=1e-4) | encoder)
        for x in ("float32", precision)
    )
    assert losses(half) == pytest.approx(losses(full), abs=5e-2)


@NEEDS_GPU
def test_float16_lowers_its_scale_and_skips_no_update(fifty_steps, in_process, monkeypatch):
    monkeypatch.setattr("bertsmith.training.trainer.INITIAL_LOSS_SCALE", 2.0**30)
    run = train_model(fifty_steps(precision="float16"))
    assert losses(run) == pytest.approx(CURVE["adamw"], abs=1e-2)


@NEEDS_GPU
@pytest.mark.parametrize(
    ("family", "train"), [("bert", {"profile": True}), ("bert", {"compile": True}), ("electra", {})]
)
def test_the_defaults_train_score_and_export(fifty_steps, store, family, train, caplog):
    caplog.set_level(logging.INFO, "bertsmith")
    values = fifty_steps(family, precision="auto", dropout=None, epochs=15, **train)
    run = run_all_steps(values)
    assert "torch on NVIDIA GPU in" in caplog.text
    assert ("Steps 3 to 5 took" in caplog.text) == ("profile" in train)
    curve = losses(run.trained.artifact)
    assert sum(curve[-10:]) < sum(curve[:10]) / 2
    texts, labels = zip(*tickets()[200:], strict=True)
    predictions = Predictor(run.exports[0].artifact.uri).predict(list(texts))
    correct = sum(
        prediction["label"] == label for prediction, label in zip(predictions, labels, strict=True)
    )
    assert run.scores.artifact.metadata["metrics"]["accuracy"] == pytest.approx(
        correct / len(texts)
    )
    on_gpu = Predictor(run.trained.artifact.uri, device="cuda")
    assert on_gpu.format == "checkpoint"
    scores = [prediction["score"] for prediction in on_gpu.predict(list(texts))]
    assert scores == pytest.approx([prediction["score"] for prediction in predictions], abs=1e-3)
