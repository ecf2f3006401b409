"""Answers from a model's verified export, with no training framework and no Prefect."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, Self

from bertsmith.data.cells import encodable
from bertsmith.data.examples import Example
from bertsmith.errors import InputError, listed
from bertsmith.formats.runner import run_windows
from bertsmith.inference.loading import Loaded, load, load_again
from bertsmith.inference.selection import Device, Export, choose_export
from bertsmith.objectives import objective_named
from bertsmith.objectives.base import Objective, Prediction, Wishes
from bertsmith.objectives.decoding import decode_all
from bertsmith.store.output import steady

Input = str | Sequence[str] | Mapping[str, Any]

_CHUNK_ROWS = 2000
_CHUNK_CHARACTERS = 1_000_000


class Predictor:
    """`model` is a hub id, a checkpoint's or `output` folder, an export's `uri`, or models:/NAME.

    It uses the export in `format`, or else the fastest verified one for `device`. Threads may
    share it, and it may be pickled or forked: the other process loads the same model's files.
    """

    def __init__(
        self, model: str | os.PathLike[str], *, format: str | None = None, device: Device = "auto"
    ) -> None:
        model = os.fspath(model)
        with steady(model):
            self._held: Loaded | None = load(choose_export(model, format, device), model)
        self._reference, self._settings = self._held.reference, self._held.settings

    @classmethod
    def _of(cls, export: Export, model: str, runtime: bool = True) -> Self:
        self = cls.__new__(cls)
        self._held = load(export, model, runtime)
        self._reference, self._settings = self._held.reference, self._held.settings
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held": None}

    @property
    def objective(self) -> str:
        return self._settings.objective

    @property
    def format(self) -> str:
        """The export that answers, or `checkpoint` on a GPU with no TensorRT engine."""
        return self._reference.format

    @property
    def _objective(self) -> Objective:
        return objective_named(self.objective)

    @property
    def _loaded(self) -> Loaded:
        """On first use, and not while unpickling, where an error would hang a process pool."""
        if self._held is None or self._held.process != os.getpid():
            self._held = load_again(self._reference, forked=self._held is not None)
        return self._held

    def predict(
        self,
        inputs: Iterable[Input],
        question: str | None = None,
        *,
        top_k: int | None = None,
        min_score: float | None = None,
    ) -> list[dict[str, Any]]:
        """One answer for each input, in order.

        An input is a text, a pair of texts, or a mapping with `text` and `text_pair`. For question
        answering it is a mapping with `question` and `context`, or a passage for `question`.
        A DataFrame or an Arrow table has such a mapping in each row, or a single column.
        `top_k` adds the best few answers as `top`. Below `min_score`, the model abstains.
        """
        wishes = self._wishes(top_k, min_score)
        if hasattr(inputs, "columns"):  # iterating over a table gives its columns, or their names
            inputs = self._rows_of(inputs)
        several = isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes | Mapping)
        items: Iterable[Any] = inputs if several else [inputs]
        predictions: list[Prediction] = []
        for answer in self._answers(items, question, wishes):
            if isinstance(answer, InputError):
                raise InputError(f"Input {len(predictions) + 1}: {answer}")
            predictions.append(answer)
        return predictions

    def _rows_of(self, table: Any) -> list[Any]:
        names = list(getattr(table, "column_names", table.columns))
        keys = ("context", "text", "question") if self.objective == "qa" else ("text", "text_pair")
        used = [name for name in names if name in keys]
        has_text = len(names) <= 1 or not {"text", "context"}.isdisjoint(used)
        if not has_text or len(set(used)) < len(used):
            raise InputError(
                f"The table needs one column named `{keys[0]}`, and has {listed(names)}. Rename "
                "it, or pass that column alone."
            )

        def cells(name: Any) -> list[Any]:
            column = table[name]
            return list(column.to_pylist() if hasattr(column, "to_pylist") else column)

        if len(names) <= 1:
            return [cell for name in names for cell in cells(name)]
        return [dict(zip(used, row, strict=True)) for row in zip(*map(cells, used), strict=True)]

    def _wishes(self, top_k: int | None, min_score: float | None) -> Wishes:
        if top_k is not None and not (isinstance(top_k, int) and top_k >= 1):
            raise InputError(f"top_k should be a whole number from 1, not {top_k!r}.")
        if min_score is not None and not (
            isinstance(min_score, Real) and 0 <= float(min_score) <= 1
        ):
            raise InputError(f"min_score should be a fraction from 0 to 1, not {min_score!r}.")
        wishes = Wishes(top_k, min_score, self._loaded.tokenizer.decode)
        self._objective.fields(self._settings, wishes)  # refuses those that make no sense for it
        return wishes

    def _answers(
        self, items: Iterable[Any], question: str | None, wishes: Wishes
    ) -> Iterator[Prediction | InputError]:
        """A bad input gets an error in its own place."""
        chunk: list[Example | InputError] = []
        size = 0
        for item in items:
            try:
                chunk.append(example := self._example(item, question))
                size += sum(len(text or "") for text in example.values())
            except InputError as error:
                chunk.append(error.with_traceback(None))
            if len(chunk) == _CHUNK_ROWS or size >= _CHUNK_CHARACTERS:
                yield from self._answered(chunk, wishes)
                chunk, size = [], 0
        yield from self._answered(chunk, wishes)

    def _answered(
        self, chunk: Sequence[Example | InputError], wishes: Wishes
    ) -> list[Prediction | InputError]:
        examples = [each for each in chunk if not isinstance(each, InputError)]
        windows = self._objective.encode(examples, self._loaded.tokenizer, self._settings)
        logits = run_windows(self._loaded.runner, windows, self._objective.head)
        answers = iter(decode_all(examples, windows, logits, self._settings, wishes))
        return [each if isinstance(each, InputError) else next(answers) for each in chunk]

    def _example(self, item: Any, question: str | None) -> Example:
        if isinstance(item, InputError):
            raise item
        asks = self.objective == "qa"
        keys = ("question", "context") if asks else ("text", "text_pair")
        if question is not None and not asks:
            raise InputError(f"this model is for {self.objective}, and takes no question.")
        values: Sequence[Any]
        if isinstance(item, Mapping) and asks:
            values = [question or item.get("question"), item.get("context", item.get("text"))]
        elif isinstance(item, Mapping):
            values = [item.get(key) for key in keys]
        elif isinstance(item, list | tuple) and len(item) == 2:
            values = item
        else:
            values = [question, item] if asks else [item, None]

        if asks and values[0] is None:
            raise InputError("there is no question. Give one with --question, or under `question`.")
        pairs = asks or self._settings.pairs
        if pairs is False and values[1] is not None:
            raise InputError("this model was trained on single texts, and takes no `text_pair`.")
        example = dict(zip(keys, values, strict=True))
        for key in keys if pairs or values[1] is not None else keys[:1]:
            if not isinstance(example[key], str) or not example[key].strip():
                raise InputError(
                    f"`{key}` should be a text that is not empty, not {example[key]!r:.60}."
                )
            example[key] = encodable(example[key])
        return self._objective.check_input(example, self._loaded.tokenizer)
