"""Read CSV, TSV, fastText and plain lines. A malformed row does not affect the rows after it."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

from bertsmith.data.column_names import TEXT_NAMES, normalize
from bertsmith.data.readers.dialect import Dialect, detect_dialect, long_csv
from bertsmith.data.readers.grid import open_grid
from bertsmith.data.readers.text import TextFile
from bertsmith.data.table import RawRow, TableReader
from bertsmith.errors import InputError
from bertsmith.recipe import Data

FASTTEXT_PREFIX = "__label__"
_FASTTEXT_LABEL = re.compile(rf"{FASTTEXT_PREFIX}(\S+)\s*(?:,\s+)?")


def open_delimited(text: TextFile, data: Data) -> TableReader:
    sep_line = re.match(r'"?sep=(.)"?(?=[\r\n])', text.head(9))  # Excel's first line
    configured = "\t" if data.separator == "tab" else data.separator
    dialect = detect_dialect(text, configured or (sep_line[1] if sep_line else None), data.quote)
    if data.quoted is not None:
        dialect = Dialect(dialect.separator, data.quoted, dialect.spaced, quote=dialect.quote)
    separator = dialect.separator
    read_as = [{"\t": "TSV", ",": "CSV"}.get(separator) or f"CSV separated by {separator!r}"]
    if not dialect.quoted and '"' in text.head(1_000_000):
        read_as.append("quotes as text")
    read_as += ["quoted with '"] * (dialect.quoted and dialect.quote == "'")
    hint = (
        f"Put quotes around a text that holds {separator!r}, or set data.separator or data.quote."
    )
    rows = partial(_split_rows, text, dialect, bool(sep_line))
    return open_grid(text.title, read_as, rows, hint, data)


def _split_rows(text: TextFile, dialect: Dialect, skip_sep_line: bool = False) -> Iterator[RawRow]:
    lines = islice(text.lines(), int(skip_sep_line), None)
    split = _split_quoted(lines, dialect) if dialect.quoted else map(dialect.split, lines)
    return _number_rows(text, split)


def _number_rows(text: TextFile, rows: Iterable[Sequence[str]]) -> Iterator[RawRow]:
    """Each row is its cells, or a string that says why it has none."""
    for number, cells in enumerate(rows, start=1):
        error = cells if isinstance(cells, str) else text.decoding_error("".join(cells))
        yield RawRow(number, (), f"row {number}: {error}") if error else RawRow(number, cells)


def _split_quoted(lines: Iterator[str], dialect: Dialect) -> Iterator[list[str] | str]:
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
            quotechar=dialect.quote,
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
                    f"a quote is not closed where it should be ({error}). Inside a quoted text, "
                    f"write each quote twice: {2 * dialect.quote}. Or set data.quote."
                )
            pending.extendleft(reversed(row_lines[1:]))
            row_lines.clear()


def is_prose(text: TextFile) -> bool:
    """Prose has commas too, but not the same number in every line, and no header."""
    dialect = detect_dialect(text)
    rows = [row for row in islice(_split_rows(text, dialect), 200) if row.cells != [""]]
    rows = [row for row in rows if row.cells or row.error]
    if any(normalize(x) in TEXT_NAMES for row in rows[:3] for x in row.cells if len(x) < 20):
        return False
    widths = {len(row.cells) for row in rows}
    spaced = sum(cell.startswith(" ") for row in rows for cell in list(row.cells)[1:])
    return len(widths) > 1 or max(widths) < 2 or dialect.spaced or 2 * spaced >= len(rows)


def open_lines(text: TextFile) -> TableReader:
    def rows() -> Iterator[RawRow]:
        cells = (() if line.isspace() else [line.rstrip("\r\n")] for line in text.lines())
        return _number_rows(text, cells)

    return TableReader(text.title, ["one text a line"], ["text"], rows)


def open_fasttext(text: TextFile) -> TableReader:
    if FASTTEXT_PREFIX not in text.head(100_000):
        raise InputError(f"data.format: {text.title} has no {FASTTEXT_PREFIX} label. Leave it out.")

    def rows() -> Iterator[RawRow]:
        for row in open_lines(text).rows():
            line = "".join(row.cells)
            cells = [_FASTTEXT_LABEL.sub("", line), _FASTTEXT_LABEL.findall(line) or None]
            yield row._replace(cells=cells) if row.cells else row

    return TableReader(text.title, ["fastText's format"], ["text", "label"], rows)
