"""What a column's values look like: prose, booleans, ids or nested objects."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from statistics import fmean
from typing import Any

from bertsmith.data import column_names
from bertsmith.data.cells import is_date, parse_bool
from bertsmith.data.table import Table, cell_text

# Some of each column's non-empty cells.
Samples = dict[str, list[str]]

_NOT_WORDS = re.compile(r"[\d\s.,:/TZ+%$€-]*|https?://\S+|\S+@\S+|[0-9a-fA-F-]{16,}")
_ALPHANUMERIC_ID = re.compile(r"(?a)(?=.*[A-Za-z])\w{5,}")
_PREFIXED_OR_HEX_ID = re.compile(r"[A-Za-z]{0,8}[_#-]?\d+|[0-9a-fA-F-]{16,}")
SAMPLE_ROWS = 5000
_SPARSE_ROWS = 50
# How lists, objects and parse trees begin.
_NESTED_PREFIXES = ("[{", "[[", "['", '["', "{", "( ", "(ROOT")


def sample_columns(table: Table, taken: Collection[str]) -> Samples:
    # Evenly spread, because files are often sorted by label. An odd step misses no alternation.
    step = max(1, len(table.row_numbers) // SAMPLE_ROWS) | 1
    samples = {}
    for name in (name for name in table.columns if name not in taken):
        values = table.columns[name]
        samples[name] = list(_filled(values[::step]))
        if step > 1 and len(samples[name]) < _SPARSE_ROWS:  # a rare label falls between the steps
            samples[name] = (
                list(islice(_filled(filter(None, values)), _SPARSE_ROWS)) or samples[name]
            )
    return {name: values for name, values in samples.items() if values}


def _filled(values: Iterable[object]) -> Iterator[str]:
    return filter(None, (cell_text(value).strip() for value in values if value is not None))


def mean_words(values: list[str]) -> float:
    return fmean(len(value.split()) for value in values)


def is_boolean(values: list[str]) -> bool:
    return None not in map(parse_bool, set(values))


def is_mostly_boolean(values: list[str]) -> bool:
    return 10 * sum(parse_bool(value) is None for value in values) < len(values)


def takes_both_values(cells: list[Any]) -> bool:
    return len({bool(parse_bool(text)) for text in set(map(cell_text, cells))}) == 2


def is_nested(values: list[str]) -> bool:
    return 2 * sum(value.startswith(("[{", "[[", "{'", '{"')) for value in values) > len(values)


def is_metadata(name: str, values: list[str]) -> bool:
    """Ids, dates and row numbers."""
    head = values[:200]
    if column_names.is_id(name) or sum(map(is_date, head)) >= 0.9 * len(head):
        return True
    if len(values) < 3 or len(set(values)) < len(values):
        return False
    same_length = len(set(map(len, values))) == 1
    if len(values) > 9 and same_length and all(map(_ALPHANUMERIC_ID.fullmatch, head)):
        return True
    if all(value.isdecimal() and len(value) < 30 for value in values):
        numbers = list(map(int, values))
        return numbers == sorted(numbers) or (same_length and len(values[0]) > 5)
    return all(map(_PREFIXED_OR_HEX_ID.fullmatch, head))


def is_varied(values: list[str]) -> bool:
    return len(set(values)) * 5 > len(values) and (len(set(values)) > 1 or len(values) < 3)


def has_words(values: list[str]) -> bool:
    unique = 2 * len(set(values)) > len(values)
    return unique and 2 * sum(not _NOT_WORDS.fullmatch(value) for value in values) >= len(values)


def is_second_text(values: list[str]) -> bool:
    distinct = list(set(values))
    return has_words(values) or (len(distinct) > 1 and is_prose(distinct))


def is_prose(values: list[str]) -> bool:
    # Chinese and Japanese have no spaces.
    wordy = sum(
        (" " in value or (len(value) > 3 and max(value) > "\u0dff"))
        and not value.startswith(_NESTED_PREFIXES)
        and not _NOT_WORDS.fullmatch(value)
        for value in values
    )
    long = len(set(values)) > 50 and fmean(map(len, values)) > 80  # a passage with many questions
    return (is_varied(values) or long) and wordy * 2 >= len(values)
