"""Decide which columns are the text and the label, where that is plain."""

import re
from collections.abc import Collection
from itertools import permutations
from statistics import fmean

from pydantic import BaseModel

from bertsmith.data import column_names
from bertsmith.data.cells import number, truth
from bertsmith.data.dates import is_date
from bertsmith.data.table import Table, cell_text
from bertsmith.errors import InputError, did_you_mean, listed
from bertsmith.recipe import Data

Samples = dict[str, list[str]]

_NOT_WORDS = re.compile(r"[\d\s.,:/TZ+%$€-]*|https?://\S+|\S+@\S+|[0-9a-fA-F-]{16,}")
_TOKEN = re.compile(r"(?a)(?=.*[A-Za-z])\w{5,}")
_CODE = re.compile(r"[A-Za-z]{0,8}[_#-]?\d+")
_SAMPLE_ROWS = 5000


class Columns(BaseModel):
    text: list[str]
    text_pair: str | None = None
    # Several when each label has a column of its own.
    label: str | list[str] | None = None
    label_separator: str | None = None

    @property
    def used(self) -> list[str]:
        labels = self.label if isinstance(self.label, list) else [self.label]
        return [name for name in [*self.text, self.text_pair, *labels] if name is not None]


def find_column(table: Table, wanted: str | int, key: str) -> str:
    known = list(table.columns)
    if isinstance(wanted, str) and wanted in known:
        return wanted
    loosely = [
        name for name in known if column_names.plain(name) == column_names.plain(str(wanted))
    ]
    if isinstance(wanted, str) and len(loosely) == 1:
        return loosely[0]
    if str(wanted).isdecimal() and int(wanted) < len(known):
        return known[int(wanted)]
    raise InputError(
        f"{key}: {table.title} has no column {wanted!r}.{did_you_mean(str(wanted), known)} "
        f"Its columns are {listed(known, 20)}."
    )


def named_columns(table: Table, data: Data, key: str) -> list[str]:
    wanted = getattr(data, key)
    every = wanted if isinstance(wanted, list) else [] if wanted is None else [wanted]
    return [find_column(table, column, f"data.{key}") for column in every]


def choose_columns(
    table: Table,
    data: Data,
    like: Columns | None = None,
    labelled: bool = True,
    pairs: bool | None = None,
) -> Columns:
    """Those of the training file (`like`); else the recipe's; else what the rows show.

    `pairs` is whether the model reads two texts, where that is settled.
    """
    if like and set(like.used) <= set(table.columns):
        return like
    text, pair = named_columns(table, data, "text"), named_columns(table, data, "text_pair")
    label = named_columns(table, data, "label") if labelled else []
    if both := set(label) & {*text, *pair}:
        raise InputError(f"The column {listed(both)} cannot be both text and label. Name another.")
    # These may be in the training file alone.
    aside = [data.group, data.time, *([] if labelled else [data.label])]
    taken = {*text, *pair, *label} | {
        name for at, name in enumerate(table.columns) if name in aside or at in aside
    }
    if not text:
        text, second = _infer_text(table, _samples(table, taken), pairs if not pair else False)
        pair = pair or second
    if pairs and not pair:
        pair = _infer_text(table, _samples(table, {*taken, *text}), False, "second text")[0]
    if labelled and not label:
        label = _infer_label(table, _samples(table, {*taken, *text, *pair}), bool(pair))
    columns = Columns(text=text, text_pair=next(iter(pair), None))
    columns.label = label[0] if len(label) == 1 else label or None
    columns.label_separator = data.label_separator or (like and like.label_separator) or None
    return columns


def _samples(table: Table, taken: Collection[str]) -> Samples:
    # Evenly spread, because files are often sorted by label. An odd step misses no alternation.
    step = max(1, len(table.numbers) // _SAMPLE_ROWS) | 1
    found = {
        name: [text for value in values[::step] if (text := cell_text(value).strip())]
        for name, values in table.columns.items()
        if name not in taken
    }
    return {name: values for name, values in found.items() if values}


def _infer_text(
    table: Table, samples: Samples, pairs: bool | None, role: str = "text"
) -> tuple[list[str], list[str]]:
    free = {
        name: values
        for name, values in samples.items()
        if column_names.plain(name) not in column_names.LABEL_NAMES
        and not _is_bookkeeping(name, values)
    }
    prose = [name for name, values in free.items() if _is_prose(values)]
    # Names, places and short titles rival no text.
    words = {name: fmean(len(value.split()) for value in free[name]) for name in prose}
    prose = [name for name in prose if words[name] > 3 or 3 * words[name] > max(words.values())]
    twins = [each for each in permutations(free, 2) if column_names.are_a_pair(*each)]
    for first, second in twins if pairs is not False else ():
        both = all(name in prose or _has_words(free[name]) for name in (first, second))
        if both and prose and set(prose) <= {first, second}:
            return [first], [second]
    # One query against many candidates repeats its texts.
    texts = {name for name, values in free.items() if pairs and _is_prose(list(set(values)))}
    for first, second in twins:
        if texts == {first, second}:
            return [first], [second]
    if pairs and len(prose) == 2:
        return prose[:1], prose[1:]
    if named := _best_named(samples, column_names.TEXT_GROUPS[:1]):
        return [_the_one(named, table, role)], []
    varied = [name for name, values in free.items() if _is_varied(values) and _has_words(values)]
    only = list(samples) if len(table.columns) == 1 else []
    found = prose or _best_named(free, column_names.TEXT_GROUPS) or varied or only
    return [_the_one(found, table, role)], []


def _infer_label(table: Table, samples: Samples, pair: bool) -> list[str]:
    if not samples:
        raise InputError(
            f"{table.title} has no column for the label, only {listed(table.columns)}. Add one, "
            "name the character before it with --set data.separator=C, "
            "or pass --objective masked_lm to pre-train on plain text."
        )
    if named := _best_named(samples, column_names.LABEL_GROUPS):
        return [_the_one(named, table, "label")]
    free = {name: x for name, x in samples.items() if not _is_bookkeeping(name, x)}
    flags = [name for name, values in free.items() if all(truth(x) is not None for x in values)]
    rows = zip(*(table.columns[name] for name in flags), strict=True)
    if len(flags) > 2 or (len(flags) == 2 and all(truth(a) != truth(b) for a, b in rows)):
        return flags
    fullest = max(map(len, free.values()), default=0)
    free = {name: x for name, x in free.items() if len(set(x)) > 1 and 4 * len(x) > fullest}
    repeating = [name for name, x in free.items() if len(set(x)) <= max(2, len(x) / 2)]
    scores = [name for name in free if column_names.plain(name) in column_names.SCORE_NAMES]
    if pair and len(scores) == 1:
        # One other candidate is a rival. Several are notes on where the pairs came from.
        rivals = [name for name in repeating if name not in scores]
        return [_the_one(scores + rivals if len(rivals) == 1 else scores, table, "label")]
    numbers = [name for name, values in free.items() if number(values[0].replace(",", "."))]
    advice = "; or all as labels of their own, with --set data.label=[A,B]" * (len(flags) == 2)
    rest = list(free) if len(free) == 1 else scores or numbers
    return [_the_one(repeating or rest, table, "label", advice)]


def _is_bookkeeping(name: str, values: list[str]) -> bool:
    """Ids, dates and row numbers."""
    some = values[:200]
    if column_names.is_id(name) or sum(map(is_date, some)) >= 0.9 * len(some):
        return True
    if len(values) < 3 or len(set(values)) < len(values):
        return False
    if len(values) > 9 and len(set(map(len, values))) == 1 and all(map(_TOKEN.fullmatch, some)):
        return True
    if all(value.isdecimal() and len(value) < 30 for value in values):
        numbers = list(map(int, values))
        return numbers == sorted(numbers) or len(set(map(len, values))) == 1 < len(values[0]) - 4
    return all(
        _CODE.fullmatch(value) or re.fullmatch(r"[0-9a-fA-F-]{16,}", value) for value in some
    )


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


def _best_named(candidates: Collection[str], groups: tuple[set[str], ...]) -> list[str]:
    matches = (
        [name for name in candidates if column_names.plain(name) in group] for group in groups
    )
    return next(filter(None, matches), [])


def _the_one(candidates: list[str], table: Table, role: str, advice: str = "") -> str:
    if len(candidates) == 1:
        return candidates[0]
    problem = (
        f"the {role} could be any of {listed(candidates)}"
        if candidates
        else f"none of the columns {listed(table.columns, 20)} is plainly the {role}"
    )
    flag = "--set data.text_pair=NAME" if role == "second text" else f"--{role} NAME"
    if role == "text" and candidates:
        advice = "; add a second with --set data.text_pair=NAME, or join with --set data.text=[A,B]"
    raise InputError(f"In {table.title}, {problem}. Name it with {flag}{advice}.")
