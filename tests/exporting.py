"""Checkpoints to export, with transformers' own logits to hold the exports against."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from bertsmith.components import OBJECTIVES
from bertsmith.export.build import Exporter
from bertsmith.export.verify import Reference
from bertsmith.formats.runner import Runner
from bertsmith.models.download import download_model
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives.resolve_config import config_for_checkpoint
from bertsmith.store import Store
from small_models import LABELS, auto_class, tickets

STANDIN = Path(__file__).parent / "standins" / "tensorrt_standin"
TEXTS = [text for text, _ in tickets()[:80]]


def classifier(folder, store_folder):
    """A stored checkpoint, and rows labelled with what transformers predicts for them."""
    import torch

    settings = config_for_checkpoint(folder, "model")
    examples = [{"text": text} for text in TEXTS]
    windows = OBJECTIVES["classification"].encode(examples, load_tokenizer(folder), settings)
    model = auto_class("sequence").from_pretrained(folder).eval()
    logits = [
        model(torch.tensor(w.tokens)[None].long()).logits[0].detach().numpy() for w in windows
    ]
    for example, values in zip(examples, logits, strict=True):
        example["label"] = LABELS[values.argmax()]
    checkpoint = download_model(Store(str(store_folder)), str(folder))
    return checkpoint, Reference(examples, windows, logits, settings, "accuracy")


def build_exporter(store, stored_model, max_drop=0.05):
    return Exporter(store, stored_model[0], "test", max_drop, {}, lambda: stored_model[1])


@contextmanager
def tensorrt_standin():
    names = ["tensorrt", "cuda", "cuda.bindings", "cuda.bindings.runtime"]
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(STANDIN)
        patch.setenv("PATH", f"{STANDIN}{os.pathsep}{os.environ['PATH']}")
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        for name in names:
            patch.delitem(sys.modules, name, raising=False)
        import tensorrt

        yield tensorrt
        for name in names:
            sys.modules.pop(name, None)


class StrictRunner(Runner):
    """Keeps every value in its declared type. ONNX Runtime widens float16, and hides overflow."""

    def __init__(self, path):
        from onnx.reference import ReferenceEvaluator
        from onnx.reference.op_run import OpRun
        from scipy.special import erf

        class MatMul(OpRun):
            def _run(self, a, b):  # as a GPU does it: summed in float32, then rounded
                return ((a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype),)

        class Gelu(OpRun):
            def _run(self, x, approximate=None):
                wide = x.astype(np.float32)
                return ((wide * (1 + erf(wide * 0.5**0.5)) / 2).astype(x.dtype),)

        self.graph = ReferenceEvaluator(str(path), new_ops=[MatMul, Gelu])
        self.inputs = self.graph.input_names

    def run(self, feed):
        values = self.graph.run(None, {name: feed[name] for name in self.inputs})
        return dict(zip(self.graph.output_names, values, strict=True))
