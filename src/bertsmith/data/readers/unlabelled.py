"""Read files of inputs to predict on, a part at a time."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from bertsmith.data.columns import choose_columns
from bertsmith.data.questions import asking_columns
from bertsmith.data.readers import opened
from bertsmith.data.table import Source, Table, cell_text
from bertsmith.errors import InputError, listed
from bertsmith.recipe import Data

PART_ROWS = 2000

log = logging.getLogger(__name__)


class Reads(NamedTuple):
    """What a model takes."""

    questions: bool
    pairs: bool | None


@contextmanager
def opened_inputs(files: Mapping[str, Path], data: Data) -> Iterator[list[Source]]:
    """`files` maps titles to paths."""

    def prose(title: str) -> bool:
        # In a file that is named as a table, a stray comma is a fault and no sign of prose.
        return title.lower().removesuffix(".gz").endswith(".txt") and data.text is None

    with ExitStack() as stack:
        yield [
            stack.enter_context(opened(path, title, data, prose(title)))
            for title, path in files.items()
        ]


def input_parts(
    source: Source, data: Data, reads: Reads, quiet: bool = False
) -> Iterator[tuple[Table, list[Any]]]:
    """Each part, with an input or an InputError for each row."""
    fields = None
    for table in source.parts(PART_ROWS):
        if not fields:
            fields = _fields(table, data, reads)
            roles = (f"{key} in {listed(names)}" for key, names in fields.items())
            if not quiet:
                log.info("Read as %s; %s.", ", ".join(source.manner), ", ".join(roles))
                for warning in source.warnings:
                    log.warning("%s", warning)
        yield table, [_input(table, fields, place) for place in range(len(table.numbers))]


def _fields(table: Table, data: Data, reads: Reads) -> dict[str, list[str]]:
    asks, pairs = reads
    if not table.columns:
        raise InputError(f"{table.title}, {next(iter(table.problems.values()))}")
    if table.settled or (
        data.text is None and {"tokens"} == {"tokens", "text"} & table.columns.keys()
    ):
        return {"text": ["tokens"]}
    if asks:
        passage, question = asking_columns(table, data)
        text = [passage] if passage else choose_columns(table, data, None, False, False).text
        return {"text": text} | ({"question": [question]} if question else {})
    columns = choose_columns(table, data, labelled=False, pairs=pairs)
    fields = {"text": columns.text}
    if columns.text_pair:
        fields["text_pair"] = [columns.text_pair]
    return fields


def _input(table: Table, fields: Mapping[str, list[str]], place: int) -> Any:
    if place in table.problems:
        return InputError(table.problems[place])
    texts = {}
    for key, names in fields.items():
        cells = [table.columns[name][place] for name in names if name in table.columns]
        if names == ["tokens"] and isinstance(cells[0], list):
            cells = [" ".join(map(cell_text, cells[0]))]
        if any(isinstance(cell, list | dict | bytes) for cell in cells):
            return InputError(f"`{key}` holds a list, an object or bytes, not text.")
        texts[key] = "\n".join(filter(None, map(cell_text, cells)))
    return texts
