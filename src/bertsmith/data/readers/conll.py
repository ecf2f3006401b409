"""Read a token a line with its tag, and a blank line between sentences."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain

from bertsmith.data.readers.text import TextFile
from bertsmith.data.table import RawRow, TableReader
from bertsmith.data.tags import PREFIXED_TAG
from bertsmith.errors import InputError
from bertsmith.recipe import Data

_CHUNK_TAGS = {"B-NP", "I-NP", "B-VP", "I-VP", "B-PP"}


def looks_like_conll(head: str) -> bool:
    rows = [_split_fields(line) for line in re.split(r"\r\n?|\n", head.strip())[:3000]]
    # Without blank lines, a long file has its sentences' numbers in a column: it is a table.
    if len(rows) > 200 and all(rows):
        return False
    table = _token_rows(rows)
    single_words = sum(" " not in "".join(row) for row in table) >= 0.95 * len(table)
    return single_words and bool(_tag_columns(table)) and (not all(rows) or len(table[0]) == 2)


def has_token_lines(head: str) -> bool:
    """Sentences of single words with blank lines between, whatever the other fields hold."""
    blocks = [x.splitlines() for x in re.split(r"\n\s*\n", head.strip())[:200]]
    sentences = [[_split_fields(x) for x in block if not x.startswith("#")] for block in blocks]
    rows = _token_rows([row for sentence in sentences for row in sentence])
    if len(blocks) < 5 or not 3 * len(blocks) <= len(rows) <= 100 * len(blocks) or len(rows[0]) < 2:
        return False
    if sum(" " in "".join(row) or "," in row[-1][1:] for row in rows) > 0.05 * len(rows):
        return False
    # A table of words may be grouped by class, or number its sentences.
    for field in range(len(rows[0])):
        values = [{row[field] for row in rows if field < len(row)} for rows in sentences]
        if max(map(len, values)) == 1 and len(set().union(*values)) > 1:
            return False
    return True


def open_conll(text: TextFile, data: Data) -> TableReader:
    table = _token_rows([_split_fields(line) for line in re.split(r"\r\n?|\n", text.head(300_000))])
    width = len(table[0]) if table else 0
    tag_field = _field_index(data.label, width, next(iter(_tag_columns(table)), width - 1))
    digits = Counter(i for row in table for i, cell in enumerate(row) if cell.isdecimal())
    word_fields = (i for i in range(width) if i != tag_field and digits[i] <= 0.9 * len(table))
    token_field = _field_index(data.text, width, next(word_fields, 0))
    if width < 2:
        raise InputError(f"{text.title} is not in CoNLL's layout of a token and its tag a line.")

    # WikiANN writes its language before every token.
    languages = {row[token_field][:3] for row in table}
    prefix = min(languages) if len(languages) == 1 and min(languages).endswith(":") else ""

    tabbed = text.head(300_000).count("\t") >= len(table)

    def rows() -> Iterator[RawRow]:
        sentence: list[list[str]] = []
        first_line, error = 0, None
        for number, line in enumerate(chain(text.lines(), [""]), start=1):
            fields = _split_fields(line)
            if not fields and sentence:
                tokens = [row[token_field].removeprefix(prefix) for row in sentence]
                tags = [row[tag_field] for row in sentence]
                yield RawRow(first_line, {"tokens": tokens, "tags": tags}, error)
                sentence, error = [], None
            is_token = len(fields) >= width and _is_tag(fields[tag_field - width])
            is_metadata = line.startswith("# ") and (" = " in line or tabbed > ("\t" in line))
            is_comment = line.startswith("#") and not sentence and (is_metadata or not is_token)
            is_header = number == 1 and not is_token and len(fields) == width
            if not fields or fields[0] == "-DOCSTART-" or is_comment or is_header:
                continue
            first_line = first_line if sentence else number
            if len(fields) == 1 and _is_tag(fields[0]) and line[0].isspace():
                fields = ["", *fields]  # a token that is only a space
            elif len(fields) > width and token_field == 0 and is_token:
                fields = [" ".join(fields[: 1 - width]), *fields[1 - width :]]
            line_error = text.decoding_error(line)
            if line_error or len(fields) != width:
                line_error = line_error or "expected a token and its tag."
                error, fields = error or f"line {number}: {line_error}", [""] * width
            sentence.append(fields)

    read_as = ["CoNLL", f"tokens in field {token_field}", f"tags in field {tag_field}"]
    return TableReader(text.title, read_as, ["tokens", "tags"], rows, is_token_tagged=True)


def _split_fields(line: str) -> list[str]:
    line = line.strip(" \t\r\n")
    return re.split(r" *\t[ \t]*" if "\t" in line else " +", line) if line else []


def _token_rows(rows: list[list[str]]) -> list[list[str]]:
    """The rows of the usual width."""
    rows = [row for row in rows if row and not row[0].startswith(("#", "-DOCSTART-"))]
    widths = Counter(map(len, rows)).most_common(1)
    usual = [row for row in rows if len(row) == widths[0][0]]
    return usual if len(usual) >= 0.8 * len(rows) else []


def _is_tag(field: str) -> bool:
    return field in ("O", "B", "I") or bool(PREFIXED_TAG.fullmatch(field)) or field.isupper()


def _tag_columns(table: list[list[str]]) -> list[int]:
    """The likeliest first: not phrase chunks, and with the most entities."""
    ranked = []
    for field in range(len(table[0]) if table and len(table[0]) > 1 else 0):
        tags = [row[field] for row in table[1:] or table]
        outside, prefixed = tags.count("O"), sum(bool(PREFIXED_TAG.fullmatch(tag)) for tag in tags)
        bare = 2 * outside > len(tags) and all(map(_is_tag, tags))
        if bare or (prefixed and outside + prefixed >= 0.95 * len(tags)):
            ranked.append((bool(_CHUNK_TAGS & set(tags)), outside, -field))
    return [-field for *_, field in sorted(ranked)]


def _field_index(configured: object, width: int, default: int) -> int:
    text = str(configured)
    return int(text) if text.isdecimal() and int(text) < width else default
