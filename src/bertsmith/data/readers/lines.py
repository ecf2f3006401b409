"""Read one text a line: plain, or after fastText's labels."""

import re
from collections.abc import Iterator
from itertools import islice

from bertsmith.data.column_names import TEXT_NAMES, normalize
from bertsmith.data.readers.delimited import split_rows
from bertsmith.data.readers.dialect import detect_dialect
from bertsmith.data.readers.text import TextFile
from bertsmith.data.table import RawRow, TableReader
from bertsmith.errors import InputError

FASTTEXT_PREFIX = "__label__"
_FASTTEXT_LABEL = re.compile(rf"{FASTTEXT_PREFIX}(\S+)\s*(?:,\s+)?")


def is_prose(text: TextFile) -> bool:
    """Prose has commas too, but not the same number in every line, and no header."""
    dialect = detect_dialect(text)
    rows = [row for row in islice(split_rows(text, dialect), 200) if row.cells != [""]]
    rows = [row for row in rows if row.cells or row.error]
    if any(
        normalize(cell) in TEXT_NAMES for row in rows[:3] for cell in row.cells if len(cell) < 20
    ):
        return False
    widths = {len(row.cells) for row in rows}
    spaced = sum(cell.startswith(" ") for row in rows for cell in list(row.cells)[1:])
    return len(widths) > 1 or max(widths) < 2 or dialect.spaced or 2 * spaced >= len(rows)


def open_lines(text: TextFile) -> TableReader:
    def rows() -> Iterator[RawRow]:
        for number, line in enumerate(text.lines(), start=1):
            if error := text.decoding_error(line):
                yield RawRow(number, (), f"row {number}: {error}")
            else:
                yield RawRow(number, () if line.isspace() else [line.rstrip("\r\n")])

    return TableReader(text.title, ["one text a line"], ["text"], rows, has_header=False)


def open_fasttext(text: TextFile) -> TableReader:
    if FASTTEXT_PREFIX not in text.head(100_000):
        raise InputError(f"data.format: {text.title} has no {FASTTEXT_PREFIX} label. Leave it out.")

    def rows() -> Iterator[RawRow]:
        for row in open_lines(text).rows():
            line = "".join(row.cells)
            cells = [_FASTTEXT_LABEL.sub("", line), _FASTTEXT_LABEL.findall(line) or None]
            yield row._replace(cells=cells) if row.cells else row

    return TableReader(text.title, ["fastText's format"], ["text", "label"], rows, has_header=False)
