"""A run that is killed, stopped or diverges keeps what it had, and resumes exactly."""

import json
import os
import signal
from pathlib import Path

import pytest

from bertsmith import BertsmithError, InputError
from bertsmith.store.checkpoints import Checkpoints
from fine_tuning import (
    checkpoint_steps,
    delete_fine_tune_cache,
    recipe,
    start_process,
    train_model,
    wait_for_exit,
)
from runs import COMMAND, command, write_csv
from small_models import tickets


@pytest.mark.parametrize(
    ("engine", "workers"),
    [
        ("tensorflow", 1),
        ("torch", 2),
        pytest.param("tensorflow", 2, marks=pytest.mark.stress),
        pytest.param("torch", 1, marks=pytest.mark.stress),
    ],
)
def test_a_killed_run_ends_with_the_same_bits(small_model, store, tmp_path, engine, workers):
    settings = {"compute.workers": workers}
    values = recipe(small_model(), settings, engine=engine, epochs=12, checkpoint_steps=7)
    with start_process(values, tmp_path / "log") as run:
        run.wait_until(lambda: max(checkpoint_steps(store), default=0) >= 21)
        children = run.workers()
        run.kill()
    assert len(children) == workers
    assert wait_for_exit(children)
    last = checkpoint_steps(store)[-1]

    resumed = train_model(values)
    assert resumed.metadata["resumed_from_step"] == last
    assert checkpoint_steps(store) == []
    delete_fine_tune_cache(store)
    uninterrupted = train_model(values)
    assert uninterrupted.metadata["resumed_from_step"] is None
    # Otherwise the kept weights would not have passed through the resumed steps.
    assert uninterrupted.metadata["best_step"] > last
    assert resumed.files == uninterrupted.files
    for series in ("losses", "validations"):
        assert resumed.metadata[series] == uninterrupted.metadata[series]


def test_sigterm_saves_and_the_same_command_resumes(small_model, store, tmp_path, prefect_server):
    arguments = ["train", tmp_path / "recipe.yaml", "--json"]
    values = recipe(small_model(), {"export.formats": []}, epochs=40, engine="torch")
    arguments[1].write_text(json.dumps(values))
    with start_process(
        [COMMAND, *arguments], tmp_path / "log", PREFECT_API_URL=prefect_server
    ) as run:
        run.wait_for_log("Validation after")
        run.terminate()
        assert "Traceback" not in run.wait_for_status(1)
    [step] = checkpoint_steps(store)
    result = json.loads(command(*arguments, PREFECT_API_URL=prefect_server).stdout)
    assert result["training"]["resumed_from_step"] == step
    resumed = Path(result["model"], "model.safetensors").read_bytes()
    delete_fine_tune_cache(store)
    assert Path(train_model(values).uri, "model.safetensors").read_bytes() == resumed


def test_a_diverging_run_keeps_a_checkpoint_that_still_works(small_model, store):
    from transformers import pipeline

    # The decay multiplies every matrix by more at each step, until the numbers overflow.
    growth = {"weight_decay": 2e5, "epochs": 20, "batch_size": 128, "checkpoint_steps": 1}
    with pytest.raises(BertsmithError, match=r"turned NaN at step \d+") as failure:
        train_model(recipe(small_model(), **growth))
    _, last = checkpoint_steps(store)
    assert f"NaN at step {last + 2}," in str(failure.value)
    assert f"checkpoint of step {last} is kept" in str(failure.value)
    best = str(failure.value).rpartition(" in ")[2].rstrip(".")
    assert pipeline("text-classification", best, device="cpu")("hello")[0]["score"] > 0
    assert not list(Path(store.root.uri).glob("steps/fine_tune/*.json"))


def test_early_stopping_keeps_the_best_and_checkpoints_go_by_time(
    small_model, store, tmp_path, caplog
):
    caplog.set_level("INFO", "bertsmith")
    names = sorted({label for _, label in tickets()})
    shifted = [(text, names[names.index(label) - 1]) for text, label in tickets()]
    settings = {"data.validation": str(write_csv(tmp_path / "shifted.csv", shifted))}
    values = recipe(small_model(), settings, epochs=30, patience=2, checkpoint_minutes=1e-4)
    metadata = train_model(values).metadata
    scores = [validation["accuracy"] for validation in metadata["validations"]]
    assert scores.index(max(scores)) == len(scores) - 3
    assert metadata["steps"] == 10 * len(scores) < 300
    assert "Stopping early" in caplog.text
    assert "Saved a checkpoint" in caplog.text


@pytest.fixture(params=["folder", "bucket"])
def checkpoints(request, tmp_path):
    location = request.getfixturevalue("bucket") if request.param == "bucket" else tmp_path
    return Checkpoints(f"{location}/checkpoints")


def save(checkpoints, step):
    checkpoints.save(step, lambda folder: (folder / "state").write_text(f"step {step}"))


def newest(checkpoints):
    ref, warnings = checkpoints.newest()
    return ref and (ref.local_path() / "state").read_text(), len(warnings)


def test_only_the_last_two_stay_and_a_half_saved_one_is_never_used(checkpoints, tmp_path):
    assert newest(checkpoints) == (None, 0)
    for step in (8, 9, 10):
        save(checkpoints, step)
    (tmp_path / "half").write_text("step")
    checkpoints.folder.put(tmp_path / "half", "11-killed/state")
    assert newest(checkpoints) == ("step 10", 0)
    save(checkpoints, 12)
    assert sorted(name[:2] for name in checkpoints.folder.sizes()) == ["10", "10", "12", "12"]
    checkpoints.clear()
    assert checkpoints.folder.sizes() == {}


@pytest.mark.parametrize("damage", ["step", "step X"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(checkpoints, tmp_path, damage):
    save(checkpoints, 1)
    save(checkpoints, 5)
    [name] = [n for n in checkpoints.folder.sizes() if n.startswith("5") and n.endswith("state")]
    (tmp_path / "damaged").write_text(damage)
    checkpoints.folder.put(tmp_path / "damaged", name)
    assert newest(checkpoints) == ("step 1", 1)
    save(checkpoints, 3)
    assert newest(checkpoints) == ("step 3", 0)


def test_a_checkpoint_from_a_newer_version_is_refused(checkpoints):
    checkpoints.folder.write_json("5-abc.json", {"format_version": 99})
    with pytest.raises(InputError, match="newer bertsmith"):
        checkpoints.newest()


@pytest.mark.stress
def test_sigterm_to_one_worker_stops_all_after_a_checkpoint(small_model, store, tmp_path):
    values = recipe(small_model(), {"compute.workers": 2}, epochs=1e4)
    with start_process(values, tmp_path / "log") as run:
        run.wait_for_log("Validation after")
        os.kill(run.workers()[1].pid, signal.SIGTERM)
        log = run.wait_for_status(1)
    assert f"stopped after step {checkpoint_steps(store)[0]}." in log


@pytest.mark.stress
def test_a_full_size_model_trains_to_the_same_bits_in_every_process(store):
    """A small model hides a sum whose order varies, and bfloat16 makes the most of a last bit."""
    values = recipe("distilbert/distilbert-base-uncased", epochs=0.4, precision="auto")
    digests = set()
    for _ in range(3):
        delete_fine_tune_cache(store)
        digests.add(train_model(values).digest)
    assert len(digests) == 1
