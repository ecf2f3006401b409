"""Predict any number of rows, in order, in memory that does not grow with them."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bertsmith.data.table import Table
from bertsmith.data.writers import ColumnTypes, open_writer, output_format
from bertsmith.errors import BertsmithError, InputError
from bertsmith.formats.base import Device
from bertsmith.inference.drift import Traffic, detect_drift
from bertsmith.inference.held_out import Observation
from bertsmith.inference.model import LoadedModel
from bertsmith.objectives.examples import Prediction
from bertsmith.recipe import Recipe
from bertsmith.results import Answered, Drift

# Some rows of a file, and for each the model's input or an InputError.
Part = tuple[Table, Sequence[object]]

OPTIONS = ("top_k", "min_score", "target_accuracy", "reject_outliers")
_FIRST_ROWS = 8

log = logging.getLogger(__name__)


class BatchScorer:
    def __init__(self, model: LoadedModel, recipe: Recipe) -> None:
        self.model, self.question = model, recipe.predict.question
        self.options = model.options(**recipe.predict.model_dump(include=set(OPTIONS)))
        self.traffic, self._target = Traffic(), recipe.predict.target_accuracy
        # What a reader must know of the model. It is also in a cache key.
        self.input_spec = {"questions": model.objective.takes_question, "pairs": model.config.pairs}
        self.counts = {"rows": 0, "errors": 0, "abstained": 0}
        self._first_error = ""

    @property
    def warnings(self) -> list[str]:
        text = "{errors:,} of {rows:,} rows have an error.".format_map(self.counts)
        return [f"{text} The first: {self._first_error}"] if self._first_error else []

    @property
    def drift(self) -> Drift | None:
        return detect_drift(self.model.held_out, self.traffic) if self.model.held_out else None

    def describe_target(self) -> Answered | None:
        """Log and return what predict.target_accuracy gives on the held-out rows."""
        if not self._target:
            return None
        log.info("%s", self.model.describe_target(self._target))
        return self.model.expected_answers(self._target)

    def predict(self, inputs: Sequence[object]) -> list[Prediction]:
        """Each bad input gets `{"error": ...}`."""
        seen: list[Observation] = []
        results = list(self.model.predict_each(inputs, self.question, self.options, seen.append))
        if self.model.held_out:
            self.traffic += Traffic.of(seen, self.model.held_out)
        return self._count([{"error": str(x)} if isinstance(x, InputError) else x for x in results])

    def stream(self, parts: Iterable[Part]) -> Iterator[list[Prediction]]:
        for _, inputs in self.check_first_part(parts):
            if not self.counts["rows"]:  # so that the output's reader need not wait for a part
                yield self.predict(inputs[:_FIRST_ROWS])
                inputs = inputs[_FIRST_ROWS:]
            yield self.predict(inputs)

    def write(
        self,
        parts: Iterable[Part],
        columns: ColumnTypes,
        path: Path,
        stored: Iterator[list[Prediction]] | None = None,
    ) -> None:
        """The input's `columns`, then the prediction's, then `error`.

        `stored` has each part's predictions, if other processes have made them.
        """
        added = self.model.prediction_fields(self.options) | {"error": str}
        names = {key: _unused_name(key, columns) for key in added}
        types = {**columns, **{names[key]: kind for key, kind in added.items()}}
        with open_writer(path, output_format(path.name), types) as write:
            for table, inputs in self.check_first_part(parts):
                predictions = self._count(next(stored, [])) if stored else self.predict(inputs)
                if len(predictions) != len(inputs):
                    raise BertsmithError(
                        "The stored shards do not line up with the input. Set compute.workers to 1 "
                        "on the local pool, or run `bertsmith store clean`."
                    )
                rows = [
                    {name: values[index] for name, values in table.columns.items()}
                    | {names[key]: value for key, value in prediction.items()}
                    for index, prediction in enumerate(predictions)
                ]
                write(rows)

    def check_first_part(self, parts: Iterable[Part]) -> Iterator[Part]:
        """If none of its rows can be used, the command is wrong, and not the rows."""
        for number, (table, inputs) in enumerate(parts):
            if number == 0 and all(map(self._why_unusable, inputs)):
                first = next(map(self._why_unusable, inputs), None)
                raise InputError(f"No input can be used: {first}")
            yield table, inputs

    def _why_unusable(self, item: object) -> InputError | None:
        try:
            self.model.to_example(item, self.question)
        except InputError as error:
            return error
        return None

    def _count(self, predictions: list[Prediction]) -> list[Prediction]:
        for prediction in predictions:
            self.counts["rows"] += 1
            self.counts["abstained"] += prediction.get("abstained", False)
            if error := prediction.get("error"):
                self.counts["errors"] += 1
                self._first_error = self._first_error or f"input {self.counts['rows']:,}, {error}"
        return predictions


def resolve_device(recipe: Recipe) -> Device:
    device = recipe.predict.device
    # Only ONNX gives the embeddings that outliers are found by.
    needs_cpu = recipe.compute.devices == 0 or recipe.predict.reject_outliers
    return "cpu" if device == "auto" and needs_cpu else device


def options_key(recipe: Recipe) -> dict[str, object]:
    """For a cache key. The newer options are in it only if set, so that older keys stay."""
    values = {name: getattr(recipe.predict, name) for name in (*OPTIONS, "question")}
    newer = ("target_accuracy", "reject_outliers")
    return {f"predict.{name}": x for name, x in values.items() if x or name not in newer}


def _unused_name(key: str, columns: ColumnTypes) -> str:
    return _unused_name(f"predicted_{key}", columns) if key in columns else key
