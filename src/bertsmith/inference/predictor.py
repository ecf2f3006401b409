"""Predictions from a model's verified export, with no training framework and no Prefect."""

import logging
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

from bertsmith.components import FORMATS
from bertsmith.errors import BertsmithError, InputError, format_list
from bertsmith.formats.base import Device
from bertsmith.formats.package import CHECKPOINT, Export, read_export
from bertsmith.inference.lookup import find_export, pin_model
from bertsmith.inference.model import LoadedModel, load_model
from bertsmith.inference.selection import choose_export
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives import get_objective
from bertsmith.store import Store
from bertsmith.store.folder import Folder
from bertsmith.store.output import read_lock

Input = str | Sequence[str] | Mapping[str, Any]

# By process id, since a fork copies a lock that another thread holds.
_reload_locks: dict[int, threading.Lock] = {}

log = logging.getLogger(__name__)


class _ModelRef(NamedTuple):
    """What another process needs to load the same model. The weights stay in their files."""

    model: str
    uri: str
    format: str
    device: Device
    checkpoint: str  # its digest
    config: InferenceConfig


class Predictor:
    """`model` is a hub id, a checkpoint's or `output` folder, an export's `uri`, or models:/NAME.

    It uses the export in `format`, or else the fastest verified one for `device`. Threads may
    share it, and it may be pickled or forked: the other process loads the same model's files.
    """

    def __init__(
        self, model: str | os.PathLike[str], *, format: str | None = None, device: Device = "auto"
    ) -> None:
        self._request = os.fspath(model), format, device
        self._load()

    def _load(self) -> None:
        name, format, device = self._request
        pinned = pin_model(name)
        loaded = load_model(pinned.address, format, device)
        export = loaded.export
        uri, checkpoint = export.folder.uri, export.record.checkpoint
        self._loaded: LoadedModel | None = loaded
        self._ref = _ModelRef(
            pinned.address, uri, export.format, export.device, checkpoint, loaded.config
        )
        self._version = pinned.version
        self._described_target: float | None = None

    def reload(self) -> bool:
        """Load what the model's name stands for now, such as a new champion. True if that differs.

        Calls that are under way finish on the old model, which also stays if this raises.
        """
        before = self._version, self._ref.checkpoint, self._ref.format
        if self._version is None or pin_model(self._request[0]).version != self._version:
            self._load()
        return before != (self._version, self._ref.checkpoint, self._ref.format)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": None}

    @property
    def objective(self) -> str:
        return self._ref.config.objective

    @property
    def version(self) -> int | None:
        """The registry's version of the loaded model, or None if it was not named by models:/."""
        return self._version

    @property
    def labels(self) -> list[str]:
        """The names of the classes, or of the types of entities. Empty if the model has none."""
        return get_objective(self.objective).class_names(self._ref.config.labels)

    @property
    def format(self) -> str:
        """The export that predicts, or `checkpoint` on a GPU with no TensorRT engine."""
        return self._ref.format

    @property
    def _model(self) -> LoadedModel:
        """Reloads on first use, and not while unpickling, where an error hangs a process pool."""
        pid, format = os.getpid(), self._ref.format
        if self._loaded and self._loaded.pid == pid:
            return self._loaded
        if self._loaded and not (format in FORMATS and FORMATS[format].fork_safe):
            raise BertsmithError(
                f"The {format} runtime does not survive a fork. Start the processes with "
                'multiprocessing.get_context("spawn"), or use the onnx format.'
            )
        with _reload_locks.setdefault(pid, threading.Lock()):
            self._loaded = _reload(self._ref, pid)
        return self._loaded

    def predict(
        self,
        inputs: Iterable[Input],
        question: str | None = None,
        *,
        top_k: int | None = None,
        min_score: float | None = None,
        target_accuracy: float | None = None,
        reject_outliers: float | None = None,
    ) -> list[dict[str, Any]]:
        """One prediction for each input, in order.

        An input is a text, a pair of texts, or a mapping with `text` and `text_pair`. For question
        answering it is a mapping with `question` and `context`, or a passage for `question`.
        A DataFrame, an Arrow table or a Dataset has such a mapping in each row, or a single column.
        `top_k` adds the best few predictions as `top`. Below `min_score`, the model abstains.
        `target_accuracy` chooses that score so that the answered rows are this accurate.
        `reject_outliers` abstains on unusual texts, and on that share of ordinary ones.
        """
        model = self._model
        options = model.options(top_k, min_score, target_accuracy, reject_outliers)
        if target_accuracy and target_accuracy != self._described_target:
            self._described_target = target_accuracy
            log.info("%s", model.describe_target(target_accuracy))
        if callable(getattr(type(inputs), "collect", None)):
            raise InputError("A lazy frame has no rows yet. Call its collect() first.")
        # Iterating over a table gives its columns, or their names.
        if hasattr(inputs, "columns") or isinstance(getattr(inputs, "column_names", None), list):
            inputs = _table_rows(inputs, model.objective.takes_question)
        inputs = inputs.to_pylist() if hasattr(inputs, "to_pylist") else inputs  # an Arrow column
        several = isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes | Mapping)
        predictions = model.predict(inputs if several else [inputs], question, options)
        return cast(list[dict[str, Any]], predictions)


@lru_cache(maxsize=1)  # a process pool unpickles for each task
def _reload(ref: _ModelRef, pid: int) -> LoadedModel:
    with read_lock(ref.uri):
        for export in filter(None, _candidates(ref)):
            if (export.record.checkpoint, export.format) == (ref.checkpoint, ref.format):
                model = LoadedModel(export, name=ref.model)
                if model.config == ref.config:
                    return model
    raise BertsmithError(
        f"{ref.model} is another model now than when this Predictor loaded it, and this "
        "process cannot find the old one. Make a new Predictor."
    )


def _candidates(ref: _ModelRef) -> Iterator[Export | None]:
    """Where it was; else in the store, as after a promotion; else by name, as on another host."""
    yield read_export(Folder(ref.uri), ref.device)
    if stored := find_export(Store(), ref.checkpoint, ref.format):
        yield read_export(Folder(stored.uri), ref.device)
    yield choose_export(ref.model, None if ref.format == CHECKPOINT else ref.format, ref.device)


def _table_rows(table: Any, is_qa: bool) -> list[Any]:
    names = list(table.column_names if hasattr(table, "column_names") else table.columns)
    keys = ("context", "text", "question") if is_qa else ("text", "text_pair")
    columns = [name for name in names if str(name).casefold() in keys]
    columns = [x for x in columns if x in keys or x.casefold() not in names]  # exact names win
    used = [name.casefold() for name in columns]
    has_text = len(names) <= 1 or not {"text", "context"}.isdisjoint(used)
    if not has_text or len(set(used)) < len(used):
        raise InputError(
            f"The table needs one column named `{keys[0]}`, and has {format_list(names)}. Rename "
            "it, or pass that column alone."
        )

    def cells(name: Any) -> list[Any]:
        column = table[name]
        return list(column.to_pylist() if hasattr(column, "to_pylist") else column)

    if len(names) <= 1:
        return [cell for name in names for cell in cells(name)]
    return [dict(zip(used, row, strict=True)) for row in zip(*map(cells, columns), strict=True)]
