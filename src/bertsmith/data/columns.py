"""Infer which columns hold the text and the label, and refuse if that is ambiguous."""

import re
from collections.abc import Collection
from itertools import permutations
from statistics import fmean

from pydantic import BaseModel

from bertsmith.data import column_names
from bertsmith.data.cells import is_date, parse_bool, parse_number
from bertsmith.data.table import Table, cell_text
from bertsmith.errors import InputError, did_you_mean, format_list
from bertsmith.recipe import Data

# Some of each column's non-empty cells.
Samples = dict[str, list[str]]

_NOT_WORDS = re.compile(r"[\d\s.,:/TZ+%$€-]*|https?://\S+|\S+@\S+|[0-9a-fA-F-]{16,}")
_ALPHANUMERIC_ID = re.compile(r"(?a)(?=.*[A-Za-z])\w{5,}")
_PREFIXED_OR_HEX_ID = re.compile(r"[A-Za-z]{0,8}[_#-]?\d+|[0-9a-fA-F-]{16,}")
_SAMPLE_ROWS = 5000


class Columns(BaseModel):
    text: list[str]
    text_pair: str | None = None
    # Several when each label has a column of its own.
    label: str | list[str] | None = None
    label_separator: str | None = None

    @property
    def names(self) -> list[str]:
        labels = self.label if isinstance(self.label, list) else [self.label]
        return [name for name in [*self.text, self.text_pair, *labels] if name is not None]


def find_column(table: Table, column: str | int, key: str) -> str:
    names = list(table.columns)
    if isinstance(column, str) and column in names:
        return column
    inexact = _match_names(names, ({column_names.normalize(str(column))},))
    if isinstance(column, str) and len(inexact) == 1:
        return inexact[0]
    if str(column).isdecimal() and int(column) < len(names):
        return names[int(column)]
    raise InputError(
        f"{key}: {table.title} has no column {column!r}.{did_you_mean(str(column), names)} "
        f"Its columns are {format_list(names, 20)}."
    )


def configured_columns(table: Table, data: Data, key: str) -> list[str]:
    """The columns that the recipe names under `data.KEY`."""
    value = getattr(data, key)
    columns = value if isinstance(value, list) else [] if value is None else [value]
    return [find_column(table, column, f"data.{key}") for column in columns]


def choose_columns(
    table: Table,
    data: Data,
    like: Columns | None = None,
    labelled: bool = True,
    pairs: bool | None = None,
) -> Columns:
    """Those of the training file (`like`); else the recipe's; else what the rows show.

    `pairs` is whether the model reads two texts, if that is known.
    """
    if like and set(like.names) <= set(table.columns):
        return like
    text = configured_columns(table, data, "text")
    pair = configured_columns(table, data, "text_pair")
    label = configured_columns(table, data, "label") if labelled else []
    if both := set(label) & {*text, *pair}:
        raise InputError(
            f"The column {format_list(both)} cannot be both text and label. Name another."
        )
    # These may be in the training file alone.
    reserved = [data.group, data.time, *([] if labelled else [data.label])]
    taken = {*text, *pair, *label} | {
        name for index, name in enumerate(table.columns) if name in reserved or index in reserved
    }
    if not text:
        text, second = _infer_text(table, _sample(table, taken), False if pair else pairs)
        pair = pair or second
    if pairs and not pair:
        pair = _infer_text(table, _sample(table, {*taken, *text}), False, "second text")[0]
    if labelled and not label:
        label = _infer_label(table, _sample(table, {*taken, *text, *pair}), bool(pair))
    columns = Columns(text=text, text_pair=next(iter(pair), None))
    columns.label = label[0] if len(label) == 1 else label or None
    columns.label_separator = data.label_separator or (like and like.label_separator) or None
    return columns


def _sample(table: Table, taken: Collection[str]) -> Samples:
    # Evenly spread, because files are often sorted by label. An odd step misses no alternation.
    step = max(1, len(table.row_numbers) // _SAMPLE_ROWS) | 1
    samples = {
        name: [text for value in values[::step] if (text := cell_text(value).strip())]
        for name, values in table.columns.items()
        if name not in taken
    }
    return {name: values for name, values in samples.items() if values}


def _infer_text(
    table: Table, samples: Samples, pairs: bool | None, role: str = "text"
) -> tuple[list[str], list[str]]:
    candidates = {
        name: values
        for name, values in samples.items()
        if column_names.normalize(name) not in column_names.LABEL_NAMES
        and not _is_metadata(name, values)
    }
    prose = [name for name, values in candidates.items() if _is_prose(values)]
    # Names, places and short titles do not compete with real text.
    words = {name: fmean(len(value.split()) for value in candidates[name]) for name in prose}
    prose = [name for name in prose if words[name] > 3 or 3 * words[name] > max(words.values())]
    name_pairs = [each for each in permutations(candidates, 2) if column_names.is_pair(*each)]
    for first, second in name_pairs if pairs is not False else ():
        both = all(name in prose or _has_words(candidates[name]) for name in (first, second))
        if both and prose and set(prose) <= {first, second}:
            return [first], [second]
    # One query against many candidates repeats its texts.
    texts = {name for name, values in candidates.items() if pairs and _is_prose(list(set(values)))}
    for first, second in name_pairs:
        if texts == {first, second}:
            return [first], [second]
    if pairs and len(prose) == 2:
        return prose[:1], prose[1:]
    if named := _match_names(samples, column_names.TEXT_GROUPS[:1]):
        return [_require_one(named, table, role)], []
    varied = [name for name, x in candidates.items() if _is_varied(x) and _has_words(x)]
    sole_column = list(samples) if len(table.columns) == 1 else []
    found = prose or _match_names(candidates, column_names.TEXT_GROUPS) or varied or sole_column
    return [_require_one(found, table, role)], []


def _infer_label(table: Table, samples: Samples, pair: bool) -> list[str]:
    if not samples:
        raise InputError(
            f"{table.title} has no column for the label, only {format_list(table.columns)}. "
            "Add one, name the character before it with --set data.separator=C, "
            "or pass --objective masked_lm to pre-train on plain text."
        )
    if named := _match_names(samples, column_names.LABEL_GROUPS):
        return [_require_one(named, table, "label")]
    candidates = {name: x for name, x in samples.items() if not _is_metadata(name, x)}
    binary = [name for name, x in candidates.items() if None not in map(parse_bool, x)]
    rows = zip(*(table.columns[name] for name in binary), strict=True)
    one_hot = len(binary) == 2 and all(parse_bool(a) != parse_bool(b) for a, b in rows)
    if one_hot or len(binary) > 2:
        return binary
    most_filled = max(map(len, candidates.values()), default=0)
    candidates = {
        name: x for name, x in candidates.items() if len(set(x)) > 1 and 4 * len(x) > most_filled
    }
    repeating = [name for name, x in candidates.items() if len(set(x)) <= max(2, len(x) / 2)]
    scores = _match_names(candidates, (column_names.SCORE_NAMES,))
    if pair and len(scores) == 1:
        # One other candidate could be the label. Several describe the pairs' origin.
        others = [name for name in repeating if name not in scores]
        return [_require_one(scores + others if len(others) == 1 else scores, table, "label")]
    numbers = [name for name, x in candidates.items() if parse_number(x[0].replace(",", "."))]
    hint = "; or all as labels of their own, with --set data.label=[A,B]" * (len(binary) == 2)
    rest = list(candidates) if len(candidates) == 1 else scores or numbers
    return [_require_one(repeating or rest, table, "label", hint)]


def _is_metadata(name: str, values: list[str]) -> bool:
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


def _is_varied(values: list[str]) -> bool:
    return len(set(values)) * 5 > len(values) and (len(set(values)) > 1 or len(values) < 3)


def _has_words(values: list[str]) -> bool:
    unique = 2 * len(set(values)) > len(values)
    return unique and 2 * sum(not _NOT_WORDS.fullmatch(value) for value in values) >= len(values)


def _is_prose(values: list[str]) -> bool:
    # Chinese and Japanese have no spaces.
    wordy = sum(
        (" " in value or (len(value) > 3 and max(value) > "\u0dff"))
        and not value.startswith(("[{", "[[", "['", '["', "{", "( (", "(ROOT"))
        and not _NOT_WORDS.fullmatch(value)
        for value in values
    )
    long = len(set(values)) > 50 and fmean(map(len, values)) > 80  # a passage with many questions
    return (_is_varied(values) or long) and wordy * 2 >= len(values)


def _match_names(candidates: Collection[str], groups: tuple[set[str], ...]) -> list[str]:
    """The candidates in the first group that has any."""
    matches = ([x for x in candidates if column_names.normalize(x) in group] for group in groups)
    return next(filter(None, matches), [])


def _require_one(candidates: list[str], table: Table, role: str, hint: str = "") -> str:
    if len(candidates) == 1:
        return candidates[0]
    problem = f"none of the columns {format_list(table.columns, 20)} is clearly the {role}"
    if candidates:
        problem = f"the {role} could be any of {format_list(candidates)}"
    flag = "--set data.text_pair=NAME" if role == "second text" else f"--{role} NAME"
    if role == "text" and candidates:
        hint = "; add a second with --set data.text_pair=NAME, or join with --set data.text=[A,B]"
    raise InputError(f"In {table.title}, {problem}. Name it with {flag}{hint}.")
