"""Read files of inputs to predict on, a part at a time."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from bertsmith.data.columns import Columns, choose_columns
from bertsmith.data.files import opened
from bertsmith.data.table import Source, Table, cell_text
from bertsmith.errors import InputError
from bertsmith.recipe import Data

PART_ROWS = 2000


@contextmanager
def opened_inputs(files: Mapping[str, Path], data: Data) -> Iterator[list[Source]]:
    """`files` maps titles to paths."""

    def prose(title: str) -> bool:
        # Prose has commas, and no header: only the name can say that this is not a table.
        return title.lower().removesuffix(".gz").endswith(".txt") and data.text is None

    with ExitStack() as stack:
        yield [
            stack.enter_context(opened(path, title, data.encoding, prose(title)))
            for title, path in files.items()
        ]


def input_parts(source: Source, data: Data, asks: bool) -> Iterator[tuple[Table, list[Any]]]:
    """Each part, with an input or an InputError for each row. `asks` is for questions."""
    fields = None
    for table in source.parts(PART_ROWS):
        fields = fields or _fields(table, data, asks)
        yield table, [_input(table, fields, place) for place in range(len(table.numbers))]


def _fields(table: Table, data: Data, asks: bool) -> dict[str, list[str]]:
    if not table.columns:
        raise InputError(f"{table.title}, {next(iter(table.problems.values()))}")
    if asks and data.text is None and "context" in table.columns:
        columns = Columns(text=["context"])
    else:
        columns = choose_columns(table, data, labelled=False)
    fields = {"text": columns.text}
    if columns.text_pair:
        fields["text_pair"] = [columns.text_pair]
    if asks and "question" in table.columns:
        fields["question"] = ["question"]
    return fields


def _input(table: Table, fields: Mapping[str, list[str]], place: int) -> Any:
    if place in table.problems:
        return InputError(table.problems[place])
    texts = {}
    for key, names in fields.items():
        cells = [table.columns[name][place] for name in names if name in table.columns]
        if any(isinstance(cell, list | dict | bytes) for cell in cells):
            return InputError(f"`{key}` holds a list, an object or bytes, not text.")
        texts[key] = "\n".join(filter(None, map(cell_text, cells)))
    return texts
