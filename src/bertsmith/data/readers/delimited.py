"""Read CSV and TSV row by row. A broken row does not take the rows after it along."""

import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice

from bertsmith.data.readers import long_csv
from bertsmith.data.readers.dialect import Dialect, dialect_of
from bertsmith.data.readers.grid import grid_source
from bertsmith.data.readers.text import Text
from bertsmith.data.table import Row, Source
from bertsmith.recipe import Data


def open_delimited(text: Text, data: Data) -> Source:
    hint = re.match(r'"?sep=(.)"?(?=[\r\n])', text.head(9))  # Excel's first line
    asked = "\t" if data.separator == "tab" else data.separator
    dialect = dialect_of(text, asked or (hint[1] if hint else None))
    if data.quoted is not None:
        dialect = Dialect(dialect.separator, data.quoted, dialect.spaced)
    separator = dialect.separator
    manner = [{"\t": "TSV", ",": "CSV"}.get(separator) or f"CSV separated by {separator!r}"]
    if not dialect.quoted and '"' in text.head(1_000_000):
        manner.append("quotes as text")
    advice = f"Put double quotes around a text that holds {separator!r}, or set data.separator."
    rows = partial(split_rows, text, dialect, bool(hint))
    return grid_source(text.title, manner, rows, advice, data)


def split_rows(text: Text, dialect: Dialect, hinted: bool = False) -> Iterator[Row]:
    lines = islice(text.lines(), int(hinted), None)
    split = _quoted(lines, dialect) if dialect.quoted else (_plain(x, dialect) for x in lines)
    for number, cells in enumerate(split, start=1):
        if isinstance(cells, str):
            yield Row(number, (), f"row {number}: {cells}")
        elif text.flawed and (flaw := text.flaw_in("".join(cells))):
            yield Row(number, (), f"row {number}: {flaw}")
        else:
            yield Row(number, cells)


def _plain(line: str, dialect: Dialect) -> list[str]:
    return line.rstrip("\r\n").split(dialect.separator)


def _quoted(lines: Iterator[str], dialect: Dialect) -> Iterator[list[str] | str]:
    """Each row's cells, or why it has none."""
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            yield line

    def stands_alone(line: str) -> bool:
        return len(_plain(line, dialect)) == dialect.even_width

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
                if len(taken) > 1 and dialect.separator == "\t" and all(map(stands_alone, taken)):
                    yield from (_plain(line, dialect) for line in taken)  # two stray quotes
                else:
                    yield cells
                taken.clear()
            return
        except long_csv.Error as error:
            if stands_alone(taken[0]) and dialect.separator == "\t":
                yield _plain(taken[0], dialect)
            else:
                yield (
                    f"a double quote is not closed where it should be ({error}). Inside a quoted "
                    'text, write each quote twice: "".'
                )
            again.extendleft(reversed(taken[1:]))
            taken.clear()
