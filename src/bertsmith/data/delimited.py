"""Read CSV and TSV, whether or not the writer quoted its fields.

Some writers wrap awkward fields in quotes; others treat a quote as any other character. Reading
the second kind as the first merges rows without a word, so the file as a whole decides.
"""

import csv
import io
import re
from collections import Counter
from itertools import islice

from bertsmith.data.table import Table
from bertsmith.errors import InputError

Rows = list[list[str]]

_SEPARATORS = "\t,;|"
_SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")

csv.field_size_limit(2**31 - 1)


def read_delimited(text: str, title: str) -> Table:
    if hint := re.match(r"sep=(.)(?=[\r\n])", text):  # Excel's first line
        separator, text = hint[1], text[hint.end() :]
    else:
        separator = _separator(text)
    numbered = [
        (number, row)
        for number, row in enumerate(_rows(text, separator, title), start=1)
        if any(cell.strip() for cell in row)
    ]
    if not numbered:
        return Table(title, {}, [])
    numbered = _below_title(numbered)
    first = numbered[0][1]
    has_header = _is_header(first, [row for _, row in numbered[1:]])
    body = numbered[1:] if has_header else numbered

    for number, row in body:
        if any(cell.strip() for cell in row[len(first) :]):
            raise InputError(
                f"{title}, row {number}: {len(row)} fields where row {numbered[0][0]} has "
                f"{len(first)}. Put double quotes around a text that holds {separator!r}."
            )
    columns: dict[str, list[str]] = {}
    for place, cell in enumerate(first):
        name = (cell.strip() if has_header else "") or str(place)
        values = [row[place] if place < len(row) else "" for _, row in body]
        if name in columns:
            raise InputError(f"{title} has two columns named {name!r}. Rename one.")
        columns[name] = values
    return Table(title, columns, [number for number, _ in body], has_header=has_header)


def _lines(text: str) -> io.StringIO:
    return io.StringIO(text, newline="")  # str.splitlines would also break at U+0085 and U+2028


def _separator(text: str) -> str:
    """The separator that gives the most rows the same number of fields, two or more."""
    head = text[:1_000_000]

    def evenness(separator: str) -> float:
        best = 0.0
        for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
            reader = csv.reader(_lines(head), delimiter=separator, quoting=quoting)
            widths = [len(row) for row in islice(filter(None, reader), _SAMPLE_ROWS)]
            width, count = Counter(widths).most_common(1)[0] if widths else (0, 0)
            if width > 1:
                best = max(best, count / len(widths))
        return best

    return max(_SEPARATORS, key=evenness)


def _rows(text: str, separator: str, title: str) -> Rows:
    plain = [line.rstrip("\r\n").split(separator) for line in _lines(text)]
    if '"' not in text:
        return plain
    widths = [len(row) for row in plain if row != [""]]
    # A title above the header may be narrower than the table.
    one_line_a_row = len(set(_after_narrow_start(widths))) == 1

    spaced = text.count(f'{separator} "') > text.count(f'{separator}"') and not one_line_a_row
    reader = csv.reader(_lines(text), delimiter=separator, strict=True, skipinitialspace=spaced)
    quoted: Rows = []
    try:
        quoted.extend(reader)
    except csv.Error as error:
        if one_line_a_row:
            return plain
        raise InputError(
            f"{title}, row {len(quoted) + 1}: a double quote is not closed where it should be "
            f'({error}). Inside a quoted text, write each quote twice: "".'
        ) from None
    if not one_line_a_row:
        return quoted
    if len(quoted) < len(plain):
        # A text that spans lines, or two stray quotes? Texts rarely hold tabs, so there the latter.
        return plain if separator == "\t" or _rows_of_their_own(plain, quoted) else quoted
    if any(max(len(row), 1) != len(line) for row, line in zip(quoted, plain, strict=True)):
        return quoted  # every row has the same number of separators inside its quotes
    # A writer that quotes never leaves a quote in an unquoted field.
    bare = any('"' in cell and not cell.startswith('"') for row in plain for cell in row)
    return plain if bare else quoted


def _rows_of_their_own(plain: Rows, quoted: Rows) -> bool:
    """Whether the lines that quoting would merge each carry a value, a label, that others do."""
    agreed = set(map(tuple, plain)) & set(map(tuple, quoted))
    disputed = [row for row in plain if tuple(row) not in agreed and len(row) > 1]
    for place in range(len(disputed[0]) if disputed else 0):
        known = {row[place] for row in agreed if place < len(row)}
        if all(row[place] in known for row in disputed):
            return True
    return False


def _after_narrow_start(widths: list[int]) -> list[int]:
    start = next((place for place, width in enumerate(widths[:10]) if width > 1), 0)
    return widths[start:]


def _below_title(numbered: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Skip lines of one cell that stand above a wider table."""
    filled = [sum(bool(cell.strip()) for cell in row) for _, row in numbered[:_SAMPLE_ROWS]]
    if Counter(filled).most_common(1)[0][0] < 2:
        return numbered
    # `,text` over `0,hello` is the header of a table with an unnamed index, not a title.
    start = next(
        place for place, count in enumerate(filled) if count > 1 or not numbered[place][1][0]
    )
    return numbered[start:] if start < 10 else numbered


def _is_header(first: list[str], body: Rows) -> bool:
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
        numeric = _NUMBER.fullmatch(cell) and all(map(_NUMBER.fullmatch, below[:_SAMPLE_ROWS]))
        if cell and (numeric or (cell in below and len(set(below)) * 2 <= len(below))):
            return False
    return True
