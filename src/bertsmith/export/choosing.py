"""Which of a model's exports answers: the one named, or the fastest that passed its check."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bertsmith.checkpoint.architecture import read_config
from bertsmith.checkpoint.conventions import read_conventions
from bertsmith.checkpoint.settings import SETTINGS_FILE, read_settings
from bertsmith.errors import InputError, did_you_mean
from bertsmith.export import tensorrt
from bertsmith.export.finding import find_export, is_export_of
from bertsmith.export.mapping import MAPPED_FILE
from bertsmith.export.package import MODEL_FILES, Record, folder_named, read_export_record
from bertsmith.export.running import OnnxRunner, Runner
from bertsmith.recipe.schema import Tokenize
from bertsmith.registry import located
from bertsmith.registry.ledger import PREFIX
from bertsmith.store import Artifact, Store
from bertsmith.store.artifact import small_files
from bertsmith.store.folder import Folder
from bertsmith.store.output import check_complete

Device = Literal["auto", "cpu", "cuda"]

log = logging.getLogger(__name__)


@dataclass
class Export:
    folder: Folder
    record: Record


def choose_export(model: str, kind: str | None, device: Device) -> Export:
    kind = _wanted(kind, device)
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


def runner_for(record: Record, folder: Path) -> Runner:
    kind = record.format
    if kind == "tensorrt":
        from bertsmith.export.tensorrt.runner import TensorRtRunner

        return TensorRtRunner(folder / MODEL_FILES[kind])
    if kind == "saved_model":
        from bertsmith.export.saved_model import SavedModelRunner

        return SavedModelRunner(folder)
    return OnnxRunner(folder / (MAPPED_FILE if MAPPED_FILE in record.files else MODEL_FILES[kind]))


def _wanted(kind: str | None, device: str) -> str | None:
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"There is no device {device!r}. Use auto, cpu or cuda.")
    if kind is not None and kind not in MODEL_FILES:
        advice = did_you_mean(kind, MODEL_FILES) or f" Use {', '.join(MODEL_FILES)}."
        raise InputError(f"There is no export format {kind!r}.{advice}")
    if device == "cuda" and kind not in (None, "tensorrt"):
        raise InputError(f"Only tensorrt runs on the device cuda. Leave out that, or {kind}.")
    return "tensorrt" if device == "cuda" else kind


def _from_store(model: str, kind: str | None, device: Device) -> Export:
    from bertsmith.download.model import download_model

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
    from bertsmith.objectives.settling import foreign_settings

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
