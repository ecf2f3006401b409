"""Find the columns of a passage and a question by their names."""

from collections.abc import Sequence

from bertsmith.data import column_names
from bertsmith.data.columns import configured_columns
from bertsmith.data.table import Table
from bertsmith.recipe import Data


def find_question_columns(table: Table, data: Data) -> tuple[str | None, str | None]:
    """(passage, question): the recipe's columns, or else those with a usual name."""
    passage, question = (configured_columns(table, data, key) for key in ("text", "text_pair"))
    return (
        next(iter(passage), None) or first_named(table, column_names.PASSAGE_NAMES),
        next(iter(question), None) or first_named(table, column_names.QUESTION_NAMES),
    )


def first_named(table: Table, names: Sequence[str]) -> str | None:
    present = {column_names.normalize(name).replace(" ", "_"): name for name in table.columns}
    return next((present[name] for name in names if name in present), None)
