"""The same recipe gives the same loss curve on each engine, worker count and layout."""

import json
import logging
import re
from pathlib import Path

import pytest

from fine_tuning import losses, recipe, train_model
from runs import write_csv
from small_models import tickets

CURVE = json.loads(Path(__file__).parents[1].joinpath("loss_curve.json").read_text())


@pytest.fixture
def fifty_steps(small_model, store, tmp_path):
    # Each epoch ends in a batch of two rows, which leaves a third worker with none.
    data = {
        "data.train": str(write_csv(tmp_path / "train.csv", tickets()[:146])),
        "data.validation": str(write_csv(tmp_path / "held.csv", tickets()[200:])),
    }

    def run(engine, compute, **train):
        settings = data | {f"compute.{key}": value for key, value in compute.items()}
        train |= {"epochs": 5, "batch_size": 16, "dropout": 0, "engine": engine}
        return train_model(recipe(small_model(), settings, **train))

    return run


@pytest.mark.parametrize("engine", ["tensorflow", "torch"])
@pytest.mark.parametrize(
    "compute",
    [{}, {"pass_tokens": 70}, {"workers": 2}, {"workers": 3, "pass_tokens": 70}],
    ids=str,
)
def test_fifty_steps_follow_the_stored_curve(fifty_steps, engine, compute, caplog):
    caplog.set_level(logging.INFO, "bertsmith")
    run, workers = fifty_steps(engine, compute), compute.get("workers", 1)
    assert losses(run) == pytest.approx(CURVE["adamw"], abs=5e-4)
    assert [scores["accuracy"] for scores in run.metadata["validations"]] == CURVE["accuracy"]
    assert run.metadata["workers"] == workers
    last = [line for line in caplog.messages if "step 50/50" in line][-1]
    assert len(re.findall(r"worker \d: \d+", last)) == (workers if workers > 1 else 0)


@pytest.mark.parametrize("engine", ["tensorflow", "torch"])
def test_lamb_follows_its_own_curve(fifty_steps, engine):
    run = fifty_steps(engine, {}, optimizer="lamb", learning_rate=0.02)
    assert losses(run) == pytest.approx(CURVE["lamb"], abs=5e-4)


def test_xla_follows_the_stored_curve(fifty_steps):
    run = fifty_steps("tensorflow", {}, compile=True)
    assert losses(run) == pytest.approx(CURVE["adamw"], abs=5e-4)
