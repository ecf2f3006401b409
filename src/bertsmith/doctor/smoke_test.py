"""The real steps on a tiny random BERT, in a store of their own and with no network."""

import json
import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from tokenizers import normalizers, pre_tokenizers

from bertsmith.engines.config import DeviceType, EngineName
from bertsmith.errors import BertsmithError
from bertsmith.examples import TICKETS
from bertsmith.models.config import parse_architecture
from bertsmith.models.weights import stored_names, write_tensors
from bertsmith.recipe import Recipe
from bertsmith.steps.download import download, training_sources
from bertsmith.steps.evaluate import evaluate
from bertsmith.steps.export import Exports, export_onnx, export_tensorrt
from bertsmith.steps.fine_tune import fine_tune
from bertsmith.steps.tokenize import tokenize_for_training
from bertsmith.store import Store
from bertsmith.training.distributed.processes import warm_workers
from bertsmith.training.resolve import pool_runtime

_WIDTH = 64
_POSITIONS = 128


class SmokeTest:
    """Each method says what it did, or raises."""

    def __init__(self, folder: Path, engine: EngineName, base: Recipe) -> None:
        self.store = Store(str(folder / "store"))
        self.recipe = Recipe._from_dict(
            {
                "model": str(folder / "model"),
                "data": {"train": str(TICKETS)},
                "train": {"engine": engine, "epochs": 1, "compile": False},
                "compute": base.compute.model_dump(include={"devices", "workers", "gaudi_mode"}),
            }
        )

    def train(self, expected_device: DeviceType | None) -> str:
        store, recipe = self.store, self.recipe
        runtime = pool_runtime(recipe, None, expected_device)
        downloads = download(store, recipe, training_sources(recipe))
        splits = tokenize_for_training(store, recipe, downloads)
        with warm_workers():
            model = fine_tune(store, recipe, downloads.model, splits).artifact
            self._export_inputs = model, splits, evaluate(store, recipe, model, splits).artifact
        steps, devices = model.metadata["losses"][-1][0], f"{runtime.processes} x {runtime.device}"
        return f"{steps} steps in {runtime.precision} on {devices}"

    def export(self) -> str:
        self._onnx = export_onnx(self.store, self.recipe, *self._export_inputs)
        return _describe_export(self._onnx, "onnx")

    def export_tensorrt(self) -> str:
        exports = export_tensorrt(self.store, self.recipe, *self._export_inputs, self._onnx)
        return _describe_export(exports, "tensorrt")


@contextmanager
def smoke_test_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch, ExitStack() as stack:
        _write_model(Path(scratch, "model"))
        # The steps' own lines name files that are about to be deleted.
        for package in ("steps", "store", "training", "engines", "export", "formats", "inference"):
            logger = logging.getLogger(f"bertsmith.{package}")
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield Path(scratch)


def _describe_export(exports: Exports, format_name: str) -> str:
    result = exports.results[format_name]
    if result.status != "verified":
        raise BertsmithError(
            f"The {format_name} export is {result.status}: {result.reason}. Install the versions "
            "in uv.lock, and report this if it persists."
        )
    return f"{format_name} in {result.precision}, verified against the checkpoint"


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
    architecture, rng = parse_architecture(config), np.random.default_rng(0)
    rows = {"words.weight": len(vocabulary), "positions.weight": _POSITIONS, "segments.weight": 2}
    weights = {}
    for name, stored in stored_names(architecture, "sequence").items():
        is_gain = name.endswith("norm.weight")
        shape = [_WIDTH] if is_gain or name.endswith("bias") else [rows.get(name, _WIDTH), _WIDTH]
        if not name.startswith("head."):
            weights[stored] = rng.normal(float(is_gain), 0.1, shape).astype(np.float32)
    write_tensors(folder / "model.safetensors", weights)
