"""A file's rows, before any column has a meaning."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from bertsmith.data.limits import COLUMNS
from bertsmith.errors import InputError


class Row(NamedTuple):
    # As its owner sees it: in a spreadsheet, the header is row 1.
    number: int
    # By the source's names, or with names of its own. Empty for a blank line.
    cells: Sequence[Any] | dict[str, Any]
    # Why it cannot be read, beginning with where it is.
    problem: str | None = None
    # The header again, as in joined files: no row to learn from.
    blank: bool = False


class UnusableError(Exception):
    """Why a row is dropped."""


@dataclass
class Table:
    title: str
    columns: dict[str, list[Any]]
    numbers: list[int]
    # For columns of class ids, the names that the file itself gives them.
    class_names: dict[str, list[str]] = field(default_factory=dict)
    has_header: bool = True
    manner: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Whether its two columns are known to be tokens and their tags.
    settled: bool = False
    # The rows that could not be read, by their place.
    problems: dict[int, str] = field(default_factory=dict)


@dataclass
class Source:
    """An open file. Its rows are read as they are asked for, and can be read again."""

    title: str
    # How it is read, for people: ["CSV", "separated by ';'"].
    manner: list[str]
    names: list[str]
    rows: Callable[[], Iterator[Row]]
    class_names: dict[str, list[str]] = field(default_factory=dict)
    has_header: bool = True
    # Arrow's types, where the file has them. JSON's rows may each have other keys and types.
    schema: Any = None
    typed_by_row: bool = False
    settled: bool = False
    warnings: list[str] = field(default_factory=list)

    def whole(self) -> Table:
        """Every row that is not blank. One that cannot be read is an error."""

        def sound() -> Iterator[Row]:
            for row in self.rows():
                if row.problem:
                    raise InputError(f"{self.title}, {row.problem}")
                if row.cells and not row.blank:
                    yield row

        return self._table(sound())

    def parts(self, size: int) -> Iterator[Table]:
        """Every row, with the blank and the broken ones in their places."""
        rows = _with_gaps_named(self.rows())
        while (table := self._table(islice(rows, size))).numbers:
            yield table

    def _table(self, rows: Iterable[Row]) -> Table:
        columns: dict[str, list[Any]] = {name: [] for name in self.names}
        table = Table(self.title, columns, [], self.class_names, self.has_header)
        table.manner, table.warnings, table.settled = list(self.manner), self.warnings, self.settled
        for place, (number, cells, problem, _) in enumerate(rows):
            table.numbers.append(number)
            if problem:
                table.problems[place] = problem
            if isinstance(cells, dict):
                if not cells.keys() <= columns.keys():
                    check_width(len(columns) + len(cells.keys() - columns.keys()), self.title)
                    columns |= {name: [None] * place for name in cells if name not in columns}
                for name, values in columns.items():
                    values.append(cells.get(name))
            else:
                for at, values in enumerate(columns.values()):
                    values.append(cells[at] if at < len(cells) else None)
        return table


def check_width(columns: int, title: str) -> None:
    if columns > COLUMNS:
        raise InputError(
            f"{title} has more than {COLUMNS:,} columns, which is the limit. Check that each row "
            "is on a line of its own, with the same keys."
        )


def cell_text(value: Any) -> str:
    """A cell as text. Only a real null is empty: `NA`, `null` and `None` are words."""
    if type(value) is str:
        return value
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None or value != value else str(value)


def _with_gaps_named(rows: Iterator[Row]) -> Iterator[Row]:
    """Blank lines at a file's ends are no rows."""
    previous = None
    for row in rows:
        if not (row.cells or row.problem):
            previous = previous and (previous[0], previous[1] + 1)
            continue
        if previous:
            for number in range(previous[0] + 1, previous[0] + previous[1] + 1):
                yield Row(number, (), f"row {number}: it is empty.")
        previous = row.number, 0
        yield row
