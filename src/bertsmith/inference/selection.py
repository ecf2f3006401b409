"""Which of a model's exports predicts: the one named, or the fastest verified one."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from bertsmith.components import FORMATS
from bertsmith.errors import InputError
from bertsmith.formats import child
from bertsmith.formats.base import BASE_FORMAT, FULL_PRECISION, Device, get_format
from bertsmith.formats.package import Export, ExportRecord, model_folder, read_export
from bertsmith.inference import lookup
from bertsmith.inference.held_out import HELD_OUT_FILE
from bertsmith.models.config import read_config
from bertsmith.models.inference_config import INFERENCE_CONFIG_FILE, read_inference_config
from bertsmith.recipe.schema import Tokenize
from bertsmith.runtime import hardware
from bertsmith.store import Artifact, Store
from bertsmith.store.artifact import fetch_json_files
from bertsmith.store.folder import Folder
from bertsmith.store.output import check_complete

log = logging.getLogger(__name__)


def export_record_of(model: str) -> ExportRecord | None:
    """If `model` names an export, and not a checkpoint."""
    folder = model_folder(lookup.resolve_address(model))
    return export.record if folder and (export := read_export(folder)) else None


def choose_export(model: str, format: str | None, device: Device, bulk: bool = False) -> Export:
    """A training engine takes seconds to load, so `auto` falls back on one only for `bulk` work."""
    _check_request(format, device)
    if format or not (device == "cuda" or (bulk and device == "auto" and hardware.gpus())):
        return replace(_choose(model, format, device), device=device)
    if record := export_record_of(model):
        _check_request(record.format, device)
        return replace(_choose(model, None, device), device=device)
    if not hardware.gpus():
        raise InputError("The device cuda cannot be used: this machine has no NVIDIA GPU.")
    export = _choose(model, None, "auto")
    if export.needs_gpu and (export.verified or device == "cuda"):
        return export
    for name in gpu_only_formats() if device == "cuda" else ():
        with suppress(InputError):
            return _choose(model, name, device)
    try:
        return use_checkpoint(export, download_checkpoint(model, export))
    except InputError as error:
        if device == "cuda":
            raise
        log.warning("Predicting on the CPU. %s", error)
        return export


def use_checkpoint(export: Export, checkpoint: Artifact) -> Export:
    """The checkpoint runs in the export's place, on a training engine that can use the GPU."""
    config = read_config(fetch_json_files(checkpoint))
    runtime = child.call("The GPU's probe", "bertsmith.formats.checkpoint.probe", config)
    return replace(export, device="cuda", checkpoint=checkpoint, runtime=runtime)


def gpu_only_formats() -> list[str]:
    return [name for name, format in FORMATS.items() if format.needs_gpu]


def stored_exports(store: Store, checkpoint: str, formats: Iterable[str]) -> Iterator[Artifact]:
    """Those for this machine. `checkpoint` is a digest."""
    for name in formats:
        if FORMATS[name].needs_gpu and FORMATS[name].why_unavailable():
            continue
        if export := lookup.find_export(store, checkpoint, name, FORMATS[name].platform()):
            yield export


def download_checkpoint(model: str, export: Export) -> Artifact:
    from bertsmith.models.download import download_model

    store = Store()
    address = lookup.resolve_checkpoint(store, model)
    checkpoint = download_model(store, address, f"{model}: download")
    if checkpoint.digest != export.record.checkpoint:
        raise InputError(
            f"The checkpoint of {model} is not the one that its export was made from. Make a new "
            f"one with `bertsmith export {model}`."
        )
    return checkpoint


def _check_request(format: str | None, device: str) -> None:
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"There is no device {device!r}. Use auto, cpu or cuda.")
    if format is not None and "cuda" not in get_format(format).devices and device == "cuda":
        raise InputError(f"{format} does not run on the device cuda. Leave one of the two out.")


def _choose(model: str, format: str | None, device: Device) -> Export:
    address = lookup.resolve_address(model)
    if folder := model_folder(address):
        check_complete(folder)
        if export := read_export(folder):
            if format not in (None, export.format):
                raise InputError(
                    f"{model} is an export to {export.format}, not {format}. Name the checkpoint."
                )
            return _check_usable(export, device)
        if export := _fastest((folder / f"exports/{name}" for name in FORMATS), format, device):
            registered = address != model  # such a version never changes
            if registered or lookup.is_export_of(folder, export.record):
                return _with_held_out(export) if registered else export
            log.warning(
                "The checkpoint in %s has changed since it was exported, so its exports are "
                "ignored. `bertsmith export` makes new ones.",
                folder.uri,
            )
    return _choose_from_store(model, address, format, device)


def _with_held_out(export: Export) -> Export:
    """An older version has no held-out scores, but `bertsmith export` may have stored some."""
    if HELD_OUT_FILE in export.record.files:
        return export
    for stored in stored_exports(Store(), export.record.checkpoint, [export.format]):
        if HELD_OUT_FILE in stored.files:
            return read_export(Folder(stored.uri)) or export
    return export


def _choose_from_store(model: str, address: str, format: str | None, device: Device) -> Export:
    from bertsmith.models.download import download_model

    store = Store()
    checkpoint = download_model(store, address, f"{model}: download")
    for warning in checkpoint.warnings:
        log.warning("%s", warning)
    names = [name for name in FORMATS if device != "cpu" or not FORMATS[name].needs_gpu]
    stored = stored_exports(store, checkpoint.digest, names)
    current = (Folder(each.uri) for each in stored if _has_current_config(checkpoint, each, model))
    if export := _fastest(current, format, device):
        return export
    if format is None or format == BASE_FORMAT:
        if not any(map(hardware.is_installed, ("tensorflow", "torch"))):
            raise InputError(
                f"{model} has no ONNX export, and making one needs a training framework. Run "
                f"`bertsmith export {model} --output FOLDER` in a full installation."
            )
        request = [store.root.uri, checkpoint.model_dump(mode="json"), model]
        uri = child.call("The ONNX export", "bertsmith.export.first_use", request)
        export = read_export(Folder(uri))
        assert export
        return export
    title, needs_gpu = FORMATS[format].title, FORMATS[format].needs_gpu
    if needs_gpu:
        why = "the device is cpu" if device == "cpu" else FORMATS[format].why_unavailable()
        if why:
            raise InputError(f"A {title} cannot be used: {why}. Leave the format and device out.")
    raise InputError(
        f"{model} has no {format} export{' for this GPU' * needs_gpu} that passed verification. "
        f"Make one with `bertsmith export {model} --format {format} --data FILE`."
    )


def _has_current_config(checkpoint: Artifact, export: Artifact, model: str) -> bool:
    """An older export of another tool's model may ignore what that one's tokenizer declares."""
    if INFERENCE_CONFIG_FILE in checkpoint.files:
        return True
    from bertsmith.models.tokenizer import read_tokenizer_defaults
    from bertsmith.objectives.resolve_config import config_for_external_model

    folder, exported = fetch_json_files(checkpoint), read_inference_config(fetch_json_files(export))
    assert exported
    return exported == config_for_external_model(
        read_config(folder), model, Tokenize(), exported.objective, read_tokenizer_defaults(folder)
    )


def _fastest(folders: Iterable[Folder], name: str | None, device: Device) -> Export | None:
    exports = filter(None, map(read_export, folders))
    if name:
        return next((_check_usable(each, device) for each in exports if each.format == name), None)
    usable = []
    for export in exports:
        format = get_format(export.format)
        # An export in reduced precision that was never scored is used only when it is named.
        if not format.auto_select or not (export.verified or format.tolerance == FULL_PRECISION):
            continue
        if not (problem := export.why_unusable(device)):
            usable.append(export)
        elif device != "cpu" and not format.why_unavailable():
            log.warning("The %s in %s is ignored: %s.", format.title, export.folder.uri, problem)
    return max(usable, key=_speed, default=None)


def _speed(export: Export) -> tuple[bool, float]:
    # Speeds on different rows say nothing, so a verified export goes before a compared one.
    return export.needs_gpu, (export.record.check.rows_per_second or 1) if export.verified else 0


def _check_usable(export: Export, device: Device) -> Export:
    if problem := export.why_unusable(device):
        raise InputError(
            f"The {FORMATS[export.format].title} in {export.folder.uri} cannot be used: {problem}. "
            "Export the model again on this kind of machine, or use its ONNX export."
        )
    return export
