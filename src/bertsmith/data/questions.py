"""Find the columns of a passage and a question by their names."""

from collections.abc import Sequence

from bertsmith.data import column_names
from bertsmith.data.columns import configured_columns
from bertsmith.data.table import Table
from bertsmith.recipe import Data


def find_question_columns(table: Table, data: Data) -> tuple[str | None, str | None]:
    passage = named_column(table, data, "text", column_names.PASSAGE_NAMES)
    return passage, named_column(table, data, "text_pair", column_names.QUESTION_NAMES)


def named_column(table: Table, data: Data, key: str, names: Sequence[str]) -> str | None:
    """The recipe's `data.KEY`, or else a column with one of the usual names."""
    return next(iter(configured_columns(table, data, key)), None) or first_named(table, names)


def first_named(table: Table, names: Sequence[str]) -> str | None:
    present = {column_names.normalize(name).replace(" ", "_"): name for name in table.columns}
    return next((present[name] for name in names if name in present), None)
