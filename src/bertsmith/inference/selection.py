"""Which of a model's exports answers: the one named, or the fastest that passed its check."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from bertsmith.errors import InputError, did_you_mean
from bertsmith.export.lookup import checkpoint_behind, find_export, is_export_of
from bertsmith.export.package import MODEL_FILES, Record, folder_named, read_export_record
from bertsmith.formats import tensorrt
from bertsmith.formats.onnx.mapping import MAPPED_FILE
from bertsmith.formats.runner import OnnxRunner, Runner
from bertsmith.models.config import read_config
from bertsmith.models.conventions import read_conventions
from bertsmith.models.inference_config import SETTINGS_FILE, Settings, read_settings
from bertsmith.recipe.schema import Tokenize
from bertsmith.registry import located
from bertsmith.registry.ledger import PREFIX
from bertsmith.runtime import hardware
from bertsmith.store import Artifact, Store
from bertsmith.store.artifact import small_files
from bertsmith.store.folder import Folder
from bertsmith.store.output import check_complete

Device = Literal["auto", "cpu", "cuda"]
GPU_FORMATS = (None, "tensorrt", "saved_model")
# What `Predictor.format` says when a training engine answers.
CHECKPOINT = "checkpoint"

log = logging.getLogger(__name__)


@dataclass
class Export:
    folder: Folder
    record: Record
    device: Device = "auto"
    # Runs in the export's place, with its tokenizer and settings.
    checkpoint: Artifact | None = None

    @property
    def format(self) -> str:
        return CHECKPOINT if self.checkpoint else self.record.format

    def on_gpu(self, checkpoint: Artifact) -> "Export":
        from bertsmith.formats.checkpoint import gpu_runtime

        gpu_runtime(read_config(small_files(checkpoint)))  # refuses a GPU that no engine can use
        return replace(self, device="cuda", checkpoint=checkpoint)


def choose_export(model: str, kind: str | None, device: Device, bulk: bool = False) -> Export:
    """On a GPU with no TensorRT engine, the checkpoint runs on TensorFlow or PyTorch.

    Those take seconds to load, so `auto` goes that far only for `bulk` work.
    """
    _check_request(kind, device)
    if kind or not (device == "cuda" or (bulk and device == "auto" and hardware.gpus())):
        return replace(_choose(model, kind, device), device=device)
    if record := own_record(model):
        _check_request(record.format, device)
        return replace(_choose(model, None, device), device=device)
    if not hardware.gpus():
        raise InputError("The device cuda cannot be used: this machine has no NVIDIA GPU.")
    export = _choose(model, None, "auto")
    if export.format == "tensorrt":
        return export
    if device == "cuda":
        with suppress(InputError):  # asking for the device accepts an engine that was not scored
            return _choose(model, "tensorrt", device)
    try:
        return export.on_gpu(checkpoint_of(model, export))
    except InputError as error:
        if device == "cuda":
            raise
        log.warning("Predicting on the CPU. %s", error)
        return export


def own_record(model: str) -> Record | None:
    """If `model` names an export, and not a checkpoint."""
    folder = folder_named(located(model))
    return read_export_record(folder) if folder else None


def checkpoint_of(model: str, export: Export) -> Artifact:
    from bertsmith.models.download import download_model

    store = Store()
    checkpoint = download_model(store, checkpoint_behind(store, model), f"{model}: download")
    if checkpoint.digest != export.record.checkpoint:
        raise InputError(
            f"The checkpoint of {model} is not the one that its export was made from. Make a new "
            f"one with `bertsmith export {model}`."
        )
    return checkpoint


def _choose(model: str, kind: str | None, device: Device) -> Export:
    if folder := folder_named(located(model)):
        check_complete(folder)
        if record := read_export_record(folder):
            if kind not in (None, record.format):
                raise InputError(
                    f"{model} is an export to {record.format}, not {kind}. Name the checkpoint."
                )
            return _fit(Export(folder, record), device)
        if export := _best(_read(folder / f"exports/{name}" for name in MODEL_FILES), kind, device):
            # A registered version never changes.
            if model.startswith(PREFIX) or is_export_of(folder, export.record):
                return export
            log.warning(
                "The checkpoint in %s has changed since it was exported, so its exports are passed "
                "over. `bertsmith export` makes new ones.",
                folder.uri,
            )
    return _from_store(model, kind, device)


def runner_for(export: Export, folder: Path, settings: Settings) -> Runner:
    record, kind = export.record, export.format
    if export.checkpoint:
        from bertsmith.formats.checkpoint import CheckpointRunner, gpu_runtime

        weights = Store().local(export.checkpoint)
        return CheckpointRunner(weights, settings, gpu_runtime(read_config(weights)))
    if kind == "tensorrt":
        from bertsmith.formats.tensorrt.runner import TensorRtRunner

        return TensorRtRunner(folder / MODEL_FILES[kind])
    if kind == "saved_model":
        from bertsmith.formats.saved_model import SavedModelRunner

        return SavedModelRunner(folder, export.device)
    return OnnxRunner(folder / (MAPPED_FILE if MAPPED_FILE in record.files else MODEL_FILES[kind]))


def _check_request(kind: str | None, device: str) -> None:
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"There is no device {device!r}. Use auto, cpu or cuda.")
    if kind is not None and kind not in MODEL_FILES:
        advice = did_you_mean(kind, MODEL_FILES) or f" Use {', '.join(MODEL_FILES)}."
        raise InputError(f"There is no export format {kind!r}.{advice}")
    if device == "cuda" and kind not in GPU_FORMATS:
        raise InputError(f"{kind} does not run on the device cuda. Leave one of the two out.")


def _from_store(model: str, kind: str | None, device: Device) -> Export:
    from bertsmith.models.download import download_model

    store = Store()
    checkpoint = download_model(store, located(model), f"{model}: download")
    for warning in checkpoint.warnings:
        log.warning("%s", warning)
    found = [find_export(store, checkpoint.digest, name) for name in MODEL_FILES]
    no_engine = "the device is cpu" if device == "cpu" else tensorrt.why_unavailable()
    if not no_engine:
        found.insert(0, find_export(store, checkpoint.digest, "tensorrt", tensorrt.platform()))
    current = (Folder(x.uri) for x in found if x and _reads_text_alike(checkpoint, x, model))
    if export := _best(_read(current), kind, device):
        return export
    if kind == "tensorrt" and no_engine:
        raise InputError(
            f"A TensorRT engine cannot be used: {no_engine}. Leave the format and device out."
        )
    if kind not in (None, "onnx"):
        raise InputError(
            f"{model} has no {kind} export{' for this GPU' * (kind == 'tensorrt')} that passed its "
            f"check. Make one with `bertsmith export {model} --format {kind} --data FILE`."
        )
    from bertsmith.export.first_use import export_on_first_use

    return next(_read([Folder(export_on_first_use(store, checkpoint, model).uri)]))


def _reads_text_alike(checkpoint: Artifact, export: Artifact, model: str) -> bool:
    """An older export of another tool's model may ignore what that one's tokenizer declares."""
    if SETTINGS_FILE in checkpoint.files:
        return True
    from bertsmith.objectives.resolve_config import foreign_settings

    folder, theirs = small_files(checkpoint), read_settings(small_files(export))
    assert theirs
    return theirs == foreign_settings(
        read_config(folder), model, Tokenize(), theirs.objective, read_conventions(folder)
    )


def _read(folders: Iterable[Folder]) -> Iterator[Export]:
    return (Export(folder, record) for folder in folders if (record := read_export_record(folder)))


def _best(exports: Iterable[Export], kind: str | None, device: Device) -> Export | None:
    if kind:
        return next((_fit(each, device) for each in exports if each.record.format == kind), None)
    usable = []
    for export in exports:
        name, check = export.record.format, export.record.check
        # A rounded export that was never scored answers only when it is asked for.
        trusted = check.status == "verified" or name == "onnx"
        if name == "saved_model" or not trusted:
            continue
        if not (problem := _why_unfit(export, device)):
            usable.append(export)
        elif device != "cpu" and not tensorrt.why_unavailable():
            log.warning("The engine in %s is passed over: %s.", export.folder.uri, problem)
    return max(usable, key=_speed, default=None)


def _speed(export: Export) -> tuple[bool, float]:
    check = export.record.check
    # Speeds on different rows say nothing, so a verified export goes before a compared one.
    speed = (check.rows_per_second or 1) if check.status == "verified" else 0
    return export.record.format == "tensorrt", speed


def _why_unfit(export: Export, device: Device) -> str | None:
    if export.record.format != "tensorrt":
        return None
    return "the device is cpu" if device == "cpu" else tensorrt.why_unfit(export.record.platform)


def _fit(export: Export, device: Device) -> Export:
    if problem := _why_unfit(export, device):
        raise InputError(
            f"The engine in {export.folder.uri} cannot be used: {problem}. Export the model again "
            "on this kind of GPU, or use its ONNX export."
        )
    return export
