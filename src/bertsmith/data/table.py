"""A file's rows, before any column has a meaning."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from bertsmith.data.limits import MAX_COLUMNS, MAX_EMPTY_CELLS, MAX_SPARSITY
from bertsmith.errors import InputError, format_list

KNOWN_SHAPES = (
    "bertsmith reads tables (CSV, TSV, Excel, Parquet, JSON records), SQuAD, CoNLL, fastText, "
    "exports of doccano, Label Studio and Prodigy, and a folder of texts for each class. Load "
    "anything else in Python, and pass a DataFrame as data.train."
)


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
    # Why the file itself rules a row out, by its index.
    excluded: dict[int, str] = field(default_factory=dict)
    # Columns that have no name of their own, or share one, with the name that the file has.
    renamed: dict[str, str] = field(default_factory=dict)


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
    renamed: dict[str, str] = field(default_factory=dict)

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
        table.renamed, records = self.renamed, RecordColumns()
        for index, (number, cells, error, _) in enumerate(rows):
            table.row_numbers.append(number)
            if error:
                table.row_errors[index] = error
            if isinstance(cells, dict):
                check_column_count(len(cells), self.title)
                records.add(index, cells)
            else:
                for column, values in enumerate(columns.values()):
                    values.append(cells[column] if column < len(cells) else None)
        columns |= records.to_columns(len(table.row_numbers), table.warnings)
        return table


class RecordColumns:
    """Gathers records into columns, in memory that is linear even if each has keys of its own."""

    def __init__(self, records: Iterable[Mapping[str, Any]] = ()) -> None:
        self._cells: dict[str, tuple[array[int], list[Any]]] = {}
        for index, record in enumerate(records):
            self.add(index, record)

    def add(self, index: int, record: Mapping[str, Any]) -> None:
        for name, cell in record.items():
            if name not in self._cells:
                self._cells[name] = array("L"), []
            indices, values = self._cells[name]
            indices.append(index)
            values.append(cell)

    def to_columns(self, rows: int, warnings: list[str]) -> dict[str, list[Any]]:
        filled = Counter({name: len(values) for name, (_, values) in self._cells.items()})
        room = max(MAX_EMPTY_CELLS, MAX_SPARSITY * filled.total()) // max(rows, 1)
        kept = dict(filled.most_common(min(room, MAX_COLUMNS)))
        if rare := [name for name in filled if name not in kept]:
            warnings.append(f"keys that hardly any row has are left out: {format_list(rare, 3)}.")
        columns = {}
        for name in (name for name in filled if name in kept):
            indices, values = self._cells[name]
            columns[name] = values if len(values) == rows else [None] * rows
            for index, cell in zip(indices, values, strict=True) if len(values) < rows else ():
                columns[name][index] = cell
        return columns


def unique_names(header: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """A column with no name gets its index, and a repeated name a suffix, as in pandas.

    Returns the names, and `Table.renamed`.
    """
    names: dict[str, None] = {}
    counts, seen, renamed = Counter(header), Counter[str](), {}
    for index, original in enumerate(header):
        name = stem = original or str(index)
        while name in names or (name != original and name in counts):
            seen[stem] += 1
            name = f"{stem}.{seen[stem]}"
        names[name] = None
        if not original or counts[original] > 1:
            renamed[name] = original
    return list(names), renamed


def unknown_shape_error(title: str, seen: str, hint: str = "") -> InputError:
    return InputError(
        f"{title} is not in a known shape: {seen}. {hint}{' ' * bool(hint)}{KNOWN_SHAPES}"
    )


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
