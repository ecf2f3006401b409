"""Read JSON: one object a line, an array of objects, or SQuAD's nested layout."""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, TextIO

from bertsmith.data.column_names import TEXT_NAMES, plain
from bertsmith.data.limits import FIELD_CHARACTERS, NESTING
from bertsmith.data.readers.text import Text
from bertsmith.data.table import Row, Source
from bertsmith.errors import InputError

_GAP = re.compile(r"[\s,\ufeff]*")
_BLOCK = 1_000_000
_EXPECTED = 'expected an object such as {"text": "...", "label": "..."}.'
_TOO_DEEP = f"nested more than {NESTING} deep, which is the limit."
# Lenient about a raw tab or line break inside a string, which has only one meaning.
_DECODER = json.JSONDecoder(strict=False)


def looks_like_json(start: str) -> bool:
    # `[NAME] is great<TAB>1` starts with a bracket too.
    if re.match(r'\s*(\{\s*["\'}]|\[\s*[{\]]|\[\s*\[)', start):
        return True
    lines = [line for line in start.strip().split("\n", 20)[1:20] if line.strip()]
    return 2 * sum(isinstance(_parsed(line), dict) for line in lines) > len(
        lines
    )  # a bad first line


def open_json(text: Text) -> Source:
    start = text.head(_BLOCK).lstrip()
    lines = [line for line in map(str.strip, start.split("\n", 50)[:50]) if line]
    if start.startswith("["):
        manner, rows = "a JSON array", partial(_values, text)
    elif len(lines) > 1 and any(isinstance(_parsed(line), dict) for line in _unindented(start)):
        manner, rows = "JSON Lines", partial(_lines, text)
    else:
        manner, rows = "JSON", partial(_values, text)

    def records() -> Iterator[Row]:
        return _unwrapped(rows(), text.title)

    return Source(text.title, [manner], [], records, typed_by_row=True)


def _unindented(start: str) -> list[str]:
    """Of the first lines, those that could each be a record."""
    lines = start.split("\n", 50)[:50]
    first_is_whole = isinstance(_parsed(lines[0]), dict)
    return lines[:1] if first_is_whole else [x for x in lines[1:] if x.startswith("{")][:3]


def _parsed(line: str) -> Any:
    """The value, or why there is none."""
    try:
        return _DECODER.decode(line.strip(" \t\r\n,\ufeff"))
    except json.JSONDecodeError as error:
        return ValueError(f"not valid JSON ({error.msg}). Mend or remove that line.")
    except (RecursionError, ValueError):
        return ValueError(_TOO_DEEP)


def _lines(text: Text) -> Iterator[Row]:
    for number, line in enumerate(text.lines(), start=1):
        if line.isspace():
            yield Row(number, ())
        elif flaw := text.flaw_in(line):
            yield Row(number, (), f"line {number}: {flaw}")
        else:
            yield _row(number, _parsed(line), "line")


def _row(number: int, value: Any, unit: str) -> Row:
    if isinstance(value, list) and len(value) > 1 and isinstance(value[0], str):
        value = {str(place): cell for place, cell in enumerate(value)}
    if isinstance(value, dict) and _too_deep(value, NESTING):
        value = ValueError(_TOO_DEEP)
    if isinstance(value, dict):
        return Row(number, value)
    return Row(number, (), f"{unit} {number}: {value if type(value) is ValueError else _EXPECTED}")


def _too_deep(value: Any, levels: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value
    deeper = (each for each in inner if isinstance(each, dict | list))
    return levels == 0 or any(_too_deep(each, levels - 1) for each in deeper)


def _values(text: Text) -> Iterator[Row]:
    """The items of an array, or objects one after another, without holding the whole file."""
    with text.open() as file:
        for number, value in enumerate(_decoded(file, text), start=1):
            yield _row(number, value, "row")


def _decoded(file: TextIO, text: Text) -> Iterator[Any]:
    held, line = file.read(_BLOCK), 1
    in_array = held.lstrip().startswith("[")
    at = held.index("[") + 1 if in_array else 0
    while True:
        at = _GAP.match(held, at).end()  # type: ignore[union-attr]
        if in_array and held.startswith("]", at):
            at, in_array = at + 1, False
            continue
        try:
            value, end = _DECODER.raw_decode(held, at)
        except json.JSONDecodeError as error:
            # Only a fault near the end, or an open string, can come from where the block was cut.
            cut = error.pos > len(held) - 16 or error.msg.startswith("Unterminated")
            if cut and len(held) - error.pos <= FIELD_CHARACTERS:
                if more := file.read(max(_BLOCK, 3 * (len(held) - at))):
                    held, line, at = held[at:] + more, line + held.count("\n", 0, at), 0
                    continue
                if at == len(held) and not in_array:
                    return
            if cut and len(held) - error.pos > FIELD_CHARACTERS:
                error.msg = f"a text is longer than the limit of {FIELD_CHARACTERS:,} characters"
            raise InputError(
                f"{text.title}, line {line + error.lineno - 1}: not valid JSON ({error.msg}). "
                "Mend it, or copy the file again if it was cut short."
            ) from None
        except (RecursionError, ValueError):
            where = line + held.count("\n", 0, at)
            raise InputError(f"{text.title}, line {where}: {_TOO_DEEP}") from None
        flaw = text.flaw_in(held[at:end]) if text.flawed else None
        yield ValueError(flaw) if flaw else value
        at = end


def _unwrapped(rows: Iterator[Row], title: str) -> Iterator[Row]:
    """Take the rows out of a lone object, and the questions out of SQuAD's articles."""
    first = list(islice(rows, 2))
    only = first[0].cells if first and not any(row.cells for row in first[1:]) else None
    if isinstance(only, dict) and (inner := _inner_records(only)) is not None:
        first = [_row(number, value, "row") for number, value in enumerate(inner, start=1)]
    if not (first and "paragraphs" in first[0].cells):
        yield from first
        yield from rows
        return
    articles = (row for part in (first, rows) for row in part if row.cells or row.problem)
    questions = (each for article in articles for each in _questions(article, title))
    yield from (Row(number, each) for number, each in enumerate(questions, start=1))


def _inner_records(only: dict[str, Any]) -> list[Any] | None:
    """As an API wraps them, or as pandas writes a table. None when the object is itself a row."""
    values = list(only.values())
    if isinstance(only.get("columns"), list) and isinstance(only.get("data"), list):
        return [dict(zip(only["columns"], row, strict=False)) for row in only["data"]]
    if isinstance(only.get("data"), list):
        return list(only["data"])
    if values and all(isinstance(value, dict) for value in values):
        if all(key.isdecimal() for key in values[0]):  # by column, then by row
            return [{name: only[name].get(row) for name in only} for row in values[0]]
        return [{"id": key, **value} for key, value in only.items()]
    if any(plain(key) in TEXT_NAMES | {"context"} and isinstance(only[key], str) for key in only):
        return None
    lists = [value for value in values if isinstance(value, list) and value]
    if len(tables := [each for each in lists if isinstance(each[0], dict | list)]) == 1:
        return None if "paragraphs" in only else tables[0]
    if len(lists) == len(only) > 1 and len(set(map(len, lists))) == 1 and "tokens" not in only:
        return [dict(zip(only, row, strict=True)) for row in zip(*lists, strict=True)]
    return None


def _questions(article: Row, title: str) -> list[dict[str, Any]]:
    cells: Any = article.cells
    if article.problem:
        raise InputError(f"{title}, {article.problem}")
    try:
        return [
            {**question, "context": paragraph["context"]}
            for paragraph in cells["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{title} is not in SQuAD's layout ({error}). Each article needs `paragraphs`, and "
            "each paragraph a `context` and `qas`."
        ) from None
