"""Answers from a model's verified ONNX export, with no training framework and no Prefect."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from bertsmith.checkpoint.settings import read_settings
from bertsmith.checkpoint.tokenizer import load_tokenizer
from bertsmith.data.examples import Example, without_surrogates
from bertsmith.download.model import download_model
from bertsmith.errors import InputError
from bertsmith.export.building import find_export
from bertsmith.export.first_use import export_on_first_use
from bertsmith.export.package import MODEL_FILES, folder_named, open_export
from bertsmith.export.running import OnnxRunner, run_windows
from bertsmith.objectives import objective_named
from bertsmith.objectives.decoding import decode_all
from bertsmith.store import Store
from bertsmith.store.folder import Folder
from bertsmith.store.output import check_complete

Input = str | Sequence[str] | Mapping[str, Any]

_CHUNK_ROWS = 1024

log = logging.getLogger(__name__)


class Predictor:
    """`model` is a hub id, a checkpoint's or `output` folder, or an export's `uri`."""

    def __init__(self, model: str | os.PathLike[str]) -> None:
        folder = _onnx_folder(os.fspath(model))
        settings = read_settings(folder)
        assert settings is not None
        self._settings = settings
        self._objective = objective_named(settings.objective)
        self._tokenizer = load_tokenizer(folder)
        self._runner = OnnxRunner(folder / MODEL_FILES["onnx"])

    @property
    def objective(self) -> str:
        return self._settings.objective

    def predict(self, inputs: Iterable[Input], question: str | None = None) -> list[dict[str, Any]]:
        """One answer for each input, in order.

        An input is a text, a pair of texts, or a mapping with `text` and `text_pair`. For question
        answering it is a mapping with `question` and `context`, or a passage for `question`.
        """
        items = iter([inputs] if isinstance(inputs, str | Mapping) else inputs)
        predictions: list[dict[str, Any]] = []
        while chunk := list(islice(items, _CHUNK_ROWS)):
            examples = []
            for number, item in enumerate(chunk, start=len(predictions) + 1):
                try:
                    examples.append(self._example(item, question))
                except InputError as error:
                    raise InputError(f"Input {number}: {error}") from None
            windows = self._objective.encode(examples, self._tokenizer, self._settings)
            logits = run_windows(self._runner, windows)
            predictions += decode_all(examples, windows, logits, self._settings)
        return predictions

    def _example(self, item: Input, question: str | None) -> Example:
        asks = self.objective == "qa"
        keys = ("question", "context") if asks else ("text", "text_pair")
        if question is not None and not asks:
            raise InputError("this model classifies text, and takes no question.")
        values: Sequence[Any]
        if isinstance(item, Mapping) and asks:
            values = [question or item.get("question"), item.get("context", item.get("text"))]
        elif isinstance(item, Mapping):
            values = [item.get(key) for key in keys]
        elif isinstance(item, list | tuple) and len(item) == 2:
            values = item
        else:
            values = [question, item] if asks else [item, None]

        pairs = asks or self._settings.pairs
        if pairs is False and values[1] is not None:
            raise InputError("this model was trained on single texts, and takes no `text_pair`.")
        example = dict(zip(keys, values, strict=True))
        for key in keys if pairs or values[1] is not None else keys[:1]:
            if not isinstance(example[key], str) or not example[key].strip():
                raise InputError(
                    f"`{key}` should be a text that is not empty, not {example[key]!r}."
                )
            example[key] = without_surrogates(example[key])
        return example


def _onnx_folder(model: str) -> Path:
    if folder := folder_named(model):
        check_complete(folder)
        if found := open_export(folder) or open_export(folder / "exports/onnx"):
            record, path = found
            if record.format != "onnx":
                raise InputError(
                    f"{model} is a {record.format} export. Predict from the ONNX export or the "
                    "checkpoint."
                )
            return path

    store = Store()
    checkpoint = download_model(store, model, f"{model}: download")
    for warning in checkpoint.warnings:
        log.warning("%s", warning)
    export = find_export(store, checkpoint, "onnx") or export_on_first_use(store, checkpoint, model)
    found = open_export(Folder(export.uri))
    assert found is not None
    return found[1]
