"""An export's folder stands alone: the model, its tokenizer, its settings and export.json."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, ValidationError

from bertsmith.errors import InputError
from bertsmith.export import triton
from bertsmith.models.inference_config import SETTINGS_FILE, Settings
from bertsmith.results import ExportResult
from bertsmith.store.digests import File, describe, describe_folder
from bertsmith.store.folder import Folder

RECORD_FILE = "export.json"
FORMAT_VERSION = 1
MODEL_FILES = {
    "onnx": "model.onnx",
    "onnx_int8": "model.onnx",
    "tensorrt": "model.plan",
    "saved_model": "saved_model.pb",
}


class Record(BaseModel):
    format_version: int = FORMAT_VERSION
    format: str
    checkpoint: str
    platform: dict[str, str]
    check: ExportResult
    files: dict[str, File]


def add_companions(folder: Path, checkpoint: Path, settings: Settings) -> None:
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(checkpoint / name, folder / name)
    settings.write(folder)


def seal(folder: Path, record: Record) -> None:
    record.files = describe_folder(folder)
    (folder / RECORD_FILE).write_text(record.model_dump_json(indent=1) + "\n", encoding="utf-8")


def folder_named(model: str) -> Folder | None:
    """The folder that `model` names, by itself or by its model file; None for a hub id."""
    if not (model.startswith("gs://") or os.path.exists(os.path.expanduser(model))):
        return None
    parent, _, name = model.rpartition("/")
    return Folder((parent or ".") if name in MODEL_FILES.values() else model)


def read_export_record(folder: Folder) -> Record | None:
    if folder.size(RECORD_FILE) is None:
        models = (folder.size(name) is not None for name in set(MODEL_FILES.values()))
        if folder.size(SETTINGS_FILE) is not None and any(models):
            raise _damaged(folder, f"{RECORD_FILE} is missing")
        return None
    try:
        return Record.model_validate(folder.read_json(RECORD_FILE, FORMAT_VERSION))
    except ValidationError:
        raise _damaged(folder, f"{RECORD_FILE} cannot be read") from None


@contextmanager
def checked_copy(folder: Folder, record: Record) -> Iterator[Path]:
    """A folder on this machine with what prediction needs of an export.

    Its checksums are taken while the caller loads it, and a mismatch outranks the caller's error.
    """
    files = {n: file for n, file in record.files.items() if not n.startswith(f"{triton.FOLDER}/")}
    sizes = folder.sizes()
    if short := [name for name, file in files.items() if sizes.get(name) != file.size]:
        raise _damaged(folder, f"{short[0]} is missing or cut short")
    path = folder.local(files)
    if folder.remote:  # its mirror has just been checked
        yield path
        return

    def check() -> None:
        for name in sorted(files, key=lambda name: -files[name].size):
            if describe(path / name) != files[name]:
                raise _damaged(folder, f"{name} does not match its checksum")

    with ThreadPoolExecutor(1) as pool:
        checking = pool.submit(check)
        if MODEL_FILES[record.format] != "model.onnx":  # the others' loaders trust their files
            checking.result()
        try:
            yield path
        finally:
            checking.result()


def _damaged(folder: Folder, how: str) -> InputError:
    return InputError(
        f"The export at {folder.uri} is damaged: {how}. Copy it again, or delete it and export "
        "the model again."
    )
