"""What a label column holds: one class, several labels, or a score."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any

from bertsmith.data import column_names
from bertsmith.data.cells import (
    MISSING_VALUES,
    infer_decimal_marks,
    parse_bool,
    parse_literal,
    parse_number,
)
from bertsmith.data.columns import Columns
from bertsmith.data.table import Table, UnusableRowError, cell_text
from bertsmith.errors import InputError, format_list
from bertsmith.recipe import Data

# In order: a name may hold a comma, but hardly a bar or a semicolon. The comma of 1,000 and the
# sign of C# belong to their names.
_SEPARATORS = {"|": r"\|", ";": ";", ",": r"(?<!\d),|,(?!0\d\d\b)", "#": r"(?<=\S)#(?=[^\s#)])"}
EMPTY_LABEL = UnusableRowError("an empty label")
# With this many values or fewer, numbers are taken for classes.
_MAX_NUMERIC_CLASSES = 10


def infer_objective(table: Table, columns: Columns, data: Data) -> str:
    cells = label_cells(table, columns)
    if any(isinstance(cell, list) for cell in cells):
        sizes = Counter(len(cell) for cell in cells if isinstance(cell, list))
        # Annotation tools wrap a single choice in a list too, and leave it empty until then.
        several = max(sizes) > 1 or (isinstance(columns.label, list) and sizes[0])
        return "multi_label" if several else "classification"
    if columns.label_separator:
        return "multi_label"
    counts = Counter(filter(None, (cell_text(cell).strip() for cell in cells)))
    where = f"The labels in {columns.label!r} of {table.title}"
    if not data.decimal and (separator := _list_separator(list(counts), where)):
        columns.label_separator = separator
        return "multi_label"
    mark = data.decimal or infer_decimal_marks(counts)[0]
    values = {text: value for text in counts if (value := parse_number(text, mark)) is not None}
    distinct = set(values.values())
    numeric = sum(counts[text] for text in values) >= 0.9 * counts.total()
    if declared_classes(table, columns.label, data) or not numeric:
        return "classification"
    fractions, many = any(value % 1 for value in distinct), len(distinct) > _MAX_NUMERIC_CLASSES
    scattered = many and max(distinct) - min(distinct) > 2 * len(distinct)
    named_as_score = column_names.normalize(str(columns.label)) in column_names.SCORE_NAMES
    unique = len(distinct) > 2 and 2 * len(distinct) > counts.total()
    if (fractions and (many or unique)) or (many and (named_as_score or (scattered and unique))):
        return "regression"
    if fractions or scattered or (named_as_score and len(distinct) > 2):
        table.warnings.append(
            f"the numbers in {columns.label!r} are taken as classes. If they are "
            "scores, pass --objective regression."
        )
    if words := [text for text in counts if text not in values and text not in MISSING_VALUES]:
        table.warnings.append(
            f"the labels in {columns.label!r} are numbers, except {format_list(words)}, each a "
            "class of its own. If that means no label, leave those cells empty."
        )
    return "classification"


def split_labels(text: str, separator: str | None, literal: bool = False) -> list[str]:
    if not separator:
        return [text]
    pattern = None if literal else _SEPARATORS.get(separator)
    return [part.strip() for part in re.split(pattern or re.escape(separator), text)]


def find_separator(texts: Collection[str]) -> str | None:
    """For labels that are known to be lists."""
    return next((x for x in _SEPARATORS if any(split_labels(t, x)[1:] for t in texts)), None)


def declared_classes(table: Table, column: object, data: Data) -> list[str]:
    return data.label_names or table.class_names.get(str(column), [])


def class_namer(table: Table, columns: Columns, data: Data) -> Callable[[Any], str]:
    """Gives a cell's class: its text, the name of its id, or "" for none."""
    declared = declared_classes(table, columns.label, data)

    def class_name(cell: Any) -> str:
        text = cell_text(cell)
        if text in MISSING_VALUES:
            return ""
        if not declared or (index := parse_number(text)) is None or text in declared:
            return text
        if index == -1:  # how the hub marks an unlabelled row
            return ""
        if index % 1 or not 0 <= index < len(declared):
            raise InputError(
                f"{table.title} has the label {text}, but names for only 0 to {len(declared) - 1}. "
                "Give each a name in data.label_names."
            )
        return declared[int(index)]

    return class_name


def label_cells(table: Table, columns: Columns, parse_lists: bool = True) -> list[Any]:
    """With lists as lists, and several columns as a list of the names whose cell is true."""
    if isinstance(columns.label, list):
        return _indicator_labels(table, columns.label)
    cells = table.columns[str(columns.label)]
    plain = (type(cell) in (str, int) and str(cell)[:1] not in "[{(" for cell in cells)
    if not parse_lists or all(plain):
        return cells
    cells = [_as_list(cell) for cell in cells]
    for row, cell in zip(table.row_numbers, cells, strict=True):
        nested = isinstance(cell, list) and any(isinstance(item, list | dict) for item in cell)
        if nested or isinstance(cell, dict | bytes):
            raise InputError(
                f"{table.title}, row {row}: {columns.label!r} holds {cell!r:.60}, which is not "
                "a label or a list of labels. Name another column with --label."
            )
    vectors = [cell for cell in cells if isinstance(cell, list)]
    sizes = set(map(len, vectors))
    if len(sizes) == 1 and min(sizes) > 2 and all(x in (0, 1) for each in vectors for x in each):
        return [x and [index for index, on in enumerate(x) if on] for x in cells]  # multi-hot
    return cells


def _as_list(cell: Any) -> Any:
    value = parse_literal(cell)
    if isinstance(value, dict) and "choices" in value:  # Label Studio
        return value["choices"]
    if isinstance(value, str) and re.fullmatch(r"\[[^][]*,[^][]*\]", value.strip()):
        return [part.strip() for part in value.strip()[1:-1].split(",")]
    return value


def _indicator_labels(table: Table, names: Sequence[str]) -> list[Any]:
    rows: list[Any] = []
    labels = column_names.strip_group(names)
    columns = {label: table.columns[name] for label, name in zip(labels, names, strict=True)}
    parse = cache(parse_bool)
    for index, row in enumerate(table.row_numbers):
        cells = {label: cell_text(column[index]).strip() for label, column in columns.items()}
        if "-1" in cells.values():  # a row that was left unlabelled
            rows.append(None)
            continue
        for name, cell in cells.items():
            if cell and parse(cell) is None:
                raise InputError(
                    f"{table.title}, row {row}: {name!r} holds {cell!r:.40}, where a label's "
                    "own column needs 1 or 0, true or false. Correct it, or name one label column."
                )
        rows.append(sorted(name for name, cell in cells.items() if parse(cell)))
    if unused := sorted(set(labels).difference(*filter(None, rows))):
        table.warnings.append(f"no row has the label {format_list(unused)}, so it is left out.")
    return rows


def _list_separator(texts: list[str], where: str) -> str | None:
    """A list's parts turn up in other cells too. Those of a name that has a comma in it do not."""
    if all(re.fullmatch(r"\D*\d{1,3}(,\d{3})*\D*", x) for x in texts) and ",0" in "".join(texts):
        return None  # amounts with thousands separators
    if all(re.fullmatch(r"-?\d+(,\d+)?", text) for text in texts):
        return "," if _comma_separates_labels(texts, where) else None
    for separator in _SEPARATORS:
        cells = [set(split_labels(text, separator)) - {""} for text in texts]
        uses = Counter(part for cell in cells for part in cell)
        joined = {part for cell in cells if len(cell) > 1 for part in cell}
        numbers = (parse_number(text, infer_decimal_marks(texts)[0]) for text in texts)
        if not joined or None not in numbers:
            continue
        reused = sum(uses[part] > 1 for part in joined) / len(joined)
        if reused > 0.6:
            return separator
        if reused >= 0.4:
            example = next(text for text, cell in zip(texts, cells, strict=True) if len(cell) > 1)
            raise InputError(
                f"{where}, such as {example!r}, could be lists or the names of classes. Pass "
                "--objective multi_label or --objective classification."
            )
    return None


def _comma_separates_labels(texts: list[str], where: str) -> bool:
    """Whether `2,5` is two labels. Otherwise it is two and a half."""
    pairs = [text.split(",") for text in texts if "," in text]
    if not pairs or any(a == b or b.startswith("0") or a.startswith("-") for a, b in pairs):
        return False
    integer_parts = {text.partition(",")[0] for text in texts}
    if 2 * sum(b in integer_parts for _, b in pairs) <= len(pairs):
        return False
    if len(pairs) > 3 and all(int(a) < int(b) for a, b in pairs) and len({b for _, b in pairs}) > 1:
        return True
    raise InputError(
        f"{where}, such as {','.join(pairs[0])!r}, could be lists or scores with a decimal comma. "
        "Pass --objective multi_label or --objective regression."
    )
