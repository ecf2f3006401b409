"""Answer every row of files of any size, in order, in memory that does not grow with them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bertsmith.data.readers.unlabelled import Reads, input_parts
from bertsmith.data.table import Source, Table
from bertsmith.data.writers import column_types, writer
from bertsmith.errors import BertsmithError, InputError
from bertsmith.inference.predictor import Predictor
from bertsmith.inference.selection import Device
from bertsmith.objectives.base import Prediction, Wishes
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
        answers = self.predictor._answers(inputs, self.recipe.predict.question, self._wishes)
        return self._counted({"error": str(x)} if isinstance(x, InputError) else x for x in answers)

    def _counted(self, answers: Iterable[Prediction]) -> Iterator[Prediction]:
        for answer in answers:
            self.rows += 1
            self.abstained += answer.get("abstained", False)
            if "error" in answer:
                self.errors += 1
                self._first_error = self._first_error or f"input {self.rows:,}, {answer['error']}"
            yield answer

    def inputs(self, sources: Sequence[Source]) -> Iterator[list[Any]]:
        """A part at a time, for other processes to answer."""
        return (inputs for _, inputs in self._parts(sources, quiet=True))

    def of_files(self, sources: Sequence[Source]) -> Iterator[list[Prediction]]:
        for _, inputs in self._parts(sources):
            # A few first, so that a reader of the output does not wait for a whole part.
            for some in [inputs] if self.rows else [inputs[:_FIRST_ROWS], inputs[_FIRST_ROWS:]]:
                yield list(self.answers(some))

    def write(
        self,
        sources: Sequence[Source],
        path: Path,
        kind: str,
        stored: Iterator[list[Prediction]] | None = None,
    ) -> None:
        """The files' own columns, then the answer's, then `error`.

        `stored` has each part's answers, if other processes have given them.
        """
        own, predictor = column_types(sources), self.predictor
        added = predictor._objective.fields(predictor._settings, self._wishes) | {"error": str}
        names = {key: _free_name(key, own) for key in added}
        with writer(path, kind, own | {names[key]: x for key, x in added.items()}) as write:
            for table, inputs in self._parts(sources):
                answers = list(self._counted(next(stored, [])) if stored else self.answers(inputs))
                if len(answers) != len(inputs):
                    raise BertsmithError(
                        "The stored shards do not line up with the input. Set compute.workers to 1 "
                        "on the local pool, or run `bertsmith store clean`."
                    )
                write(
                    [
                        {name: values[place] for name, values in table.columns.items()}
                        | {names[key]: value for key, value in answer.items()}
                        for place, answer in enumerate(answers)
                    ]
                )

    def _parts(
        self, sources: Sequence[Source], quiet: bool = False
    ) -> Iterator[tuple[Table, list[Any]]]:
        first = True
        reads = Reads(self.predictor.objective == "qa", self.predictor._settings.pairs)
        for source in sources:
            for table, inputs in input_parts(source, self.recipe.data, reads, quiet):
                if first:
                    self._refuse_if_all_bad(inputs)
                first = False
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


def device_for(recipe: Recipe) -> Device:
    asked = recipe.predict.device
    return "cpu" if asked == "auto" and recipe.compute.devices == 0 else asked


def _free_name(key: str, taken: dict[str, Any]) -> str:
    return _free_name(f"predicted_{key}", taken) if key in taken else key
