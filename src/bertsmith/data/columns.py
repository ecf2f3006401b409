"""Decide which column is the text and which the label, where that is plain."""

import re
from collections.abc import Collection

from pydantic import BaseModel

from bertsmith.data.table import Table, cell_text
from bertsmith.errors import InputError, did_you_mean, listed
from bertsmith.recipe import Data

# Earlier groups win over later ones. Two names from one group are a question for the user.
_TEXT_NAMES = ({"text"}, {"sentence", "review", "message", "utterance", "tweet", "comment"})
_LABEL_NAMES = ({"label", "labels"}, {"class", "category", "intent", "target", "sentiment"})
_ID_NAME = re.compile(r"(?i)(.*[\s_#.-])?(id|idx|index|uuid|guid|url|date|time|timestamp)|__.*__")
_NOT_WORDS = re.compile(r"[\d\s.,:/TZ+-]*|https?://\S+|\S+@\S+")
_DATE = re.compile(r"\d{1,4}[./-]\d{1,2}[./-]\d{1,4}\b.*")
_SAMPLE_ROWS = 5000


class Columns(BaseModel):
    text: list[str]
    text_pair: str | None = None
    label: str | None = None


def find_column(table: Table, wanted: str | int, key: str) -> str:
    names = list(table.columns)
    if isinstance(wanted, str) and wanted in names:
        return wanted
    loosely = [name for name in names if _plain(name) == _plain(str(wanted))]
    if isinstance(wanted, str) and len(loosely) == 1:
        return loosely[0]
    if str(wanted).isdecimal() and int(wanted) < len(names):
        return names[int(wanted)]
    raise InputError(
        f"{key}: {table.title} has no column {wanted!r}.{did_you_mean(str(wanted), names)} "
        f"Its columns are {listed(names, 20)}."
    )


def choose_columns(
    table: Table, data: Data, like: Columns | None = None, labelled: bool = True
) -> Columns:
    """The recipe's columns; else those of the training file (`like`); else what the rows show."""
    if isinstance(data.label, list) and len(data.label) != 1:
        raise InputError("data.label: several label columns are not supported yet. Name one.")
    if like and {*like.text, like.text_pair, like.label} - {None} <= set(table.columns):
        return like
    wanted = data.text if isinstance(data.text, list) else [data.text]
    text = [find_column(table, column, "data.text") for column in wanted if column is not None]
    pair = _named(table, data.text_pair, "data.text_pair")
    label = data.label[0] if isinstance(data.label, list) else data.label
    label = _named(table, label, "data.label") if labelled else None
    if label is not None and label in (*text, pair):
        raise InputError(f"The column {label!r} cannot be both text and label. Name another.")

    taken = {*text, pair, label, data.group}
    if not text:
        text = [_infer_text(table, taken)]
    if labelled and label is None:
        label = _infer_label(table, {*taken, *text})
    return Columns(text=text, text_pair=pair, label=label)


def _named(table: Table, wanted: str | int | None, key: str) -> str | None:
    return None if wanted is None else find_column(table, wanted, key)


def _plain(name: str) -> str:
    return name.strip().casefold()


def _samples(table: Table, taken: Collection[object]) -> dict[str, list[str]]:
    # Evenly spread, because files are often sorted by label.
    step = max(1, len(table.numbers) // _SAMPLE_ROWS)
    return {
        name: [text for value in values[::step] if (text := cell_text(value).strip())]
        for name, values in table.columns.items()
        if name not in taken
    }


def _infer_text(table: Table, taken: Collection[object]) -> str:
    samples = _samples(table, taken)
    label_names = set().union(*_LABEL_NAMES)
    prose = [
        name
        for name, values in samples.items()
        if _plain(name) not in label_names and not _ID_NAME.fullmatch(name) and _is_prose(values)
    ]
    named = _best_named(samples, _TEXT_NAMES[:1]) or _best_named(prose or samples, _TEXT_NAMES)
    # `sentence` beside a `question` is half of a pair; only `text` is plain beside other prose.
    if len(prose) > 1 and not _best_named(samples, _TEXT_NAMES[:1]):
        named = []
    only = list(samples) if len(samples) == 1 else []
    return _the_one(named or prose or only, table, "text")


def _infer_label(table: Table, taken: Collection[object]) -> str:
    samples = _samples(table, taken)
    if not samples:
        raise InputError(
            f"{table.title} has no column for the label, only {listed(table.columns)}. "
            "Add one, separated by a comma or a tab."
        )
    repeating = [
        name
        for name, values in samples.items()
        if 1 < len(set(values)) <= max(2, len(values) / 2)
        and not _ID_NAME.fullmatch(name)
        and not all(map(_DATE.fullmatch, values))
    ]
    filled = [name for name, values in samples.items() if values]
    named = _best_named(samples, _LABEL_NAMES)
    return _the_one(named or repeating or (filled if len(filled) == 1 else []), table, "label")


def _is_prose(values: list[str]) -> bool:
    if len(set(values)) * 5 <= len(values) or not values:
        return False
    # Chinese and Japanese have no spaces.
    wordy = [
        value
        for value in values
        if (" " in value or (len(value) > 3 and not value.isascii()))
        and not _NOT_WORDS.fullmatch(value)
    ]
    return len(wordy) * 2 >= len(values)


def _best_named(names: Collection[str], groups: tuple[set[str], ...]) -> list[str]:
    matches = ([name for name in names if _plain(name) in group] for group in groups)
    return next(filter(None, matches), [])


def _the_one(candidates: list[str], table: Table, role: str) -> str:
    if len(candidates) == 1:
        return candidates[0]
    problem = (
        f"the {role} could be any of {listed(candidates)}"
        if candidates
        else f"none of the columns {listed(table.columns, 20)} is plainly the {role}"
    )
    pairs = ", and a second text with --set data.text_pair=NAME" if role == "text" else ""
    raise InputError(f"In {table.title}, {problem}. Name it with --{role} NAME{pairs}.")
