"""Read JSON: one object a line, an array of objects, or SQuAD's nested layout."""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, count, islice
from typing import Any, TextIO

from bertsmith.data.column_names import TEXT_NAMES, normalize
from bertsmith.data.limits import MAX_FIELD_CHARS, MAX_NESTING
from bertsmith.data.readers.text import TextFile
from bertsmith.data.table import RawRow, TableReader, unknown_shape_error
from bertsmith.errors import InputError, format_list

_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
_BLOCK_CHARACTERS = 1_000_000
_NOT_AN_OBJECT = 'expected an object such as {"text": "...", "label": "..."}.'
_TOO_DEEP = f"nested more than {MAX_NESTING} deep, which is the limit."
# Lenient about a raw tab or line break inside a string, which has only one meaning.
_DECODER = json.JSONDecoder(strict=False)


def looks_like_json(head: str) -> bool:
    # `[NAME] is great<TAB>1` starts with a bracket too.
    if re.match(r'\s*(\{\s*["\'}]|\[\s*[{\]]|\[\s*\[)', head):
        return True
    lines = [line for line in head.strip().split("\n", 20)[1:20] if line.strip()]
    # JSON Lines with a malformed first line.
    return 2 * sum(map(_is_record, lines)) > len(lines)


def open_json(text: TextFile) -> TableReader:
    head = text.head(_BLOCK_CHARACTERS).lstrip()
    lines = head.split("\n", 50)[:50]
    is_array = head.startswith("[")
    # JSON Lines if the first line, or one of the next unindented ones, is a whole record.
    probes = lines[:1] + [line for line in lines[1:] if line.startswith("{")][:3]
    is_multiline = sum(bool(line.strip()) for line in lines) > 1
    by_line = not is_array and is_multiline and any(map(_is_record, probes))
    read_as = "a JSON array" if is_array else "JSON Lines" if by_line else "JSON"
    rows = partial(_line_rows if by_line else _value_rows, text)
    return TableReader(text.title, [read_as], [], lambda: _unwrap(rows(), text.title))


def _is_record(line: str) -> bool:
    return isinstance(_parse_line(line), dict)


def _parse_line(line: str) -> Any:
    """The value, or why there is none."""
    try:
        return _DECODER.decode(line.strip(" \t\r\n,\ufeff"))
    except json.JSONDecodeError as error:
        return ValueError(f"not valid JSON ({error.msg}). Fix or remove that line.")
    except (RecursionError, ValueError):
        return ValueError(_TOO_DEEP)


def _line_rows(text: TextFile) -> Iterator[RawRow]:
    for number, line in enumerate(text.lines(), start=1):
        value = ValueError(error) if (error := text.decoding_error(line)) else _parse_line(line)
        yield RawRow(number, ()) if line.isspace() else _to_row(number, value, "line")


def _to_row(number: int, value: Any, unit: str) -> RawRow:
    if isinstance(value, list) and len(value) > 1 and isinstance(value[0], str):
        value = {str(index): cell for index, cell in enumerate(value)}
    if isinstance(value, dict) and _is_too_deep(value, MAX_NESTING):
        value = ValueError(_TOO_DEEP)
    if isinstance(value, dict):
        return RawRow(number, value)
    error = value if type(value) is ValueError else _NOT_AN_OBJECT
    return RawRow(number, (), f"{unit} {number}: {error}")


def _is_too_deep(value: Any, levels: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value
    deeper = (each for each in inner if isinstance(each, dict | list))
    return levels == 0 or any(_is_too_deep(each, levels - 1) for each in deeper)


def _value_rows(text: TextFile) -> Iterator[RawRow]:
    with text.open() as file:
        for number, value in enumerate(_stream_values(file, text), start=1):
            yield _to_row(number, value, "row")


def _stream_values(file: TextIO, text: TextFile) -> Iterator[Any]:
    """The items of an array, or objects one after another, without holding the whole file.

    Not ijson 3.6: it refuses NaN and raw tabs, silently alters text at a lone surrogate, and gives
    no line numbers. Its C backend is no faster: both take 0.21 s for 200,000 records.
    """
    buffer, line = file.read(_BLOCK_CHARACTERS), 1
    in_array = buffer.lstrip().startswith("[")
    position = buffer.index("[") + 1 if in_array else 0
    while True:
        position = _BETWEEN_VALUES.match(buffer, position).end()  # type: ignore[union-attr]
        if in_array and buffer.startswith("]", position):
            position, in_array = position + 1, False
            continue
        try:
            value, end = _DECODER.raw_decode(buffer, position)
        except json.JSONDecodeError as error:
            # Only an error near the end, or an open string, can be due to the block's boundary.
            incomplete = error.pos > len(buffer) - 16 or error.msg.startswith("Unterminated")
            if incomplete and len(buffer) - error.pos > MAX_FIELD_CHARS:
                error.msg = f"a text is longer than the limit of {MAX_FIELD_CHARS:,} characters"
            elif incomplete:
                if more := file.read(max(_BLOCK_CHARACTERS, 3 * (len(buffer) - position))):
                    line += buffer.count("\n", 0, position)
                    buffer, position = buffer[position:] + more, 0
                    continue
                if position == len(buffer) and not in_array:
                    return
            raise InputError(
                f"{text.title}, line {line + error.lineno - 1}: not valid JSON ({error.msg}). "
                "Fix it, or copy the file again if it is truncated."
            ) from None
        except (RecursionError, ValueError):
            where = line + buffer.count("\n", 0, position)
            raise InputError(f"{text.title}, line {where}: {_TOO_DEEP}") from None
        bad_bytes = text.decoding_error(buffer[position:end])
        yield ValueError(bad_bytes) if bad_bytes else value
        position = end


def _unwrap(rows: Iterator[RawRow], title: str) -> Iterator[RawRow]:
    """Take the rows out of a single wrapping object, and the questions out of SQuAD's articles."""
    first = list(islice(rows, 2))
    wrapper = first[0].cells if first and not any(row.cells for row in first[1:]) else None
    if isinstance(wrapper, dict):
        _refuse_several_tables(wrapper, title)
    if isinstance(wrapper, dict) and (inner := _inner_records(wrapper)) is not None:
        first = [_to_row(number, value, "row") for number, value in enumerate(inner, start=1)]
    rows = chain(first, rows)
    if not (first and "paragraphs" in first[0].cells):
        return rows
    articles = (_squad_questions(row, title) for row in rows if row.cells or row.error)
    return map(RawRow, count(1), chain.from_iterable(articles))


def _refuse_several_tables(wrapper: dict[str, Any], title: str) -> None:
    """Such as one for each split, or for each class, which would pass for columns."""
    lists = {key: x for key, x in wrapper.items() if isinstance(x, list) and x}
    tables = [key for key, x in lists.items() if isinstance(x[0], dict | list)]
    is_columnar = len(tables) < len(lists) == len(wrapper) and len({*map(len, lists.values())}) == 1
    if len(tables) > 1 and not (is_columnar or _is_row(wrapper) or {"data", "tokens"} & {*wrapper}):
        seen = f"it is one object with several lists of rows, {format_list(tables)}"
        raise unknown_shape_error(title, seen, "Save each list as a file of its own.")


def _is_row(value: dict[str, Any]) -> bool:
    text_keys = {normalize(key) for key, cell in value.items() if isinstance(cell, str)}
    return not text_keys.isdisjoint({*TEXT_NAMES, "context"})


def _inner_records(wrapper: dict[str, Any]) -> list[Any] | None:
    """As an API wraps them, or as pandas writes a table. None when the object is itself a row."""
    values = list(wrapper.values())
    if isinstance(data := wrapper.get("data"), list):
        if isinstance(names := wrapper.get("columns"), list):
            return [dict(zip(names, row, strict=False)) for row in data]
        return data
    if values and all(isinstance(value, dict) for value in values):
        if all(key.isdecimal() for key in values[0]):  # by column, then by row
            return [{name: wrapper[name].get(row) for name in wrapper} for row in values[0]]
        return [{"id": key, **value} for key, value in wrapper.items()]
    if _is_row(wrapper):
        return None
    lists = [value for value in values if isinstance(value, list) and value]
    if len(tables := [each for each in lists if isinstance(each[0], dict | list)]) == 1:
        return None if "paragraphs" in wrapper else tables[0]
    is_columnar = len(lists) == len(wrapper) > 1 and len(set(map(len, lists))) == 1
    if is_columnar and "tokens" not in wrapper:
        return [dict(zip(wrapper, row, strict=True)) for row in zip(*lists, strict=True)]
    return None


def _squad_questions(article: RawRow, title: str) -> list[dict[str, Any]]:
    cells: Any = article.cells
    if article.error:
        raise InputError(f"{title}, {article.error}")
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
