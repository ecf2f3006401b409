"""A file's rows, before any column has a meaning."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from bertsmith.data.limits import MAX_COLUMNS
from bertsmith.errors import InputError


class RawRow(NamedTuple):
    # As the user sees it: in a spreadsheet, the header is row 1.
    number: int
    # In the order of the reader's names, or keyed by name. Empty for a blank line.
    cells: Sequence[Any] | dict[str, Any]
    # Why it cannot be read, beginning with where it is.
    error: str | None = None
    # The header again, as in concatenated files.
    repeats_header: bool = False


class UnusableRowError(Exception):
    """Why a row is dropped."""


@dataclass
class Table:
    title: str
    # How it was read, to show the user: ["CSV", "no header", "UTF-8"].
    read_as: list[str]
    columns: dict[str, list[Any]]
    # For columns of class ids, the names that the file itself gives them.
    class_names: dict[str, list[str]]
    warnings: list[str]
    # Whether its two columns are known to be tokens and their tags.
    is_token_tagged: bool
    # Each row's number in the file, for messages.
    row_numbers: list[int] = field(default_factory=list)
    # Why a row could not be read, by its index.
    row_errors: dict[int, str] = field(default_factory=dict)


@dataclass
class TableReader:
    """An open file. Its rows are read lazily, and can be read again."""

    title: str
    read_as: list[str]
    # Empty for JSON, whose rows may each have other keys and types.
    names: list[str]
    rows: Callable[[], Iterator[RawRow]]
    class_names: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    is_token_tagged: bool = False
    arrow_schema: Any = None

    def read_all(self) -> Table:
        """Every row that is not blank. One that cannot be read is an error."""

        def valid_rows() -> Iterator[RawRow]:
            for row in self.rows():
                if row.error:
                    raise InputError(f"{self.title}, {row.error}")
                if row.cells and not row.repeats_header:
                    yield row

        return self._to_table(valid_rows())

    def iter_chunks(self, size: int) -> Iterator[Table]:
        """Every row, `size` at a time, with the blank and the malformed ones kept in position."""
        rows = _mark_blank_rows(self.rows())
        while (table := self._to_table(islice(rows, size))).row_numbers:
            yield table

    def _to_table(self, rows: Iterable[RawRow]) -> Table:
        columns: dict[str, list[Any]] = {name: [] for name in self.names}
        read_as, tagged = list(self.read_as), self.is_token_tagged
        table = Table(self.title, read_as, columns, self.class_names, self.warnings, tagged)
        for index, (number, cells, error, _) in enumerate(rows):
            table.row_numbers.append(number)
            if error:
                table.row_errors[index] = error
            if isinstance(cells, dict):
                if not cells.keys() <= columns.keys():
                    check_column_count(len(columns.keys() | cells.keys()), self.title)
                    columns |= {name: [None] * index for name in cells if name not in columns}
                for name, values in columns.items():
                    values.append(cells.get(name))
            else:
                for column, values in enumerate(columns.values()):
                    values.append(cells[column] if column < len(cells) else None)
        return table


def check_column_count(columns: int, title: str) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{title} has more than {MAX_COLUMNS:,} columns, which is the limit. Check that each "
            "row is on a line of its own, with the same keys."
        )


def cell_text(value: Any) -> str:
    """A cell as text. Only a real null is empty: `NA`, `null` and `None` are words."""
    if type(value) is str:
        return value
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None or value != value else str(value)


def _mark_blank_rows(rows: Iterator[RawRow]) -> Iterator[RawRow]:
    """Blank lines between rows become errors. Those at the file's start and end are dropped."""
    last_number, blanks = 0, 0
    for row in rows:
        if not (row.cells or row.error):
            blanks += bool(last_number)
            continue
        for number in range(last_number + 1, last_number + blanks + 1):
            yield RawRow(number, (), f"row {number}: it is empty.")
        last_number, blanks = row.number, 0
        yield row
