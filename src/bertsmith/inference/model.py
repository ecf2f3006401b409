"""An export in memory: it checks inputs, tokenizes them, runs the model and decodes."""

import ctypes
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

from bertsmith.components import FORMATS
from bertsmith.data.cells import replace_surrogates
from bertsmith.errors import InputError
from bertsmith.formats.base import Device
from bertsmith.formats.package import Export, open_export
from bertsmith.formats.runner import Runner, run_windows
from bertsmith.inference.selection import choose_export
from bertsmith.models.inference_config import read_inference_config
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives import get_objective
from bertsmith.objectives.base import PredictOptions
from bertsmith.objectives.decoding import decode_all
from bertsmith.objectives.examples import Example, Prediction
from bertsmith.store import Store
from bertsmith.store.output import read_lock

_CHUNK_ROWS = 2000
_CHUNK_CHARACTERS = 1_000_000


class LoadedModel:
    def __init__(self, export: Export, with_runner: bool = True) -> None:
        """Without the runner, it can only check inputs and describe its predictions."""
        self.export, self.pid, self.runner = export, os.getpid(), Runner()
        with open_export(export) as folder:
            config = read_inference_config(folder)
            assert config is not None
            self.tokenizer = load_tokenizer(folder)
            if with_runner and export.checkpoint:
                from bertsmith.formats.checkpoint import CheckpointRunner

                weights = Store().local_path(export.checkpoint)
                self.runner = CheckpointRunner(weights, config, export.runtime)
            elif with_runner:
                format = FORMATS[export.format]
                self.runner = format.load(folder, export.record.files, export.device)
        self.config, self.objective = config, get_objective(config.objective)

    def __del__(self) -> None:
        if self.pid != os.getpid():  # a fork has none of its threads, and freeing it joins them
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.runner))

    def options(self, top_k: int | None, min_score: float | None) -> PredictOptions:
        if top_k is not None and not (isinstance(top_k, int) and top_k >= 1):
            raise InputError(f"top_k should be a whole number from 1, not {top_k!r}.")
        is_fraction = isinstance(min_score, Real) and 0 <= float(min_score) <= 1
        if min_score is not None and not is_fraction:
            raise InputError(f"min_score should be a fraction from 0 to 1, not {min_score!r}.")
        options = PredictOptions(top_k, min_score, self.tokenizer.decode)
        self.objective.prediction_fields(self.config, options)  # raises if one does not apply
        return options

    def predict(
        self, inputs: Iterable[object], question: str | None, options: PredictOptions
    ) -> list[Prediction]:
        predictions: list[Prediction] = []
        for result in self.predict_each(inputs, question, options):
            if isinstance(result, InputError):
                raise InputError(f"Input {len(predictions) + 1}: {result}")
            predictions.append(result)
        return predictions

    def predict_each(
        self, inputs: Iterable[object], question: str | None, options: PredictOptions
    ) -> Iterator[Prediction | InputError]:
        """A bad input gets an error in its place, and an input may be such an error already."""
        chunk: list[Example | InputError] = []
        size = 0
        for item in inputs:
            try:
                chunk.append(example := self.to_example(item, question))
                size += sum(len(text) for text in example.values() if isinstance(text, str))
            except InputError as error:
                chunk.append(error.with_traceback(None))
            if len(chunk) == _CHUNK_ROWS or size >= _CHUNK_CHARACTERS:
                yield from self._predict_chunk(chunk, options)
                chunk, size = [], 0
        yield from self._predict_chunk(chunk, options)

    def _predict_chunk(
        self, chunk: Sequence[Example | InputError], options: PredictOptions
    ) -> list[Prediction | InputError]:
        examples = [each for each in chunk if not isinstance(each, InputError)]
        windows = self.objective.encode(examples, self.tokenizer, self.config)
        logits = run_windows(self.runner, windows, self.objective.head)
        predictions = iter(decode_all(examples, windows, logits, self.config, options))
        return [each if isinstance(each, InputError) else next(predictions) for each in chunk]

    def to_example(self, item: object, question: str | None) -> Example:
        if isinstance(item, InputError):
            raise item
        is_qa = self.objective.takes_question
        keys = ("question", "context") if is_qa else ("text", "text_pair")
        if question is not None and not is_qa:
            raise InputError(f"this model is for {self.config.objective}, and takes no question.")
        values: Sequence[Any]
        if isinstance(item, Mapping) and is_qa:
            values = [question or item.get("question"), item.get("context", item.get("text"))]
        elif isinstance(item, Mapping):
            values = [item.get(key) for key in keys]
        elif isinstance(item, list | tuple) and len(item) == 2:
            values = item
        else:
            values = [question, item] if is_qa else [item, None]

        if is_qa and values[0] is None:
            raise InputError("there is no question. Give one with --question, or under `question`.")
        pairs = is_qa or self.config.pairs
        if pairs is False and values[1] is not None:
            raise InputError("this model was trained on single texts, and takes no `text_pair`.")
        example: Any = dict(zip(keys, values, strict=True))
        for key in keys if pairs or values[1] is not None else keys[:1]:
            if not isinstance(text := example[key], str) or not text.strip():
                raise InputError(f"`{key}` should be a text that is not empty, not {text!r:.60}.")
            example[key] = replace_surrogates(text)
        return self.objective.check_input(example, self.tokenizer)


def load_model(model: str, format: str | None, device: Device) -> LoadedModel:
    with read_lock(model):
        return LoadedModel(choose_export(model, format, device))
