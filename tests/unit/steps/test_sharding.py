"""Prediction in shards, and on a GPU that has no TensorRT engine."""

import json
import logging
import pickle
from pathlib import Path

import pytest

from bertsmith import BertsmithError, InputError, Predictor, Recipe
from bertsmith.data.readers.unlabelled import open_inputs, read_parts
from bertsmith.engines.config import Runtime
from bertsmith.formats.checkpoint import probe
from bertsmith.recipe import Data
from bertsmith.runtime import hardware
from bertsmith.steps import predict, sharding
from runs import write_csv, write_json_lines
from small_models import tickets

TEXTS = [text for text, _ in tickets()]


@pytest.fixture
def rows(small_model, store, in_process, tmp_path, monkeypatch):
    """Gives a function from a number of rows and settings to a recipe and its inputs."""
    monkeypatch.setattr("bertsmith.data.readers.unlabelled.PART_ROWS", 20)

    def make(count, settings=(), head="sequence"):
        lines = [{"id": n, "text": TEXTS[n] if n % 37 else None} for n in range(1, count + 1)]
        data = write_json_lines(tmp_path / "rows.jsonl", lines)
        recipe = Recipe(model=str(small_model("bert", head)), data={"train": str(data)})
        recipe = recipe._with_overrides(dict(settings))
        return recipe, predict.download_inputs(store, recipe)

    return make


@pytest.fixture
def gpu(monkeypatch):
    """The CPU stands in for the card."""
    monkeypatch.setattr(hardware, "gpus", lambda: [hardware.Gpu("L4", 8.9)])
    monkeypatch.setattr("bertsmith.training.resolve.why_no_gpu", lambda _: "No driver.")
    runtime = Runtime(engine="torch", device="cpu", precision="float32")
    monkeypatch.setattr(probe, "run", lambda _: runtime.model_dump(mode="json"))


def run_serially(store, recipe, jobs):
    for shards in reversed(jobs):
        sharding.score(store, recipe, shards)


def content(outcome):
    [name] = outcome.artifact.files
    return Path(outcome.artifact.uri, name).read_bytes()


@pytest.mark.parametrize(
    ("head", "file_type"), [("sequence", "csv"), ("sequence", "parquet"), ("token", "jsonl")]
)
def test_shards_give_the_file_that_one_machine_does(rows, store, head, file_type):
    recipe, inputs = rows(130, {"predict.file_type": file_type}, head)
    alone = predict.predict(store, recipe, inputs)
    expected = content(alone)
    (store.root / "steps/predict").remove_all()
    shared = predict.predict_on_pool(
        store, recipe._with_overrides({"compute.workers": 3}), inputs, False, run_serially
    )
    assert not shared.cached
    assert content(shared) == expected
    assert (shared.artifact.metadata, shared.warnings) == (alone.artifact.metadata, alone.warnings)
    assert shared.artifact.metadata["errors"] == 3


def test_processes_score_only_the_shards_that_have_changed(rows, store, caplog):
    caplog.set_level(logging.INFO, "bertsmith")
    predict.predict(store, *rows(60, {"compute.workers": 2}))
    lines = content(predict.predict(store, *rows(70, {"compute.workers": 3}))).splitlines()
    assert "Shards: 4. Workers with shards left: 1." in caplog.text
    assert len(list(store.iter_artifacts("predict_shard"))) == 4
    assert [json.loads(line)["id"] for line in lines] == list(range(1, 71))


def test_a_file_with_only_a_header_has_no_shard(rows, store, tmp_path):
    empty = write_csv(tmp_path / "empty.csv", [], ("id", "text"))
    recipe, inputs = rows(1, {"data.train": str(empty), "compute.workers": 2})
    metadata = predict.predict(store, recipe, inputs).artifact.metadata
    assert (metadata["rows"], metadata["format"]) == (0, "onnx")


def test_a_pair_models_columns_may_repeat_their_texts(tmp_path):
    pairs = [(TEXTS[n % 3], TEXTS[n % 5]) for n in range(500)]
    path, data = write_csv(tmp_path / "a.csv", pairs, ("sentence1", "sentence2")), Data(train="-")
    with open_inputs({"a.csv": path}, data) as sources:
        [(_, inputs)] = read_parts(sources, data, {"questions": False, "pairs": True})
    assert inputs[1] == {"text": TEXTS[1], "text_pair": TEXTS[1]}


def test_a_damaged_shard_is_never_merged(rows, store):
    def corrupt(store, recipe, jobs):
        run_serially(store, recipe, jobs)
        path = Path(next(store.iter_artifacts("predict_shard")).uri, sharding.SHARD_FILE)
        path.write_text(path.read_text().replace("0.", "1.", 1))

    with pytest.raises(BertsmithError, match="does not match its checksum"):
        predict.predict_on_pool(store, *rows(30), False, corrupt)


def test_a_gpu_job_without_tensorrt_runs_the_checkpoint(rows, store, gpu):
    recipe, inputs = rows(30, head="token")
    on_cpu = predict.predict(store, recipe._with_overrides({"predict.device": "cpu"}), inputs)
    on_gpu = predict.predict_on_pool(store, recipe, inputs, True, run_serially)
    assert [x.artifact.metadata["format"] for x in (on_cpu, on_gpu)] == ["onnx", "checkpoint"]

    def rounded(outcome):
        return [
            json.loads(line, parse_float=lambda x: pytest.approx(float(x), abs=1e-4))
            for line in content(outcome).splitlines()
        ]

    assert [json.loads(line) for line in content(on_gpu).splitlines()] == rounded(on_cpu)
    with pytest.raises(InputError, match="No TensorRT engine can be used"):
        predict.predict_on_pool(
            store,
            recipe._with_overrides({"predict.format": "tensorrt"}),
            inputs,
            True,
            run_serially,
        )


def test_only_bulk_work_or_the_named_device_loads_an_engine(rows, store, gpu):
    recipe, inputs = rows(5)
    assert Predictor(recipe.model).format == "onnx"
    assert predict.predict(store, recipe, inputs).artifact.metadata["format"] == "checkpoint"
    copy = pickle.loads(pickle.dumps(Predictor(recipe.model, device="cuda")))
    assert copy._model.export.format == "checkpoint"


def test_a_gpu_that_no_engine_can_use(rows, store, monkeypatch):
    recipe, inputs = rows(5)
    monkeypatch.setattr(hardware, "gpus", lambda: [hardware.Gpu("L4", 8.9)])
    monkeypatch.setattr("bertsmith.training.resolve.why_no_gpu", lambda _: "Upgrade the driver.")
    assert predict.predict(store, recipe, inputs).artifact.metadata["format"] == "onnx"
    with pytest.raises(InputError, match="Upgrade the driver"):
        Predictor(recipe.model, device="cuda")
