"""A file's rows, before any column has a meaning."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Table:
    title: str
    columns: dict[str, list[Any]]
    # Each row's number as its owner sees it: in a spreadsheet, the header is row 1.
    numbers: list[int]
    # For columns of class ids, the names that the file itself gives them.
    class_names: dict[str, list[str]] = field(default_factory=dict)
    has_header: bool = True


def cell_text(value: Any) -> str:
    """A cell as text. Only a real null is empty: `NA`, `null` and `None` are words."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None or value != value else str(value)
