"""The real steps on a tiny random BERT, in a store of their own and with no network."""

import json
import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from tokenizers import normalizers, pre_tokenizers

from bertsmith.errors import BertsmithError
from bertsmith.examples import TICKETS
from bertsmith.models.config import architecture_of
from bertsmith.models.weights import stored_names, write_tensors
from bertsmith.recipe import Recipe
from bertsmith.steps.download import download, training_sources
from bertsmith.steps.evaluate import evaluate
from bertsmith.steps.export import Exports, export_onnx, export_tensorrt
from bertsmith.steps.fine_tune import fine_tune
from bertsmith.steps.tokenize import tokenize_for_training
from bertsmith.store import Store
from bertsmith.training.distributed.processes import spare_workers
from bertsmith.training.jobs import Device, EngineName
from bertsmith.training.resolve import promised_runtime

_WIDTH = 64
_POSITIONS = 128


class SmokeTest:
    """Each method says what it did, or raises."""

    def __init__(self, folder: Path, engine: EngineName, like: Recipe) -> None:
        self.store = Store(str(folder / "store"))
        self.recipe = Recipe._from_values(
            {
                "model": str(folder / "model"),
                "data": {"train": str(TICKETS)},
                "train": {"engine": engine, "epochs": 1, "compile": False},
                "compute": like.compute.model_dump(include={"devices", "workers", "gaudi_mode"}),
            }
        )

    def train(self, promised: Device | None) -> str:
        store, recipe = self.store, self.recipe
        runtime = promised_runtime(recipe, None, promised)
        downloads = download(store, recipe, training_sources(recipe))
        splits = tokenize_for_training(store, recipe, downloads)
        with spare_workers():
            model = fine_tune(store, recipe, downloads.model, splits).artifact
            self._scored = model, splits, evaluate(store, recipe, model, splits).artifact
        steps, devices = model.facts["losses"][-1][0], f"{runtime.processes} x {runtime.device}"
        return f"{steps} steps in {runtime.precision} on {devices}"

    def export(self) -> str:
        self._onnx = export_onnx(self.store, self.recipe, *self._scored)
        return _verdict(self._onnx, "onnx")

    def export_tensorrt(self) -> str:
        exports = export_tensorrt(self.store, self.recipe, *self._scored, self._onnx)
        return _verdict(exports, "tensorrt")


@contextmanager
def smoke_test() -> Iterator[Callable[[EngineName, Recipe], SmokeTest]]:
    # The steps' own lines name files that are about to be deleted.
    loggers = [logging.getLogger(f"bertsmith.{x}") for x in ("steps", "store", "engines", "export")]
    levels = [logger.level for logger in loggers]
    with tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
        _write_model(Path(scratch, "model"))
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        try:
            yield partial(SmokeTest, Path(scratch))
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


def _verdict(exports: Exports, kind: str) -> str:
    result = exports.results[kind]
    if result.status != "verified":
        raise BertsmithError(
            f"The {kind} export is {result.status}: {result.reason}. Install the versions in "
            "uv.lock, and report this if it persists."
        )
    return f"{kind} in {result.precision}, verified against the checkpoint"


def _write_model(folder: Path) -> None:
    text = normalizers.BertNormalizer().normalize_str(TICKETS.read_text(encoding="utf-8"))
    words = {word for word, _ in pre_tokenizers.BertPreTokenizer().pre_tokenize_str(text)}
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(words)]
    config = {
        "model_type": "bert",
        "vocab_size": len(vocabulary),
        "max_position_embeddings": _POSITIONS,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "hidden_size": _WIDTH,
        "intermediate_size": _WIDTH,
    }
    folder.mkdir()
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n", encoding="utf-8")
    (folder / "config.json").write_text(json.dumps(config))
    architecture, random = architecture_of(config), np.random.default_rng(0)
    rows = {"words.weight": len(vocabulary), "positions.weight": _POSITIONS, "segments.weight": 2}
    weights = {}
    for name, stored in stored_names(architecture, "sequence").items():
        scale = name.endswith("norm.weight")
        shape = [_WIDTH] if scale or name.endswith("bias") else [rows.get(name, _WIDTH), _WIDTH]
        if not name.startswith("head."):
            weights[stored] = random.normal(float(scale), 0.1, shape).astype(np.float32)
    write_tensors(folder / "model.safetensors", weights)
