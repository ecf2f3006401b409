"""An export's folder stands alone: the model, its tokenizer, its settings and export.json."""

import os
import shutil
from pathlib import Path

from pydantic import BaseModel, ValidationError

from bertsmith.checkpoint.settings import Settings
from bertsmith.errors import InputError
from bertsmith.results import ExportResult
from bertsmith.store.digests import File, describe, describe_folder
from bertsmith.store.folder import Folder

RECORD_FILE = "export.json"
FORMAT_VERSION = 1
MODEL_FILES = {"onnx": "model.onnx", "tensorrt": "model.plan"}


class Record(BaseModel):
    format_version: int = FORMAT_VERSION
    format: str
    checkpoint: str
    platform: dict[str, str]
    check: ExportResult
    files: dict[str, File]


def seal(folder: Path, checkpoint: Path, settings: Settings, record: Record) -> None:
    """Complete an export that has passed its check."""
    shutil.copyfile(checkpoint / "tokenizer.json", folder / "tokenizer.json")
    settings.write(folder)
    record.files = describe_folder(folder)
    (folder / RECORD_FILE).write_text(record.model_dump_json(indent=1) + "\n")


def folder_named(model: str) -> Folder | None:
    """The folder that `model` names, by itself or by its model file; None for a hub id."""
    if not (model.startswith("gs://") or os.path.exists(os.path.expanduser(model))):
        return None
    parent, _, name = model.rpartition("/")
    return Folder((parent or ".") if name in MODEL_FILES.values() else model)


def read_export_record(folder: Folder) -> Record | None:
    if folder.size(RECORD_FILE) is None:
        return None
    try:
        return Record.model_validate(folder.read_json(RECORD_FILE, FORMAT_VERSION))
    except ValidationError:
        raise _damaged(folder, f"{RECORD_FILE} cannot be read") from None


def open_export(folder: Folder) -> tuple[Record, Path] | None:
    """An export's record and a checked local copy of it; None when the folder is no export."""
    record = read_export_record(folder)
    if record is None:
        return None
    if not folder.holds(record.files):
        raise _damaged(folder, "a file is missing or cut short")
    path = folder.local(record.files)
    for name, file in record.files.items():
        if describe(path / name) != file:
            raise _damaged(folder, f"{name} does not match its checksum")
    return record, path


def _damaged(folder: Folder, how: str) -> InputError:
    return InputError(
        f"The export at {folder.uri} is damaged: {how}. Copy it again, or delete it and train."
    )
