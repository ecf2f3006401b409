"""Read a token a line with its tag, and a blank line between sentences."""

import re
from collections import Counter
from collections.abc import Iterator

from bertsmith.data.readers.text import Text
from bertsmith.data.table import Row, Source
from bertsmith.data.tags import PREFIXED
from bertsmith.errors import InputError
from bertsmith.recipe import Data

_CHUNKS = {"B-NP", "I-NP", "B-VP", "I-VP", "B-PP"}


def looks_like_conll(start: str) -> bool:
    lines = re.split(r"\r\n?|\n", start.strip())[:3000]
    rows = [_fields(line) for line in lines]
    # Without blank lines, a long file has its sentences' numbers in a column: it is a table.
    if len(rows) > 200 and all(rows):
        return False
    table = _tokens(rows)
    narrow = sum(" " not in "".join(row) for row in table) >= 0.95 * len(table)
    return narrow and bool(_tag_columns(table)) and (not all(rows) or len(table[0]) == 2)


def open_conll(text: Text, data: Data) -> Source:
    table = _tokens([_fields(line) for line in re.split(r"\r\n?|\n", text.head(300_000))])
    width = len(table[0]) if table else 0
    tag_at = _place(data.label, width, next(iter(_tag_columns(table)), width - 1))
    words = (at for at in range(width) if at != tag_at and not _counts(table, at))
    token_at = _place(data.text, width, next(words, 0))
    if width < 2:
        raise InputError(f"{text.title} is not in CoNLL's layout of a token and its tag a line.")

    # WikiANN writes its language before every token.
    languages = {row[token_at][:3] for row in table}
    prefix = min(languages) if len(languages) == 1 and min(languages).endswith(":") else ""

    def rows() -> Iterator[Row]:
        sentence: list[list[str]] = []
        first, problem = 0, None
        for number, line in enumerate(_ended(text.lines()), start=1):
            fields = _fields(line)
            if not fields and sentence:
                tokens, tags = ([row[at] for row in sentence] for at in (token_at, tag_at))
                tokens = [token.removeprefix(prefix) for token in tokens]
                yield Row(first, {"tokens": tokens, "tags": tags}, problem)
                sentence, problem = [], None
            is_token = len(fields) >= width and _is_tag(fields[tag_at - width])
            remark = line.startswith("#") and not sentence and not is_token
            header = number == 1 and not is_token and len(fields) == width
            if not fields or fields[0] == "-DOCSTART-" or remark or header:
                continue
            first = first if sentence else number
            if len(fields) == 1 and _is_tag(fields[0]) and line[0].isspace():
                fields = ["", *fields]  # a token that is only a space
            elif len(fields) > width and token_at == 0 and is_token:
                fields = [" ".join(fields[: 1 - width]), *fields[1 - width :]]
            if flaw := text.flaw_in(line) or (
                len(fields) != width and "expected a token and its tag."
            ):
                problem, fields = problem or f"line {number}: {flaw}", [""] * width
            sentence.append(fields)

    manner = ["CoNLL", f"tokens in field {token_at}", f"tags in field {tag_at}"]
    return Source(text.title, manner, ["tokens", "tags"], rows, has_header=False, settled=True)


def _ended(lines: Iterator[str]) -> Iterator[str]:
    yield from lines
    yield ""


def _fields(line: str) -> list[str]:
    line = line.strip(" \t\r\n")
    return re.split(r" *\t[ \t]*" if "\t" in line else " +", line) if line else []


def _tokens(rows: list[list[str]]) -> list[list[str]]:
    """The rows of the usual width."""
    rows = [row for row in rows if row and not row[0].startswith(("#", "-DOCSTART-"))]
    widths = Counter(map(len, rows)).most_common(1)
    usual = [row for row in rows if len(row) == widths[0][0]]
    return usual if len(usual) >= 0.8 * len(rows) else []


def _is_tag(field: str) -> bool:
    return field in ("O", "B", "I") or bool(PREFIXED.fullmatch(field)) or field.isupper()


def _tag_columns(table: list[list[str]]) -> list[int]:
    """The likeliest first: not phrase chunks, and with the most entities."""
    found = []
    for at in range(len(table[0]) if table and len(table[0]) > 1 else 0):
        tags = [row[at] for row in table[1:] or table]
        outside, prefixed = tags.count("O"), sum(bool(PREFIXED.fullmatch(tag)) for tag in tags)
        bare = 2 * outside > len(tags) and all(map(_is_tag, tags))
        if bare or (prefixed and outside + prefixed >= 0.95 * len(tags)):
            found.append((bool(_CHUNKS & set(tags)), outside, -at))
    return [-at for *_, at in sorted(found)]


def _counts(table: list[list[str]], at: int) -> bool:
    return sum(row[at].isdecimal() for row in table) > 0.9 * len(table)


def _place(wanted: object, width: int, default: int) -> int:
    return int(str(wanted)) if str(wanted).isdecimal() and int(str(wanted)) < width else default
