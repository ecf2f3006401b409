"""Load the same model again in another process, after a fork or a pickle."""

import os
import threading
from collections.abc import Iterator
from functools import lru_cache

from bertsmith.components import FORMATS
from bertsmith.errors import BertsmithError
from bertsmith.inference.lookup import find_export
from bertsmith.inference.model import LoadedModel, ModelRef
from bertsmith.inference.selection import CHECKPOINT, Export, choose_export, read_export
from bertsmith.store import Store
from bertsmith.store.folder import Folder
from bertsmith.store.output import read_lock

_lock = threading.Lock()


def reload_model(ref: ModelRef, forked: bool) -> LoadedModel:
    if forked and not (ref.format in FORMATS and FORMATS[ref.format].fork_safe):
        raise BertsmithError(
            f"The {ref.format} runtime does not survive a fork. Start the processes with "
            'multiprocessing.get_context("spawn"), or use the onnx format.'
        )
    with _lock:
        return _load(ref, os.getpid())


@lru_cache(maxsize=1)  # a process pool unpickles for each task
def _load(ref: ModelRef, pid: int) -> LoadedModel:
    with read_lock(ref.uri):
        for export in filter(None, _candidates(ref)):
            if (export.record.checkpoint, export.format) == (ref.checkpoint_digest, ref.format):
                model = LoadedModel(export, ref.model)
                if model.ref.config_digest == ref.config_digest:
                    return model
    raise BertsmithError(
        f"{ref.model} is another model now than when this Predictor loaded it, and this "
        "process cannot find the old one. Make a new Predictor."
    )


def _candidates(ref: ModelRef) -> Iterator[Export | None]:
    """Where it was; else in the store, as after a promotion; else by name, as on another host."""
    yield read_export(Folder(ref.uri), ref.device)
    if stored := find_export(Store(), ref.checkpoint_digest, ref.format):
        yield read_export(Folder(stored.uri), ref.device)
    yield choose_export(ref.model, None if ref.format == CHECKPOINT else ref.format, ref.device)


def _reset_lock() -> None:
    global _lock
    _lock = threading.Lock()  # another thread may have held it


os.register_at_fork(after_in_child=_reset_lock)
