"""Read JSON: one object a line, an array of objects, or SQuAD's nested layout."""

import json
import re
from collections.abc import Iterator
from typing import Any

from bertsmith.data.table import Table
from bertsmith.errors import InputError

_SPACE = re.compile(r"\s*")


def looks_like_json(text: str) -> bool:
    # `[NAME] is great<TAB>1` starts with a bracket too.
    return re.match(r'\s*(\{\s*["\'}]|\[\s*[{\]]|\[\s*\[)', text) is not None


def read_json(text: str, title: str) -> Table:
    documents = list(_documents(text, title))
    if len(documents) == 1:
        only = documents[0][1]
        if isinstance(only, dict) and isinstance(only.get("data"), list):
            only = only["data"]
        if isinstance(only, list):
            nested = bool(only) and isinstance(only[0], dict) and "paragraphs" in only[0]
            documents = list(enumerate(_questions(only, title) if nested else only, start=1))

    for number, record in documents:
        if not isinstance(record, dict):
            raise InputError(
                f"{title}, row {number}: expected an object such as "
                '{"text": "...", "label": "..."}.'
            )
    names = dict.fromkeys(name for _, record in documents for name in record)
    columns = {name: [record.get(name) for _, record in documents] for name in names}
    return Table(title, columns, [number for number, _ in documents])


def _documents(text: str, title: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value, with the line that it starts on."""
    decoder, line, previous, end = json.JSONDecoder(), 1, 0, 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", previous, start)
        previous = start
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"line {line}" if error.lineno <= line + 1 else f"line {error.lineno}"
            raise InputError(
                f"{title}, {place}: not valid JSON ({error.msg}). Mend or remove that line."
            ) from None
        except RecursionError:
            raise InputError(f"{title}, line {line}: nested too deeply to be data.") from None
        yield line, document


def _questions(articles: list[Any], title: str) -> list[dict[str, Any]]:
    try:
        return [
            {**question, "context": paragraph["context"]}
            for article in articles
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{title} is not in SQuAD's layout ({error}). Each article needs `paragraphs`, and "
            "each paragraph a `context` and `qas`."
        ) from None
