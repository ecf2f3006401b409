"""Read files of inputs to predict on, a part at a time."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bertsmith.data.columns import choose_columns
from bertsmith.data.questions import find_question_columns
from bertsmith.data.readers import open_table
from bertsmith.data.table import Table, TableReader, cell_text
from bertsmith.errors import InputError, format_list
from bertsmith.recipe import Data

PART_ROWS = 2000
# The columns that make up each of the model's inputs.
Fields = dict[str, list[str]]

log = logging.getLogger(__name__)


@contextmanager
def open_inputs(files: Mapping[str, Path], data: Data) -> Iterator[list[TableReader]]:
    """`files` maps titles to paths."""
    with ExitStack() as stack:
        readers = []
        for title, path in files.items():
            # In a file that is named as a table, a stray comma is a mistake and no sign of prose.
            is_prose = title.lower().removesuffix(".gz").endswith(".txt") and data.text is None
            readers.append(stack.enter_context(open_table(path, title, data, is_prose)))
        yield readers


def read_parts(
    sources: Sequence[TableReader], data: Data, spec: Mapping[str, bool | None], quiet: bool = False
) -> Iterator[tuple[Table, list[dict[str, str] | InputError]]]:
    """Each part, with an input for each row. `spec`: does the model take `questions`? `pairs`?"""
    for source in sources:
        fields = None
        for table in source.iter_chunks(PART_ROWS):
            if not fields:
                fields = _input_columns(table, data, bool(spec["questions"]), spec["pairs"])
                roles = (f"{key} in {format_list(names)}" for key, names in fields.items())
                if not quiet:
                    log.info("Read as %s; %s.", ", ".join(source.read_as), ", ".join(roles))
                    for warning in source.warnings:
                        log.warning("%s", warning)
            yield table, [_row_input(table, fields, row) for row in range(len(table.row_numbers))]


def _input_columns(table: Table, data: Data, questions: bool, pairs: bool | None) -> Fields:
    if not table.columns:
        raise InputError(f"{table.title}, {next(iter(table.row_errors.values()))}")
    only_tokens = "tokens" in table.columns and "text" not in table.columns
    if table.is_token_tagged or (data.text is None and only_tokens):
        return {"text": ["tokens"]}
    if questions:
        passage, question = find_question_columns(table, data)
        text = [passage] if passage else choose_columns(table, data, None, False, False).text
        return {"text": text} | ({"question": [question]} if question else {})
    columns = choose_columns(table, data, labelled=False, pairs=pairs)
    pair = {"text_pair": [columns.text_pair]} if columns.text_pair else {}
    return {"text": columns.text} | pair


def _row_input(table: Table, fields: Fields, index: int) -> dict[str, str] | InputError:
    if index in table.row_errors:
        return InputError(table.row_errors[index])
    texts = {}
    for key, names in fields.items():
        cells = [table.columns[name][index] for name in names if name in table.columns]
        if names == ["tokens"] and isinstance(cells[0], list):
            cells = [" ".join(map(cell_text, cells[0]))]
        if any(isinstance(cell, list | dict | bytes) for cell in cells):
            return InputError(f"`{key}` holds a list, an object or bytes, not text.")
        texts[key] = "\n".join(filter(None, map(cell_text, cells)))
    return texts
