"""Find the table in a grid of cells: below any title, with or without a header."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import cast

from bertsmith.data.cells import is_date
from bertsmith.data.column_names import LABEL_NAMES, TEXT_NAMES, TOKEN_NAMES, normalize
from bertsmith.data.table import KNOWN_SHAPES, RawRow, TableReader, check_column_count, unique_names
from bertsmith.recipe import Data

_SAMPLE_ROWS = 5000
_TOP_ROWS = 200
_TITLE_ROWS = 20
_NUMERIC = re.compile(r"[+-]?\d+([.,;|] ?\d+)*%?|\[.*\]")


def open_grid(
    title: str, read_as: list[str], grid: Callable[[], Iterator[RawRow]], hint: str, data: Data
) -> TableReader:
    """`grid` gives rows of text cells. `hint` is for a row with too many."""
    below = (row for row in grid() if row.number > (data.skip_rows or 0))
    filled = ((row.number, list(row.cells)) for row in below if "".join(row.cells).strip())
    numbered = list(islice(filled, _SAMPLE_ROWS))
    if not numbered:
        return TableReader(title, read_as, [], lambda: (row for row in grid() if row.error))
    check_column_count(max(len(cells) for _, cells in numbered), title)
    skipped = 0 if data.skip_rows is not None else _count_title_rows(numbered)
    (top_number, first), body = numbered[skipped], [cells for _, cells in numbered[skipped + 1 :]]
    has_header = _is_header(first, body) if data.header is None else data.header
    if has_header and body and all(len(x) == len(first) + 1 and x[0].isdecimal() for x in body):
        first = ["", *first]  # R names no column of row numbers
    wider = Counter(len(row) for row in body if len(row) > len(first))
    headerless_tsv = not has_header and read_as[0] == "TSV"
    if headerless_tsv and len(wider) == 1 and 20 * wider.total() > len(body):
        first = first + [""] * (min(wider) - len(first))  # fields that only some rows have
    header = [" ".join(cell.split()) if has_header else "" for cell in first]
    names, renamed = unique_names(header)
    notes = [f"from row {top_number}"] * bool(skipped) + ["no header"] * (not has_header)
    if len(names) == 1 and not has_header:  # lines of text, in which a comma is no mistake
        hint = f"So it is no table, and its shape is not known. {KNOWN_SHAPES}"
    start = top_number if skipped or data.skip_rows else 0
    folded_header = _folded(first) if has_header else []
    header_cells = set(filter(None, folded_header))

    def rows() -> Iterator[RawRow]:
        for row in grid():
            number, cells, error = row.number, cast(list[str], row.cells), row.error
            if error and number >= start:
                yield row
            elif number < top_number + has_header:
                continue
            elif "".join(cells).strip() in ("", "```"):
                yield RawRow(number, ())
            elif len(cells) > len(names) and "".join(cells[len(names) :]).strip():
                counts = f"{len(cells)} fields where row {top_number} has {len(names)}"
                yield RawRow(number, cells, f"row {number}: {counts}. {hint}")
            elif has_header and cells == first:
                yield row._replace(repeats_header=True)
            elif len(cells) < 2 or cells[1].strip().casefold() not in header_cells:
                yield row
            elif (folded := _folded(cells)) == folded_header:
                yield row._replace(repeats_header=True)
            elif len(set(folded) - {""}) > 1 and set(folded) - {""} <= header_cells:
                fix = "Pass the parts as files of their own, which are joined by column name."
                yield RawRow(number, cells, f"row {number}: the header again, rearranged. {fix}")
            else:
                yield row

    return TableReader(title, read_as + notes, names, rows, renamed=renamed if has_header else {})


def _folded(cells: Iterable[str]) -> list[str]:
    return [cell.strip().casefold() for cell in cells]


def _count_title_rows(numbered: list[tuple[int, list[str]]]) -> int:
    """How many rows stand above the table."""
    rows = [cells for _, cells in numbered[:_TOP_ROWS]]
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    width = Counter(filled).most_common(1)[0][0]
    for index, row in enumerate(rows[:_TITLE_ROWS]):
        known = set(map(normalize, row))
        if known & TEXT_NAMES and known & LABEL_NAMES:
            return index
    if width < 2:
        return 0
    # A block of notes that ends in an empty row, above a row that does not look like the rest.
    for index in range(1, min(_TITLE_ROWS, len(rows) - 2)):
        gap = numbered[index][0] - numbered[index - 1][0] > 1
        ragged = min(filled[:index]) < width and filled[index] >= width
        if gap and ragged and _is_header(rows[index], rows[index + 1 :]):
            return index
    # `,text` over `0,hello` is the header of a table with an unnamed index, not a title.
    for index, row in enumerate(rows[:_TITLE_ROWS]):
        unnamed = not row[0].strip() and all(x[0].strip() for x in rows[index + 1 : index + 5])
        if unnamed or (filled[index] > 1 and len(row) >= width - 1 and 2 * filled[index] > width):
            return index
    return 0


def _is_header(first: list[str], body: list[list[str]]) -> bool:
    """False when the first row looks like the rows below it."""
    cells = [cell.strip() for cell in first]
    # A header repeated by concatenating files matches as a whole, which says nothing.
    body = [row for row in body if row != first]
    if not body or cells == [str(index) for index in range(len(cells))]:
        return True
    if set(map(normalize, cells)) & {"text", "label"}:
        return True
    if len(cells) == 1:
        return cells[0].isidentifier() and (cells[0].isascii() or normalize(cells[0]) in TEXT_NAMES)
    votes = 0
    for index, cell in enumerate(cells):
        below = [text for row in body if index < len(row) and (text := row[index].strip())]
        head = below[:_TOP_ROWS]
        if not (cell and below):
            continue
        for has_type in (_NUMERIC.fullmatch, is_date):
            if sum(bool(has_type(text)) for text in head) > 0.9 * len(head):
                votes += -1 if has_type(cell) else 1
        if cell not in below and normalize(cell) in TOKEN_NAMES | LABEL_NAMES:
            votes += 1
        elif cell in below and len(set(below)) * 2 <= len(below):
            votes -= 1
        elif min(len(text.split()) for text in head) > 1 and len(cell.split()) == 1:
            votes += 1
        elif len(cell.split()) > 5 and not cell.endswith(("?", ":")) and len(set(below)) > 1:
            votes -= 1  # a sentence, and not a survey's question
    return votes >= 0
