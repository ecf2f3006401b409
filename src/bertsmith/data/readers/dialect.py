"""Work out how a delimited file was written: its separator, and whether it quotes its fields.

Some writers wrap awkward fields in quotes; others treat a quote as any other character. Reading
the second kind as the first merges rows without a word, so many rows together decide.
"""

import csv
import io
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from bertsmith.data.limits import FIELD_CHARACTERS
from bertsmith.data.readers import long_csv
from bertsmith.data.readers.text import Text

Rows = list[list[str]]

_SEPARATORS = "\t;|,"
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoted: bool
    # Whether a space follows each separator, before the opening quote.
    spaced: bool = False
    # Whether every line of the sample, split plainly, has this many fields.
    even_width: int | None = None
    # Whether a quote inside quotes is written \", as Spark and MySQL do, and not "".
    escaped: bool = False


def dialect_of(text: Text, separator: str | None = None) -> Dialect:
    sample, whole = _sample(text)
    longest = max(sample[:FIELD_CHARACTERS].split("\n", 20)[:20], key=len).partition("\r")[0]
    if len(longest) >= FIELD_CHARACTERS - _SAMPLE_CHARACTERS:
        next(islice(text.lines(), 20, None), None)  # refuses a line past the limit
    separator = separator or _separator(sample)
    plain = [line.rstrip("\r\n").split(separator) for line in _lines(sample)]
    later = [cell for row in plain[:_SAMPLE_ROWS] for cell in row[1:] if cell]
    if later and all(cell.startswith(" ") for cell in later):
        return Dialect(separator, quoted=True, spaced=True)
    if '"' not in sample:
        return Dialect(separator, quoted=False)
    if '\\"' in sample and not _parses(sample, separator) and _parses(sample, separator, "\\"):
        return Dialect(separator, quoted=True, escaped=True)
    widths = set(_after_narrow_start([row for row in plain if row != [""]]))
    even = widths.pop() if len(widths) == 1 else None
    if not even:
        spaced = sample.count(f'{separator} "') > sample.count(f'{separator}"')
        return Dialect(separator, quoted=True, spaced=spaced)
    quoted: Rows = []
    reader = long_csv.reader(_lines(sample), delimiter=separator, strict=True)
    try:
        quoted.extend(reader)
    except long_csv.Error:
        if whole or separator == "\t" or reader.line_num < len(plain):
            return Dialect(separator, quoted=False)
    return Dialect(separator, _quotes_are_marks(plain, quoted, separator), even_width=even)


def _sample(text: Text) -> tuple[str, bool]:
    """The file's start and, if that has no quote, the first part that has. True if that is all."""
    with text.open() as file:

        def block() -> str:
            return file.read(_SAMPLE_CHARACTERS) + file.readline(FIELD_CHARACTERS)

        sample = part = block()
        while part and '"' not in part:
            if '"' in (part := block()):
                sample += part
        return sample, not file.read(1)


def _parses(sample: str, separator: str, escape: str | None = None) -> bool:
    try:
        rows = long_csv.reader(_lines(sample), delimiter=separator, strict=True, escapechar=escape)
        return len({len(row) for row in rows if row}) == 1
    except long_csv.Error:
        return False


def _lines(text: str) -> io.StringIO:
    return io.StringIO(text, newline="")


def _separator(sample: str) -> str:
    """The separator that gives the most rows the same number of fields, two or more."""
    head = sample[:_SAMPLE_CHARACTERS]

    def evenness(separator: str) -> float:
        best = 0.0
        for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
            reader = long_csv.reader(_lines(head), delimiter=separator, quoting=quoting)
            widths = [len(row) for row in islice(filter(None, reader), _SAMPLE_ROWS)]
            width, count = Counter(widths).most_common(1)[0] if widths else (0, 0)
            if width > 1:
                best = max(best, count / len(widths))
        return best

    # On a tie the comma loses, since it is also in sentences and numbers. With none, it is the one.
    best = max(_SEPARATORS, key=evenness)
    return best if evenness(best) else ","


def _quotes_are_marks(plain: Rows, quoted: Rows, separator: str) -> bool:
    """For a file that both readings turn into a table."""
    if len(quoted) < len(plain):
        # A text that spans lines, or two stray quotes? Texts rarely hold tabs, so there the latter.
        return separator != "\t" and not _rows_of_their_own(plain, quoted)
    if any(max(len(row), 1) != len(line) for row, line in zip(quoted, plain, strict=True)):
        return True  # every row has the same number of separators inside its quotes
    # A writer that quotes never leaves a quote in an unquoted field.
    return not any('"' in cell and not cell.startswith('"') for row in plain for cell in row)


def _rows_of_their_own(plain: Rows, quoted: Rows) -> bool:
    """Whether the lines that quoting would merge each carry a value, a label, that others do."""
    agreed = set(map(tuple, plain)) & set(map(tuple, quoted))
    disputed = [row for row in plain if tuple(row) not in agreed and len(row) > 1]
    for place in range(len(disputed[0]) if disputed else 0):
        known = {row[place] for row in agreed if place < len(row)}
        if all(row[place] in known for row in disputed):
            return True
    return False


def _after_narrow_start(rows: Rows) -> list[int]:
    """The rows' widths. A title above the header may be narrower, but leaves no quote open."""
    table = (at for at, row in enumerate(rows[:10]) if len(row) > 1 or row[0].count('"') % 2)
    return [len(row) for row in rows[next(table, 0) :]]
