"""Predictions from a model's verified export, with no training framework and no Prefect."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from bertsmith.errors import InputError, format_list
from bertsmith.formats.base import Device
from bertsmith.inference.model import LoadedModel, load_model

Input = str | Sequence[str] | Mapping[str, Any]


class Predictor:
    """`model` is a hub id, a checkpoint's or `output` folder, an export's `uri`, or models:/NAME.

    It uses the export in `format`, or else the fastest verified one for `device`. Threads may
    share it, and it may be pickled or forked: the other process loads the same model's files.
    """

    def __init__(
        self, model: str | os.PathLike[str], *, format: str | None = None, device: Device = "auto"
    ) -> None:
        self._loaded: LoadedModel | None = load_model(os.fspath(model), format, device)
        self._ref = self._loaded.ref

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": None}

    @property
    def objective(self) -> str:
        return self._ref.objective

    @property
    def format(self) -> str:
        """The export that predicts, or `checkpoint` on a GPU with no TensorRT engine."""
        return self._ref.format

    @property
    def _model(self) -> LoadedModel:
        """Reloads on first use, and not while unpickling, where an error hangs a process pool."""
        if self._loaded is None or self._loaded.pid != os.getpid():
            from bertsmith.inference.reload import reload_model

            self._loaded = reload_model(self._ref, forked=self._loaded is not None)
        return self._loaded

    def predict(
        self,
        inputs: Iterable[Input],
        question: str | None = None,
        *,
        top_k: int | None = None,
        min_score: float | None = None,
    ) -> list[dict[str, Any]]:
        """One prediction for each input, in order.

        An input is a text, a pair of texts, or a mapping with `text` and `text_pair`. For question
        answering it is a mapping with `question` and `context`, or a passage for `question`.
        A DataFrame or an Arrow table has such a mapping in each row, or a single column.
        `top_k` adds the best few predictions as `top`. Below `min_score`, the model abstains.
        """
        model = self._model
        options = model.options(top_k, min_score)
        if hasattr(inputs, "columns"):  # iterating over a table gives its columns, or their names
            inputs = _table_rows(inputs, model.objective.takes_question)
        several = isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes | Mapping)
        predictions = model.predict(inputs if several else [inputs], question, options)
        return cast(list[dict[str, Any]], predictions)


def _table_rows(table: Any, is_qa: bool) -> list[Any]:
    names = list(getattr(table, "column_names", table.columns))
    keys = ("context", "text", "question") if is_qa else ("text", "text_pair")
    used = [name for name in names if name in keys]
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
    return [dict(zip(used, row, strict=True)) for row in zip(*map(cells, used), strict=True)]
