"""What this machine can really do, found out by doing it."""

import json
import logging
import platform
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from tokenizers import normalizers, pre_tokenizers

from bertsmith.engines.config import DeviceType, EngineName
from bertsmith.engines.probe import ENGINE_TITLES, why_no_gpu
from bertsmith.errors import BertsmithError
from bertsmith.examples import TICKETS
from bertsmith.formats import tensorrt
from bertsmith.models.config import parse_architecture
from bertsmith.models.weights import stored_names, write_tensors
from bertsmith.recipe import Recipe
from bertsmith.redaction import redact_text
from bertsmith.runtime import hardware
from bertsmith.steps.download import download, training_sources
from bertsmith.steps.evaluate import evaluate
from bertsmith.steps.export import Exports, export_onnx, export_tensorrt
from bertsmith.steps.fine_tune import fine_tune
from bertsmith.steps.tokenize import tokenize_for_training
from bertsmith.store import Store
from bertsmith.training.distributed.processes import warm_workers
from bertsmith.training.jobs import History
from bertsmith.training.resolve import pool_runtime

ENGINES: tuple[EngineName, ...] = ("tensorflow", "torch")
_PACKAGES = ("bertsmith", "prefect", "tensorflow", "torch", "transformers", "tokenizers", "numpy")
_EXPORT_PACKAGES = ("onnxruntime", "tensorrt-cu12", "tensorrt-cu13", "cuda-bindings")
_WIDTH = 64
_POSITIONS = 128
# `unavailable` is what this installation does not have, and may not need.
Status = Literal["ok", "unavailable", "failed"]

log = logging.getLogger(__name__)


@dataclass
class Check:
    name: str
    status: Status
    detail: str


def run_check(name: str, check: Callable[[], str]) -> Check:
    """One check's failure, of whatever kind, must not hide the others."""
    try:
        return Check(name, "ok", redact_text(check()))
    except Exception as error:
        detail = str(error)
        if not isinstance(error, BertsmithError):
            detail = f"{error!r}. Install bertsmith again, and report this if it persists."
        return Check(name, "failed", redact_text(detail))


def check_machine(
    store: Store,
    recipe: Recipe,
    required: Sequence[EngineName] = (),
    device: DeviceType | None = None,
) -> list[Check]:
    """A pool's job must have the `required` engines, and they must train on its `device`."""
    checks = [run_check("versions", describe_versions), run_check("cpu", _describe_cpu)]
    if recipe.compute.devices != 0:
        checks += _check_accelerators(device)
    exported = None
    with _smoke_test_folder() as folder:
        for engine in ENGINES:
            if not hardware.is_installed(engine):
                checks.append(_missing_engine(engine, engine in required))
                continue
            if not required and recipe.train.engine not in ("auto", engine):
                continue
            on_gaudi = device == "hpu" or (recipe.compute.devices != 0 and hardware.gaudi_cards())
            if engine == "tensorflow" and on_gaudi:
                continue  # it cannot run on a Gaudi card, and is never chosen beside one
            log.info("Training and exporting a tiny model on %s.", ENGINE_TITLES[engine])
            test = _SmokeTest(folder, engine, recipe)
            expected = device if engine in required else None
            checks.append(run_check(f"train on {engine}", partial(test.train, expected)))
            if checks[-1].status == "ok":
                checks.append(run_check(f"export from {engine}", test.export))
                exported = test if checks[-1].status == "ok" else exported
        if (reason := tensorrt.why_unavailable()) or not exported:
            checks.append(Check("tensorrt", "unavailable", reason or "no model was exported"))
        else:
            checks.append(run_check("tensorrt", exported.export_tensorrt))
    return [*checks, check_store(store)]


def check_store(store: Store) -> Check:
    def check() -> str:
        store.check_writable()
        root, name = store.root, f".{uuid.uuid4().hex}.probe"
        try:
            created = root.create(name, b"first"), root.create(name, b"second")
            content = root.read(name)
        finally:
            root.remove(name)
        if created != (True, False) or content != b"first":
            raise BertsmithError(
                f"{root.uri} does not honour create-only writes, so two runs at once could lose a "
                "promotion. Set BERTSMITH_STORE to a POSIX folder or a Cloud Storage bucket."
            )
        return f"{root.uri}: write, create-only write, read and delete"

    return run_check("store", check)


def describe_versions() -> str:
    found = hardware.package_versions(*_PACKAGES, *_EXPORT_PACKAGES)
    packages = ", ".join(f"{name} {number}" for name, number in found.items())
    return f"{packages}; Python {platform.python_version()} on {platform.platform()}"


def _describe_cpu() -> str:
    cores, visible = hardware.cores(), hardware.visible_cores()
    limit = f" (the container's limit, of {visible})" if cores < visible else ""
    return f"{cores} cores{limit}, {'with' if hardware.cpu_has_bfloat16() else 'no'} bfloat16"


def _check_accelerators(expected: DeviceType | None) -> Iterator[Check]:
    cards, gpus = hardware.gaudi_cards(), hardware.gpus()
    if cards:
        usable = hardware.is_installed("habana_frameworks")
        fix = "" if usable else ". habana_frameworks is missing: run in Intel's Gaudi image."
        yield Check("gaudi", "ok" if usable else "failed", ", ".join(cards) + fix)
    elif expected == "hpu":
        detail = (
            "hl-smi is absent or lists no card. Install Intel's driver, and start the container "
            "with `--runtime=habana -e HABANA_VISIBLE_DEVICES=all`."
        )
        yield Check("gaudi", "failed", detail)
    elif not gpus:
        detail = "nvidia-smi is absent or lists no GPU. If there is one, install NVIDIA's driver."
        yield Check("gpu", "failed" if expected == "cuda" else "unavailable", detail)
    if not gpus:
        return
    names = ", ".join(f"{gpu.name} (compute capability {gpu.capability})" for gpu in gpus)
    driver = hardware.driver_version() or "unknown"
    yield Check("gpu", "ok", f"nvidia-smi lists {names}; driver {driver}")
    reasons = {x: why_no_gpu(x, refresh=True) for x in ENGINES if hardware.is_installed(x)}
    for engine, reason in reasons.items():
        # One engine that can use the GPU is enough.
        status: Status = "failed" if all(reasons.values()) else "unavailable" if reason else "ok"
        yield Check(f"{engine} on the gpu", status, reason or "it computed on the GPU")


def _missing_engine(engine: EngineName, required: bool) -> Check:
    fix = "Install bertsmith's `torch` extra" if engine == "torch" else "Install tensorflow"
    if required:
        fix = "Build the pool's images with `bertsmith deploy --pool POOL --build`"
    detail = f"{ENGINE_TITLES[engine]} is not installed. {fix}."
    return Check(f"train on {engine}", "failed" if required else "unavailable", detail)


class _SmokeTest:
    """The real steps on a tiny random BERT, offline. Each method says what it did, or raises."""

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
        steps, devices = (
            model.metadata_as(History)["losses"][-1][0],
            f"{runtime.processes} x {runtime.device}",
        )
        return f"{steps} steps in {runtime.precision} on {devices}"

    def export(self) -> str:
        self._onnx = export_onnx(self.store, self.recipe, *self._export_inputs)
        return _describe_export(self._onnx, "onnx")

    def export_tensorrt(self) -> str:
        exports = export_tensorrt(self.store, self.recipe, *self._export_inputs, self._onnx)
        return _describe_export(exports, "tensorrt")


@contextmanager
def _smoke_test_folder() -> Iterator[Path]:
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
