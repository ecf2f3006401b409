"""Read a file of inputs to predict on."""

import io
from pathlib import Path
from typing import Any

from bertsmith.data.columns import choose_columns
from bertsmith.data.examples import joined_text
from bertsmith.data.files import decode, read_table
from bertsmith.recipe import Data


def read_inputs(path: Path, data: Data, asks: bool) -> list[dict[str, Any]]:
    """`asks` is whether the model answers questions."""
    if path.suffix.lower() == ".txt" and data.text is None:
        # Prose has commas, and no header: only the name can say that this is not a table.
        lines = io.StringIO(decode(path.read_bytes(), str(path), data.encoding), newline=None)
        return [{"text": line.rstrip("\n")} for line in lines]
    table = read_table(path, str(path), data.encoding)
    if asks and data.text is None and "context" in table.columns:
        fields = {"text": ["context"]}
    else:
        columns = choose_columns(table, data, labelled=False)
        fields = {"text": columns.text}
        if columns.text_pair:
            fields["text_pair"] = [columns.text_pair]
    if asks and "question" in table.columns:
        fields["question"] = ["question"]
    cells = [joined_text(table, names) for names in fields.values()]
    return [dict(zip(fields, row, strict=True)) for row in zip(*cells, strict=True)]
