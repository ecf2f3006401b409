"""Read CSV and TSV row by row. A malformed row does not affect the rows after it."""

import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice

from bertsmith.data.readers import long_csv
from bertsmith.data.readers.dialect import Dialect, detect_dialect
from bertsmith.data.readers.grid import open_grid
from bertsmith.data.readers.text import TextFile
from bertsmith.data.table import RawRow, TableReader
from bertsmith.recipe import Data


def open_delimited(text: TextFile, data: Data) -> TableReader:
    sep_line = re.match(r'"?sep=(.)"?(?=[\r\n])', text.head(9))  # Excel's first line
    configured = "\t" if data.separator == "tab" else data.separator
    dialect = detect_dialect(text, configured or (sep_line[1] if sep_line else None))
    if data.quoted is not None:
        dialect = Dialect(dialect.separator, data.quoted, dialect.spaced)
    separator = dialect.separator
    read_as = [{"\t": "TSV", ",": "CSV"}.get(separator) or f"CSV separated by {separator!r}"]
    if not dialect.quoted and '"' in text.head(1_000_000):
        read_as.append("quotes as text")
    hint = f"Put double quotes around a text that holds {separator!r}, or set data.separator."
    rows = partial(split_rows, text, dialect, bool(sep_line))
    return open_grid(text.title, read_as, rows, hint, data)


def split_rows(text: TextFile, dialect: Dialect, skip_sep_line: bool = False) -> Iterator[RawRow]:
    lines = islice(text.lines(), int(skip_sep_line), None)
    split = _split_quoted(lines, dialect) if dialect.quoted else map(dialect.split, lines)
    for number, cells in enumerate(split, start=1):
        if isinstance(cells, str):
            yield RawRow(number, (), f"row {number}: {cells}")
        elif error := text.decoding_error("".join(cells)):
            yield RawRow(number, (), f"row {number}: {error}")
        else:
            yield RawRow(number, cells)


def _split_quoted(lines: Iterator[str], dialect: Dialect) -> Iterator[list[str] | str]:
    """Each row's cells, or why it has none."""
    pending: deque[str] = deque()
    row_lines: list[str] = []

    def feed() -> Iterator[str]:
        while line := pending.popleft() if pending else next(lines, ""):
            row_lines.append(line)
            yield line

    def is_tsv_row(line: str) -> bool:
        return dialect.separator == "\t" and len(dialect.split(line)) == dialect.uniform_width

    while True:
        reader = long_csv.reader(
            feed(),
            delimiter=dialect.separator,
            strict=True,
            skipinitialspace=dialect.spaced,
            escapechar="\\" if dialect.escaped else None,
        )
        try:
            for cells in reader:
                if len(row_lines) > 1 and all(map(is_tsv_row, row_lines)):
                    yield from map(dialect.split, row_lines)  # two stray quotes
                else:
                    yield cells
                row_lines.clear()
            return
        except long_csv.Error as error:
            if is_tsv_row(row_lines[0]):
                yield dialect.split(row_lines[0])
            else:
                yield (
                    f"a double quote is not closed where it should be ({error}). Inside a quoted "
                    'text, write each quote twice: "".'
                )
            pending.extendleft(reversed(row_lines[1:]))
            row_lines.clear()
