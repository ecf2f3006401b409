"""An export in memory, and how another process gets the same one."""

import ctypes
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from tokenizers import Tokenizer

from bertsmith.errors import BertsmithError
from bertsmith.export.lookup import find_export
from bertsmith.export.package import MODEL_FILES, checked_copy, read_export_record
from bertsmith.formats.runner import Runner
from bertsmith.inference.selection import CHECKPOINT, Device, Export, choose_export, runner_for
from bertsmith.models.inference_config import Settings, read_settings
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.store import Store
from bertsmith.store.digests import digest_of_values
from bertsmith.store.folder import Folder
from bertsmith.store.output import steady

_reloading = threading.Lock()


@dataclass(frozen=True)
class ExportRef:
    """All that a pickle holds. The weights stay in their files."""

    model: str
    uri: str
    format: str
    # Digests: of the checkpoint, and of the export's settings.
    checkpoint: str
    settings: str
    device: Device = "auto"


@dataclass
class Loaded:
    reference: ExportRef
    settings: Settings
    tokenizer: Tokenizer
    runner: Runner
    process: int

    def __del__(self) -> None:
        if self.process != os.getpid():  # its threads stayed behind, and freeing it waits for them
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.runner))


def load(export: Export, model: str, runtime: bool = True) -> Loaded:
    """Without the `runtime`, it can only read inputs and describe its predictions."""
    record = export.record
    with checked_copy(export.folder, record) as folder:
        settings, tokenizer = read_settings(folder), load_tokenizer(folder)
        assert settings is not None
        runner = runner_for(export, folder, settings) if runtime else Runner()
    digests = record.checkpoint, digest_of_values(settings.model_dump())
    reference = ExportRef(model, export.folder.uri, export.format, *digests, export.device)
    return Loaded(reference, settings, tokenizer, runner, os.getpid())


def load_again(reference: ExportRef, forked: bool) -> Loaded:
    """After a fork or a pickle. A pool unpickles for each task, so the last model is kept."""
    if forked and MODEL_FILES.get(reference.format) != "model.onnx":
        raise BertsmithError(
            f"The {reference.format} runtime does not survive a fork. Start the processes with "
            'multiprocessing.get_context("spawn"), or use the onnx format.'
        )
    with _reloading:
        return _find(reference, os.getpid())


@lru_cache(maxsize=1)
def _find(reference: ExportRef, process: int) -> Loaded:
    """Where it was; else in the store, as after a promotion; else by name, as on another host."""

    def at(uri: str | None) -> Export | None:
        record = read_export_record(Folder(uri)) if uri else None
        return Export(Folder(uri), record, reference.device) if uri and record else None

    def in_store() -> Export | None:
        found = find_export(Store(), reference.checkpoint, reference.format)
        return at(found.uri if found else None)

    on_engine = reference.format == CHECKPOINT
    device: Device = "cuda" if on_engine else reference.device
    places: tuple[Callable[[], Export | None], ...] = (
        lambda: at(reference.uri),
        in_store,
        lambda: choose_export(reference.model, None if on_engine else reference.format, device),
    )
    with steady(reference.uri):
        for place in places:
            export = place()
            made_of = export and (export.record.checkpoint, export.format)
            if export and made_of == (reference.checkpoint, reference.format):
                loaded = load(export, reference.model)
                if loaded.reference.settings == reference.settings:
                    return loaded
    raise BertsmithError(
        f"{reference.model} is another model now than when this Predictor loaded it, and this "
        "process cannot find the old one. Make a new Predictor."
    )


def _after_fork() -> None:
    global _reloading
    _reloading = threading.Lock()  # another thread may have held it


os.register_at_fork(after_in_child=_after_fork)
