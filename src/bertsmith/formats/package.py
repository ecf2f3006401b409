"""An export's folder stands alone: the model, its tokenizer, its inference config, export.json."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from bertsmith.components import FORMATS
from bertsmith.errors import InputError
from bertsmith.formats.base import Device, Platform, get_format
from bertsmith.models.inference_config import INFERENCE_CONFIG_FILE
from bertsmith.results import ExportResult
from bertsmith.store import Artifact
from bertsmith.store.bucket import is_bucket
from bertsmith.store.digests import FileDigest, hash_file
from bertsmith.store.folder import Folder

RECORD_FILE = "export.json"
FORMAT_VERSION = 1
TRITON_FOLDER = "triton"
# What `Predictor.format` says when a training engine predicts.
CHECKPOINT = "checkpoint"


class ExportRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    format: str
    # The checkpoint's digest.
    checkpoint: str
    platform: Platform
    # The result of its verification.
    check: ExportResult
    files: dict[str, FileDigest]


@dataclass
class Export:
    folder: Folder
    record: ExportRecord
    device: Device = "auto"
    # Runs in the export's place, with its tokenizer and inference config, on this runtime (JSON).
    checkpoint: Artifact | None = None
    runtime: object = None

    @property
    def format(self) -> str:
        return CHECKPOINT if self.checkpoint else self.record.format

    @property
    def needs_gpu(self) -> bool:
        return get_format(self.record.format).needs_gpu

    @property
    def verified(self) -> bool:
        """On labelled rows, and not only by its logits."""
        return self.record.check.status == "verified"

    @property
    def inference_files(self) -> dict[str, FileDigest]:
        files = self.record.files.items()
        return {name: file for name, file in files if not name.startswith(f"{TRITON_FOLDER}/")}

    def why_unusable(self, device: Device) -> str | None:
        if self.needs_gpu and device == "cpu":
            return "the device is cpu"
        return FORMATS[self.record.format].why_incompatible(self.record.platform)


def model_folder(model: str) -> Folder | None:
    """The folder that `model` names, by itself or by its model file; None for a hub id."""
    if not (is_bucket(model) or os.path.exists(os.path.expanduser(model))):
        return None
    parent, _, name = model.rpartition("/")
    return Folder((parent or ".") if name in _model_file_names() else model)


def read_export(folder: Folder, device: Device = "auto") -> Export | None:
    if folder.size(RECORD_FILE) is None:
        models = (folder.size(name) is not None for name in _model_file_names())
        if folder.size(INFERENCE_CONFIG_FILE) is not None and any(models):
            raise _damage_error(folder, f"{RECORD_FILE} is missing")
        return None
    try:
        record = ExportRecord.model_validate(folder.read_json(RECORD_FILE, FORMAT_VERSION))
    except ValidationError:
        raise _damage_error(folder, f"{RECORD_FILE} cannot be read") from None
    return Export(folder, record, device)


@contextmanager
def open_export(export: Export) -> Iterator[Path]:
    """A folder on this machine with what prediction needs of an export.

    Its checksums are taken while the caller loads it, and a mismatch replaces the caller's error.
    """
    folder, files, sizes = export.folder, export.inference_files, export.folder.sizes()
    if short := [name for name, file in files.items() if sizes.get(name) != file.size]:
        raise _damage_error(folder, f"{short[0]} is missing or truncated")
    path = folder.local_path(files)
    if folder.remote:  # its mirror has just been checked
        yield path
        return

    def verify_checksums() -> None:
        for name in sorted(files, key=lambda name: -files[name].size):
            if hash_file(path / name) != files[name]:
                raise _damage_error(folder, f"{name} does not match its checksum")

    with ThreadPoolExecutor(1) as pool:
        checksums = pool.submit(verify_checksums)
        if not get_format(export.record.format).safe_loader:
            checksums.result()
        try:
            yield path
        finally:
            checksums.result()


def _model_file_names() -> set[str]:
    return {format.file_name for format in FORMATS.values()}


def _damage_error(folder: Folder, cause: str) -> InputError:
    return InputError(
        f"The export at {folder.uri} is damaged: {cause}. Copy it again, or delete it and export "
        "the model again."
    )
