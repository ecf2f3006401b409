import dataclasses
import json
import shutil
import subprocess
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

from bertsmith import InputError, Predictor
from bertsmith.export.build import export_result
from bertsmith.export.verify import measure, verify
from bertsmith.formats.base import FULL_PRECISION, REDUCED_PRECISION
from bertsmith.formats.onnx import graph as onnx_graph
from bertsmith.formats.onnx import quantize
from bertsmith.formats.onnx.runner import OnnxRunner
from bertsmith.formats.runner import pad_batch, run_windows
from bertsmith.inference.lookup import find_export
from bertsmith.models.config import parse_architecture, read_config
from bertsmith.models.weights import read_weights
from exporting import TEXTS, StrictRunner, build_exporter, classifier, tensorrt_standin


@pytest.fixture(scope="module")
def stored_model(small_model, tmp_path_factory):
    return classifier(
        small_model("bert", "sequence", vocab_size=1500), tmp_path_factory.mktemp("s")
    )


@pytest.fixture
def exporter(store, stored_model):
    return build_exporter(store, stored_model)


def test_a_faithful_export_is_verified_and_found_by_its_checkpoint(exporter, store):
    result = export_result(exporter.export("onnx"))
    assert (result.status, result.rows, result.agreement) == ("verified", 80, 1)
    assert result.metrics == result.checkpoint_metrics
    assert result.size_bytes == Path(result.uri, "model.onnx").stat().st_size
    assert min(result.latency_ms, result.rows_per_second) > 0
    assert find_export(store, exporter.checkpoint.digest, "onnx").uri == result.uri


@pytest.mark.parametrize(
    ("damage", "reason"),
    [([9, 0, -9], "export.max_drop"), (0.5, "logits differ"), (np.nan, "logits are NaN")],
)
def test_a_damaged_export_is_rejected_and_not_kept(exporter, store, monkeypatch, damage, reason):
    def write_damaged(path, architecture, head, weights, half, write=onnx_graph.write_onnx):
        bias = weights["head.bias"] + np.float32(damage)
        write(path, architecture, head, weights | {"head.bias": bias})

    monkeypatch.setattr(onnx_graph, "write_onnx", write_damaged)
    artifact = exporter.export("onnx")
    assert (export_result(artifact).status, export_result(artifact).uri) == ("rejected", None)
    assert reason in artifact.warnings[0]
    assert not list(Path(artifact.uri).iterdir())
    assert find_export(store, exporter.checkpoint.digest, "onnx") is None


@pytest.mark.parametrize("tolerance", [FULL_PRECISION, REDUCED_PRECISION])
@pytest.mark.parametrize("fault", ["ignores the mask", "wrong for one row alone"])
def test_an_export_that_is_right_at_only_some_shapes_is_rejected(
    exporter, stored_model, fault, tolerance
):
    class Faulty(OnnxRunner):
        def run(self, feed, session=None):
            if fault == "ignores the mask":
                feed = feed | {"attention_mask": np.ones_like(feed["input_ids"])}
            shift = fault != "ignores the mask" and len(feed["input_ids"]) == 1
            return {"logits": super().run(feed, session)["logits"] + shift}

    reference = dataclasses.replace(stored_model[1], metric=None)
    measurement = measure(
        Faulty(Path(exporter.export("onnx").uri, "model.onnx")), reference.windows, "sequence"
    )
    measurement.batched = reference.logits  # as if no batch of the main pass had shown it
    assert verify(measurement, reference, 1, tolerance).status == "rejected"


def test_a_file_damaged_after_verification_is_refused(exporter):
    folder = Path(exporter.export("onnx").uri)
    content = bytearray((folder / "model.onnx").read_bytes())
    content[len(content) // 2] ^= 1
    (folder / "model.onnx").write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        Predictor(folder)


def test_the_mapped_copy_gives_the_same_logits(exporter, stored_model):
    folder, windows = Path(exporter.export("onnx").uri), stored_model[1].windows
    paths = folder / "mapped.onnx", folder / "model.onnx"
    assert paths[0].stat().st_size < paths[1].stat().st_size - 190_000
    np.testing.assert_equal(*(run_windows(OnnxRunner(path), windows, "sequence") for path in paths))


def test_int8_is_smaller_and_a_rows_prediction_does_not_depend_on_its_batch(exporter):
    full, small = (
        export_result(exporter.export("onnx")),
        export_result(exporter.export("onnx_int8", exporter.export("onnx"))),
    )
    assert (small.status, small.precision) == ("verified", "int8")
    assert small.size_bytes < 0.7 * full.size_bytes
    predictor = Predictor(small.uri)
    alone = [predictor.predict(text)[0]["score"] for text in TEXTS]
    assert [x["score"] for x in predictor.predict(TEXTS)] == pytest.approx(alone, abs=1e-3)


def test_int8_with_damaged_weights_is_rejected_and_withdrawn(exporter, store, monkeypatch):
    model, onnx = exporter.checkpoint.uri, exporter.export("onnx")
    exporter.export("onnx_int8", onnx)
    assert Predictor(model, format="onnx_int8").format == "onnx_int8"

    def shuffled(self, *arguments, original=quantize._Quantizer._quantize_weight):
        steps, scales = original(self, *arguments)
        return steps[::-1], scales

    monkeypatch.setattr(quantize._Quantizer, "_quantize_weight", shuffled)
    exporter.max_drop = 1  # so the logits alone must show it
    assert "on average" in export_result(exporter.export("onnx_int8", onnx)).reason
    assert Predictor(model).format == "onnx"
    with pytest.raises(InputError, match="no onnx_int8 export that passed"):
        Predictor(model, format="onnx_int8")


def test_the_fastest_verified_export_predicts(exporter, tmp_path):
    exports = {
        "onnx": exporter.export("onnx"),
        "onnx_int8": exporter.export("onnx_int8", exporter.export("onnx")),
    }
    for kind, export in exports.items():
        shutil.copytree(export.uri, tmp_path / "exports" / kind)
    path = tmp_path / "exports/onnx_int8/export.json"

    def chosen(**check):
        record = json.loads(path.read_text())
        path.write_text(json.dumps(record | {"check": record["check"] | check}))
        return Predictor(tmp_path).format

    assert chosen(rows_per_second=1e-3) == "onnx"
    assert chosen(rows_per_second=1e9) == "onnx_int8"
    assert chosen(status="compared") == "onnx"
    assert Predictor(tmp_path, format="onnx_int8").format == "onnx_int8"


def test_an_export_without_labels_says_so_and_displaces_no_verified_one(
    exporter, store, stored_model
):
    verified = exporter.export("onnx")
    unlabelled = build_exporter(
        store, (stored_model[0], dataclasses.replace(stored_model[1], metric=None)), 0
    )
    result = export_result(unlabelled.export("onnx"))
    assert (result.status, result.metrics) == ("compared", None)
    assert "only its outputs were compared" in result.reason
    assert find_export(store, stored_model[0].digest, "onnx").uri == verified.uri


def test_the_float16_graph_holds_values_whose_squares_overflow(stored_model, tmp_path):
    folder, windows = Path(stored_model[0].uri), stored_model[1].windows[:12]
    architecture = parse_architecture(read_config(folder))
    weights = read_weights(folder, architecture, "sequence")
    weights["0.down.bias"] = weights["0.down.bias"] + np.float32([3000] + [0] * 31)
    for name, half in (("full", False), ("half", True)):
        onnx_graph.write_onnx(tmp_path / name, architecture, "sequence", weights, half)
    expected = run_windows(OnnxRunner(tmp_path / "full"), windows, "sequence")
    with np.errstate(over="raise", invalid="raise"):
        logits = StrictRunner(tmp_path / "half").run(pad_batch(windows))["logits"]
    np.testing.assert_allclose(logits, expected, atol=0.03)
    assert (tmp_path / "half").stat().st_size < 0.6 * (tmp_path / "full").stat().st_size


def test_the_saved_model_predicts_in_a_process_without_bertsmith(
    exporter, stored_model, monkeypatch
):
    result = export_result(exporter.export("saved_model"))
    assert (result.status, result.agreement, result.triton) == ("verified", 1, None)
    script = """
import json, sys
sys.modules["bertsmith"] = None
import tensorflow as tf, tokenizers
row = tokenizers.Tokenizer.from_file("tokenizer.json").encode(sys.argv[1])
feed = dict(input_ids=row.ids, attention_mask=row.attention_mask, token_type_ids=row.type_ids)
model = tf.saved_model.load(".", tags="serve")
tensors = {name: tf.constant([values], "int64") for name, values in feed.items()}
outputs = model.signatures["serving_default"](**tensors)
print(json.dumps(outputs["logits"].numpy().tolist()))
"""
    done = subprocess.run(
        [sys.executable, "-c", script, TEXTS[0]], cwd=result.uri, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(json.loads(done.stdout)[0], stored_model[1].logits[0], atol=1e-4)

    with pytest.raises(InputError, match="cannot run on the device cuda"):
        Predictor(result.uri, device="cuda")
    monkeypatch.setattr("bertsmith.runtime.hardware.gpus", lambda: ["a card"])
    monkeypatch.setattr("bertsmith.engines.probe.why_no_gpu", lambda _: None)
    for device, expected in [("cpu", "CPU:0"), ("auto", "GPU:0"), ("cuda", "GPU:0")]:
        assert Predictor(result.uri, device=device)._model.runner._model.device == expected


def test_tritons_own_schema_accepts_each_repository(exporter, vendors):
    # By path: its package wants an older protobuf than TensorFlow does.
    path = vendors / "triton/tritonclient/grpc/model_config_pb2.py"
    spec = spec_from_file_location("model_config_pb2", path)
    spec.loader.exec_module(schema := module_from_spec(spec))
    with tensorrt_standin():
        onnx = exporter.export("onnx")
        exports = [onnx, exporter.export("onnx_int8", onnx), exporter.export("tensorrt", onnx)]
    graph = OnnxRunner(Path(onnx.uri, "model.onnx"))
    for export in exports:
        model = Path(export_result(export).triton, export.step)
        config = text_format.Parse((model / "config.pbtxt").read_text(), schema.ModelConfig())
        file = {"onnxruntime_onnx": "model.onnx", "tensorrt_plan": "model.plan"}[config.platform]
        assert (model / "1" / file).read_bytes() == Path(export.uri, file).read_bytes()
        assert (model / "tokenizer.json").exists()
        assert (config.name, config.max_batch_size) == (model.name, 32)
        inputs = {x.name: (x.data_type, list(x.dims)) for x in config.input}
        assert inputs == {name: (schema.TYPE_INT64, [-1]) for name in graph.inputs}
        assert [(x.name, list(x.dims)) for x in config.output] == [("logits", [3])]
        text = text_format.Parse((model / "../text/config.pbtxt").read_text(), schema.ModelConfig())
        assert [x.name for x in [*text.input, *text.output]] == ["text", "text_pair", "prediction"]
    assert list(config.instance_group[0].profile) == ["0", "1", "2"]
