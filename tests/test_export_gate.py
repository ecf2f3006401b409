import dataclasses
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from bertsmith import BertsmithError, InputError, Predictor
from bertsmith.checkpoint.tokenizer import load_tokenizer
from bertsmith.download.model import download_model
from bertsmith.export import onnx_graph, tensorrt
from bertsmith.export.building import Exporter, find_export, result_of
from bertsmith.export.gate import Reference, judge
from bertsmith.export.running import OnnxRunner
from bertsmith.objectives import OBJECTIVES
from bertsmith.objectives.settling import checkpoint_settings
from bertsmith.store import Store
from small_models import LABELS, auto_class, tickets

STANDIN = Path(__file__).parent / "standins" / "tensorrt_standin"


@pytest.fixture(scope="module")
def checked(small_model, tmp_path_factory):
    """A checkpoint, and rows labelled with what transformers answers for them."""
    folder = small_model("bert", "sequence")
    settings = checkpoint_settings(folder, "model")
    examples = [{"text": text} for text, _ in tickets()[:80]]
    windows = OBJECTIVES["classification"].encode(examples, load_tokenizer(folder), settings)
    model = auto_class("sequence").from_pretrained(folder).eval()
    logits = [
        model(torch.tensor(w.tokens)[None].long()).logits[0].detach().numpy() for w in windows
    ]
    for example, values in zip(examples, logits, strict=True):
        example["label"] = LABELS[values.argmax()]
    checkpoint = download_model(Store(str(tmp_path_factory.mktemp("store"))), str(folder))
    return checkpoint, Reference(examples, windows, logits, settings, "accuracy")


@pytest.fixture
def exporter(store, checked):
    return Exporter(store, checked[0], "test", 0.01, {}, lambda: checked[1])


@pytest.fixture
def standin(monkeypatch):
    monkeypatch.syspath_prepend(STANDIN)
    monkeypatch.setenv("PATH", f"{STANDIN}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    names = ["tensorrt", "cuda", "cuda.bindings", "cuda.bindings.runtime"]
    for name in names:
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield
    for name in names:
        sys.modules.pop(name, None)


def test_a_faithful_export_is_verified_and_found_by_its_checkpoint(exporter, store):
    result = result_of(exporter.onnx())
    assert (result.status, result.rows, result.agreement) == ("verified", 80, 1)
    assert result.metrics == result.checkpoint_metrics
    assert find_export(store, exporter.checkpoint, "onnx").uri == result.uri


@pytest.mark.parametrize(
    ("damage", "reason"),
    [([9, 0, -9], "export.max_drop"), (0.5, "logits differ"), (np.nan, "not numbers")],
)
def test_a_damaged_export_is_rejected_and_not_kept(exporter, store, monkeypatch, damage, reason):
    def write_damaged(path, architecture, head, weights, write=onnx_graph.write_onnx):
        bias = weights["head.bias"] + np.float32(damage)
        write(path, architecture, head, weights | {"head.bias": bias})

    monkeypatch.setattr(onnx_graph, "write_onnx", write_damaged)
    artifact = exporter.onnx()
    assert (result_of(artifact).status, result_of(artifact).uri) == ("rejected", None)
    assert reason in artifact.warnings[0]
    assert not list(Path(artifact.uri).iterdir())
    assert find_export(store, exporter.checkpoint, "onnx") is None


@pytest.mark.parametrize("fault", ["ignores the mask", "wrong for one row alone"])
def test_an_export_that_is_right_at_only_some_shapes_is_rejected(exporter, checked, fault):
    class Faulty(OnnxRunner):
        def run(self, feed):
            if fault == "ignores the mask":
                return super().run(feed | {"attention_mask": np.ones_like(feed["input_ids"])})
            return {"logits": super().run(feed)["logits"] + (len(feed["input_ids"]) == 1)}

    runner = Faulty(Path(exporter.onnx().uri, "model.onnx"))
    reference = dataclasses.replace(checked[1], metric=None)
    assert judge(runner, reference, max_drop=1, tolerance=0.01).status == "rejected"


def test_a_file_damaged_after_its_check_is_refused(exporter):
    folder = Path(exporter.onnx().uri)
    content = bytearray((folder / "model.onnx").read_bytes())
    content[len(content) // 2] ^= 1
    (folder / "model.onnx").write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        Predictor(folder)


def test_tensorrt_builds_from_the_onnx_and_is_tied_to_its_gpu(exporter, standin, monkeypatch):
    assert tensorrt.why_unavailable() is None
    engine = exporter.tensorrt(exporter.onnx())
    assert (result_of(engine).status, result_of(engine).agreement) == ("verified", 1)
    assert not sys.modules["cuda.bindings.runtime"].memory
    assert exporter.tensorrt(exporter.onnx()).cached
    monkeypatch.setenv("STANDIN_GPU", "NVIDIA T4")
    assert not exporter.tensorrt(exporter.onnx()).cached


def test_tensorrts_own_words_reach_the_error(exporter, standin, monkeypatch):
    monkeypatch.setenv("STANDIN_BUILD_ERROR", "no tactic fits")
    with pytest.raises(BertsmithError, match="could not build the engine: no tactic fits"):
        exporter.tensorrt(exporter.onnx())


def test_an_old_or_hidden_gpu_is_a_reason_to_skip(standin, monkeypatch):
    monkeypatch.setenv("STANDIN_CAPABILITY", "7.0")
    assert "Turing" in tensorrt.why_unavailable()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "no NVIDIA GPU" in tensorrt.why_unavailable()


@pytest.mark.skipif(tensorrt.why_unavailable() is not None, reason="needs a GPU and TensorRT")
def test_tensorrt_on_a_real_gpu(exporter):
    assert result_of(exporter.tensorrt(exporter.onnx())).status == "verified"
