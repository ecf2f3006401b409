"""Find the table in a grid of cells: below any title, with or without a header."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

from bertsmith.data.column_names import LABEL_NAMES, TEXT_NAMES, plain
from bertsmith.data.dates import is_date
from bertsmith.data.table import Row, Source, check_width
from bertsmith.errors import InputError
from bertsmith.recipe import Data

Numbered = list[tuple[int, list[str]]]

_SAMPLE_ROWS = 5000
_TOP_ROWS = 200
_TITLE_ROWS = 20
_NUMBERS = re.compile(r"[+-]?\d+([.,;|] ?\d+)*%?|\[.*\]")


def grid_source(
    title: str, manner: list[str], grid: Callable[[], Iterator[Row]], advice: str, data: Data
) -> Source:
    """`grid` gives rows of text cells. `advice` is for a row with too many."""
    below = (row for row in grid() if row.number > (data.skip_rows or 0))
    filled = ((row.number, list(row.cells)) for row in below if "".join(row.cells).strip())
    numbered = list(islice(filled, _SAMPLE_ROWS))
    if not numbered:
        return Source(title, manner, [], lambda: (row for row in grid() if row.problem))
    check_width(max(len(cells) for _, cells in numbered), title)
    skipped = 0 if data.skip_rows is not None else _title_rows(numbered)
    (top, first), body = numbered[skipped], [cells for _, cells in numbered[skipped + 1 :]]
    has_header = _is_header(first, body) if data.header is None else data.header
    if has_header and body and all(len(x) == len(first) + 1 and x[0].isdecimal() for x in body):
        first = ["", *first]  # R names no column of row numbers
    wider = Counter(len(row) for row in body if len(row) > len(first))
    if not has_header and manner[0] == "TSV" and len(wider) == 1 and 20 * wider.total() > len(body):
        first = first + [""] * (min(wider) - len(first))  # fields that only some rows have
    names = [(_name(cell) if has_header else "") or str(at) for at, cell in enumerate(first)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{title} has two columns named {twice[0]!r}. Rename one.")
    manner = [*manner, *[f"from row {top}"] * bool(skipped), *["no header"] * (not has_header)]
    start = top if skipped or data.skip_rows else 0

    def rows() -> Iterator[Row]:
        for row in grid():
            number, cells, problem, _ = row
            if problem and number >= start:
                yield row
            elif number < top + has_header:
                continue
            elif "".join(cells).strip() in ("", "```"):
                yield Row(number, ())
            elif len(cells) > len(names) and "".join(list(cells)[len(names) :]).strip():
                counts = f"{len(cells)} fields where row {top} has {len(names)}"
                yield Row(number, cells, f"row {number}: {counts}. {advice}")
            else:
                yield row._replace(blank=True) if has_header and cells == first else row

    return Source(title, manner, names, rows, has_header=has_header)


def _name(cell: str) -> str:
    return " ".join(cell.split())


def _title_rows(numbered: Numbered) -> int:
    """How many rows stand above the table."""
    rows = [cells for _, cells in numbered[:_TOP_ROWS]]
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = Counter(filled).most_common(1)[0][0]
    for place, row in enumerate(rows[:_TITLE_ROWS]):
        known = set(map(plain, row))
        if known & TEXT_NAMES and known & LABEL_NAMES:
            return place
    if usual < 2:
        return 0
    # A block of notes that ends in an empty row, above a row that does not look like the rest.
    for place in range(1, min(_TITLE_ROWS, len(rows) - 2)):
        gap = numbered[place][0] - numbered[place - 1][0] > 1
        ragged = min(filled[:place]) < usual and filled[place] >= usual
        if gap and ragged and _is_header(rows[place], rows[place + 1 :]):
            return place
    # `,text` over `0,hello` is the header of a table with an unnamed index, not a title.
    for place, row in enumerate(rows[:_TITLE_ROWS]):
        unnamed = not row[0].strip() and all(x[0].strip() for x in rows[place + 1 : place + 5])
        if unnamed or (filled[place] > 1 and len(row) >= usual - 1 and 2 * filled[place] > usual):
            return place
    return 0


def _is_header(first: list[str], body: list[list[str]]) -> bool:
    """False when the first row looks like the rows below it."""
    cells = [cell.strip() for cell in first]
    # A header repeated by joining files matches as a whole, which says nothing.
    body = [row for row in body if row != first]
    if not body or cells == [str(place) for place in range(len(cells))]:
        return True
    if set(map(plain, cells)) & {"text", "label"}:
        return True
    if len(cells) == 1:
        return cells[0].isidentifier() and (cells[0].isascii() or plain(cells[0]) in TEXT_NAMES)
    votes = 0
    for place, cell in enumerate(cells):
        below = [text for row in body if place < len(row) and (text := row[place].strip())]
        some = below[:_TOP_ROWS]
        if not (cell and below):
            continue
        for kind in (_NUMBERS.fullmatch, is_date):
            if sum(bool(kind(text)) for text in some) > 0.9 * len(some):
                votes += -1 if kind(cell) else 1
        if cell in below and len(set(below)) * 2 <= len(below):
            votes -= 1
        elif min(len(text.split()) for text in some) > 1 and len(cell.split()) == 1:
            votes += 1
        elif len(cell.split()) > 5 and not cell.endswith(("?", ":")) and len(set(below)) > 1:
            votes -= 1  # a sentence, and not a survey's question
    return votes >= 0
