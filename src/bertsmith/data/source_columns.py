"""The columns that the model does not read, kept for slices and for predictions.jsonl."""

from bisect import bisect_left
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from bertsmith.data.columns import find_column
from bertsmith.data.labels import normalize_label
from bertsmith.data.limits import MAX_SLICE_VALUES
from bertsmith.data.table import Table, cell_text
from bertsmith.errors import InputError
from bertsmith.recipe import Data

EMPTY_SLICE = "(empty)"


@dataclass
class SourceColumns:
    """Of one file."""

    title: str
    row_numbers: list[int] = field(default_factory=list)
    others: dict[str, list[Any]] = field(default_factory=dict)
    slices: dict[str, list[Any]] = field(default_factory=dict)
    # Raised only if these are the scored rows: a test file may be the only one with the column.
    slice_error: str | None = None

    @classmethod
    def of(cls, table: Table, used: Collection[str], data: Data) -> "SourceColumns":
        source = cls(table.title)
        source.others = {name: x for name, x in table.columns.items() if name not in used}
        try:
            for column in data.slices:
                name = find_column(table, column, "data.slices")
                source.slices[column if isinstance(column, str) else name] = _slice(table, name)
        except InputError as error:
            source.slices, source.slice_error = {}, str(error)
        source.row_numbers = table.row_numbers if source.others or source.slices else []
        return source

    def other_cells(self, row: int) -> dict[str, Any]:
        """Without the missing ones."""
        index = bisect_left(self.row_numbers, row)
        cells = ((name, values[index]) for name, values in self.others.items())
        return {name: cell for name, cell in cells if cell is not None and cell == cell}

    def slice_values(self, row: int) -> dict[str, str]:
        index = bisect_left(self.row_numbers, row)
        return {name: values[index] for name, values in self.slices.items()}


def _slice(table: Table, name: str) -> list[str]:
    texts = list(map(cell_text, table.columns[name]))
    declared = dict(enumerate(table.class_names.get(name, ())))
    names = {str(n): x for n, x in declared.items() if str(n) not in declared.values()}
    values = {x: names.get(x) or normalize_label(x) or EMPTY_SLICE for x in set(texts)}
    if len(values) > MAX_SLICE_VALUES:
        raise InputError(
            f"data.slices: {name!r} of {table.title} has {len(values):,} values, and the limit is "
            f"{MAX_SLICE_VALUES:,}. Name a column of categories."
        )
    return [values[text] for text in texts]
