"""Detect how a delimited file was written: its separator, and whether it quotes its fields.

Some writers wrap awkward fields in quotes; others treat a quote as any other character. Reading
the second kind as the first merges rows silently, so many rows together decide.

csv.Sniffer is not enough: it takes `'` for the quote in SST-2, and finds no separator in CLINC150.
"""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec, module_from_spec
from itertools import islice, product
from typing import Any

from bertsmith.data.limits import MAX_FIELD_CHARS
from bertsmith.data.readers.text import TextFile

Rows = list[list[str]]

_lines = partial(io.StringIO, newline="")
_SEPARATORS = "\t;|,"
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 1_000_000

# `csv.field_size_limit` would raise the limit for the whole process. A private instance of the
# `_csv` module has a limit of its own.
_spec: Any = find_spec("_csv")
long_csv: Any = module_from_spec(_spec)
_spec.loader.exec_module(long_csv)
long_csv.field_size_limit(MAX_FIELD_CHARS)


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoted: bool
    # Whether a space follows each separator, before the opening quote.
    spaced: bool = False
    # Whether every line of the sample, split at each separator, has this many fields.
    uniform_width: int | None = None
    # Whether a quote inside quotes is written \", as Spark and MySQL do, and not "".
    escaped: bool = False
    quote: str = '"'

    def split(self, line: str) -> list[str]:
        """At every separator, ignoring quotes."""
        return line.rstrip("\r\n").split(self.separator)


def detect_dialect(
    text: TextFile, separator: str | None = None, quote: str | None = None
) -> Dialect:
    sample, is_whole_file = _sample(text)
    longest = max(sample[:MAX_FIELD_CHARS].split("\n", 20)[:20], key=len).partition("\r")[0]
    if len(longest) >= MAX_FIELD_CHARS - _SAMPLE_CHARACTERS:
        next(islice(text.lines(), 20, None), None)  # refuses a line past the limit
    if quote != '"' and (single := _single_quoted(sample, separator, required=bool(quote))):
        return single
    separator = separator or _detect_separator(sample)
    unquoted = list(map(Dialect(separator, quoted=False).split, _lines(sample)))
    later_cells = [cell for row in unquoted[:_SAMPLE_ROWS] for cell in row[1:] if cell]
    if later_cells and all(cell.startswith(" ") for cell in later_cells):
        return Dialect(separator, quoted=True, spaced=True)
    if '"' not in sample:
        return Dialect(separator, quoted=False)
    if '\\"' in sample and not _parses(sample, separator) and _parses(sample, separator, "\\"):
        return Dialect(separator, quoted=True, escaped=True)
    if not (width := _uniform_width([row for row in unquoted if row != [""]])):
        spaced = sample.count(f'{separator} "') > sample.count(f'{separator}"')
        return Dialect(separator, quoted=True, spaced=spaced)
    quoted: Rows = []
    reader = long_csv.reader(_lines(sample), delimiter=separator, strict=True)
    try:
        quoted.extend(reader)
    except long_csv.Error:
        if is_whole_file or separator == "\t" or reader.line_num < len(unquoted):
            return Dialect(separator, quoted=False)
    return Dialect(separator, _uses_quoting(unquoted, quoted, separator), uniform_width=width)


def _sample(text: TextFile) -> tuple[str, bool]:
    """The file's start and, if that has no quote, the first part that has. True if that is all."""
    with text.open() as file:
        blocks = iter(lambda: file.read(_SAMPLE_CHARACTERS) + file.readline(MAX_FIELD_CHARS), "")
        sample = next(blocks, "")
        if '"' not in sample:
            sample += next((block for block in blocks if '"' in block), "")
        return sample, not file.read(1)


def _single_quoted(sample: str, separator: str | None, required: bool) -> Dialect | None:
    """Texts begin with an apostrophe too, so the whole sample must be a table only this way."""
    head = sample[: sample.rfind("\n", 0, _SAMPLE_CHARACTERS) + 1] or sample
    for mark in separator or _SEPARATORS:
        edge = re.escape(mark)
        wrapped = re.findall(rf"(?m)(?:^|{edge})'([^\n]*?)'(?={edge}|\r?$)", head[:50_000])
        if not (wrapped or (required and separator)):
            continue
        common = 2 * len(wrapped) > head.count("\n", 0, 50_000)
        needed = any("''" in field for field in wrapped) or not _parses(head, mark)
        for escape in (None, "\\") if required or common or needed else ():
            if _parses(head, mark, escape, "'") and mark in head.partition("\n")[0]:
                return Dialect(mark, quoted=True, escaped=bool(escape), quote="'")
    return Dialect(separator or _detect_separator(head, "'"), True, quote="'") if required else None


def _parses(sample: str, separator: str, escape: str | None = None, quote: str = '"') -> bool:
    options = {"delimiter": separator, "escapechar": escape, "quotechar": quote}
    try:
        rows = long_csv.reader(_lines(sample), strict=True, **options)
        return len({len(row) for row in rows if row}) == 1
    except long_csv.Error:
        return False


def _detect_separator(sample: str, quote: str = '"') -> str:
    """The separator that gives the most rows the same number of fields, two or more."""
    head = sample[:_SAMPLE_CHARACTERS]
    best, best_share = ",", 0.0
    for separator, quoting in product(_SEPARATORS, (csv.QUOTE_MINIMAL, csv.QUOTE_NONE)):
        reader = long_csv.reader(
            _lines(head), delimiter=separator, quoting=quoting, quotechar=quote
        )
        widths = Counter(map(len, islice(filter(None, reader), _SAMPLE_ROWS)))
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        # On a tie the comma, which comes last, loses: it is also in sentences and numbers.
        if width > 1 and count / widths.total() > best_share:
            best, best_share = separator, count / widths.total()
    return best


def _uses_quoting(unquoted: Rows, quoted: Rows, separator: str) -> bool:
    """For a file that both readings turn into a table."""
    if len(quoted) < len(unquoted):
        # A text that spans lines, or two stray quotes? Texts rarely hold tabs, so there the latter.
        return separator != "\t" and not _lines_are_rows(unquoted, quoted)
    if any(max(len(row), 1) != len(line) for row, line in zip(quoted, unquoted, strict=True)):
        return True  # every row has the same number of separators inside its quotes
    # A writer that quotes never leaves a quote in an unquoted field.
    return not any('"' in cell and not cell.startswith('"') for row in unquoted for cell in row)


def _lines_are_rows(unquoted: Rows, quoted: Rows) -> bool:
    """Whether the lines that quoting would merge each carry a value, a label, that others do."""
    agreed = set(map(tuple, unquoted)) & set(map(tuple, quoted))
    disputed = [row for row in unquoted if tuple(row) not in agreed and len(row) > 1]
    for column in range(len(disputed[0]) if disputed else 0):
        known = {row[column] for row in agreed if column < len(row)}
        if all(row[column] in known for row in disputed):
            return True
    return False


def _uniform_width(rows: Rows) -> int | None:
    """The width of all rows. A title above the header may be narrower, but leaves no quote open."""
    starts = (index for index, row in enumerate(rows[:10]) if len(row) > 1 or row[0].count('"') % 2)
    widths = set(map(len, rows[next(starts, 0) :]))
    return widths.pop() if len(widths) == 1 else None
