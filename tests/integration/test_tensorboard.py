"""The logs and the profile, as TensorBoard's own reader and viewer see them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from bertsmith.store import Store
from fine_tuning import losses, recipe, start_process, train_model

TRAINING = {"train/loss", "train/learning_rate", "train/gradient_norm", "train/rows_per_second"}
# In a process of its own, to keep its native library apart from TensorFlow's.
VIEWER = """
import sys
from xprof.convert.raw_to_tool_data import xspace_to_tool_data
print(xspace_to_tool_data(sys.argv[1:], "trace_viewer", {})[0])
"""


def read(folder):
    return EventAccumulator(str(folder)).Reload()


def text(logs, tag):
    return logs.Tensors(tag)[-1].tensor_proto.string_val[0].decode()


@pytest.mark.parametrize(("engine", "product"), [("tensorflow", "MatMul"), ("torch", "mm")])
def test_every_series_and_the_profile(small_model, store, tmp_path, engine, product):
    run = train_model(recipe(small_model(), engine=engine, epochs=2, profile=True))
    folder = Path(store.root.uri, run.metadata["tensorboard"])
    logs = read(folder)
    assert set(logs.Tags()["scalars"]) == TRAINING | {"validation/accuracy", "validation/macro_f1"}
    for tag in TRAINING:
        assert [point.step for point in logs.Scalars(tag)] == list(range(1, 19))
    assert [point.value for point in logs.Scalars("train/loss")] == pytest.approx(losses(run))
    assert [point.step for point in logs.Scalars("validation/accuracy")] == [9, 18]
    assert yaml.safe_load(text(logs, "recipe"))["train"]["engine"] == engine
    assert "Steps 3 to 5" in text(logs, "profile")
    assert product in (folder / "profile.txt").read_text()
    [trace] = folder.glob("plugins/profile/*/*.xplane.pb")
    viewed = subprocess.check_output([sys.executable, "-c", VIEWER, trace])
    products = [x for x in json.loads(viewed)["traceEvents"] if product in x.get("name", "")]
    assert sum(event["dur"] for event in products) > 0


def test_logs_can_be_read_during_a_run_and_a_resumed_run_repeats_no_step(
    small_model, store, tmp_path
):
    values = recipe(small_model(), epochs=30, checkpoint_steps=50)
    with start_process(values, tmp_path / "log") as run:
        run.wait_for_log("Validation after step 54")
        run.workers()[0].suspend()
        [folder] = Path(store.root.uri, "tensorboard").iterdir()
        assert len(read(folder).Scalars("train/loss")) >= 54
    train_model(values)
    assert [point.step for point in read(folder).Scalars("train/loss")] == list(range(1, 271))


def test_logs_and_checkpoints_go_to_a_bucket(small_model, bucket, monkeypatch, tmp_path):
    monkeypatch.setenv("BERTSMITH_STORE", f"{bucket}/store")
    values = recipe(small_model(), engine="torch", epochs=20, checkpoint_steps=20)
    with start_process(values, tmp_path / "log") as run:
        run.wait_for_log("Saved a checkpoint")
        assert (Store().root / "tensorboard").sizes()
    run = train_model(values)
    assert run.metadata["resumed_from_step"]
    assert (Store().root / "checkpoints").sizes() == {}
    logs = Store().root / run.metadata["tensorboard"]
    (tmp_path / "copy").mkdir()
    for name in logs.sizes():
        logs._fs.get_file(f"{logs.uri}/{name}", str(tmp_path / "copy" / name))
    assert read(tmp_path / "copy").Scalars("train/loss")[-1].step == 180
