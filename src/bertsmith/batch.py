"""Answer every row of files of any size, in order, in memory that does not grow with them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bertsmith.data.table import Source, Table
from bertsmith.data.unlabelled import Reads, input_parts
from bertsmith.data.writing import column_types, writer
from bertsmith.errors import InputError
from bertsmith.objectives.interface import Prediction, Wishes
from bertsmith.predictor import Predictor
from bertsmith.recipe import Recipe

_FIRST_ROWS = 8


@dataclass
class Batch:
    predictor: Predictor
    recipe: Recipe
    rows: int = field(default=0, init=False)
    errors: int = field(default=0, init=False)
    abstained: int = field(default=0, init=False)
    _first_error: str = field(default="", init=False)

    def __post_init__(self) -> None:
        asked = self.recipe.predict
        self._wishes: Wishes = self.predictor._wishes(asked.top_k, asked.min_score)

    @property
    def warnings(self) -> list[str]:
        counts = f"{self.errors:,} of {self.rows:,} rows"
        return [f"{counts} have an error. The first: {self._first_error}"] if self.errors else []

    def answers(self, inputs: Sequence[Any]) -> Iterator[Prediction]:
        """An input may be an InputError. Each bad one gets `{"error": ...}`."""
        for answer in self.predictor._answers(inputs, self.recipe.predict.question, self._wishes):
            self.rows += 1
            if isinstance(answer, InputError):
                self.errors += 1
                self._first_error = self._first_error or f"input {self.rows:,}, {answer}"
                yield {"error": str(answer)}
            else:
                self.abstained += answer.get("abstained", False)
                yield answer

    def of_files(self, sources: Sequence[Source]) -> Iterator[list[Prediction]]:
        for _, inputs in self._parts(sources):
            # A few first, so that a reader of the output does not wait for a whole part.
            for some in [inputs] if self.rows else [inputs[:_FIRST_ROWS], inputs[_FIRST_ROWS:]]:
                yield list(self.answers(some))

    def write(self, sources: Sequence[Source], path: Path, kind: str) -> None:
        """The files' own columns, then the answer's, then `error`."""
        own, predictor = column_types(sources), self.predictor
        added = predictor._objective.fields(predictor._settings, self._wishes) | {"error": str}
        names = {key: _free_name(key, own) for key in added}
        with writer(path, kind, own | {names[key]: x for key, x in added.items()}) as write:
            for table, inputs in self._parts(sources):
                write(
                    [
                        {name: values[place] for name, values in table.columns.items()}
                        | {names[key]: value for key, value in answer.items()}
                        for place, answer in enumerate(self.answers(inputs))
                    ]
                )

    def _parts(self, sources: Sequence[Source]) -> Iterator[tuple[Table, list[Any]]]:
        reads = Reads(self.predictor.objective == "qa", self.predictor._settings.pairs)
        for source in sources:
            for table, inputs in input_parts(source, self.recipe.data, reads):
                if not self.rows:
                    self._refuse_if_all_bad(inputs)
                yield table, inputs

    def _refuse_if_all_bad(self, inputs: Sequence[Any]) -> None:
        """Then the command is wrong, and not the rows."""
        first = None
        for item in inputs:
            try:
                self.predictor._example(item, self.recipe.predict.question)
                return
            except InputError as error:
                first = first or error
        raise InputError(f"No input can be used: {first}")


def _free_name(key: str, taken: dict[str, Any]) -> str:
    return _free_name(f"predicted_{key}", taken) if key in taken else key
