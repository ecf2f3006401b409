"""Find the table in a grid of cells: below any title, with or without a header."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

from bertsmith.data.table import Row, Source
from bertsmith.errors import InputError

_SAMPLE_ROWS = 5000
_TOP_ROWS = 200
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


def grid_source(
    title: str, manner: list[str], grid: Callable[[], Iterator[Row]], advice: str
) -> Source:
    """`grid` gives rows of text cells. `advice` is for a row with too many."""
    filled = ((row.number, list(row.cells)) for row in grid() if "".join(row.cells).strip())
    numbered = _below_title(list(islice(filled, _SAMPLE_ROWS)))
    if not numbered:
        return Source(title, manner, [], grid)
    top, first = numbered[0]
    has_header = _is_header(first, [cells for _, cells in numbered[1:]])
    names = [(cell.strip() if has_header else "") or str(at) for at, cell in enumerate(first)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{title} has two columns named {twice[0]!r}. Rename one.")

    def rows() -> Iterator[Row]:
        for row in grid():
            number, cells, problem = row
            if number < top + has_header and not problem:
                continue
            if problem:
                yield row
            elif not "".join(cells).strip():
                yield Row(number, ())
            elif len(cells) > len(names) and "".join(list(cells)[len(names) :]).strip():
                counts = f"{len(cells)} fields where row {top} has {len(names)}"
                yield Row(number, cells, f"row {number}: {counts}. {advice}")
            else:
                yield row

    return Source(title, manner, names, rows, has_header=has_header)


def _below_title(numbered: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Skip lines of one cell that stand above a wider table."""
    filled = [sum(bool(cell.strip()) for cell in row) for _, row in numbered[:_TOP_ROWS]]
    if not filled or Counter(filled).most_common(1)[0][0] < 2:
        return numbered
    # `,text` over `0,hello` is the header of a table with an unnamed index, not a title.
    start = next(
        place for place, count in enumerate(filled) if count > 1 or not numbered[place][1][0]
    )
    return numbered[start:] if start < 10 else numbered


def _is_header(first: list[str], body: list[list[str]]) -> bool:
    """False when the first row looks like the rows below it."""
    cells = [cell.strip() for cell in first]
    # A header repeated by joining files matches as a whole, which says nothing.
    body = [row for row in body if row != first]
    if not body or cells == [str(place) for place in range(len(cells))]:
        return True
    if {cell.casefold() for cell in cells} & {"text", "label"}:
        return True
    if len(cells) == 1:
        return cells[0].isidentifier() and cells[0].isascii()
    for place, cell in enumerate(cells):
        below = [row[place].strip() for row in body if place < len(row)]
        numeric = _NUMBER.fullmatch(cell) and all(map(_NUMBER.fullmatch, below[:_TOP_ROWS]))
        if cell and (numeric or (cell in below and len(set(below)) * 2 <= len(below))):
            return False
    return True
