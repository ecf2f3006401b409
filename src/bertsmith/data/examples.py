"""Turn a split's files into examples, counting every row that cannot be used."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bertsmith.data import labels
from bertsmith.data.columns import Columns, choose_columns, find_column
from bertsmith.data.files import read_table
from bertsmith.data.questions import UnusableError, has_questions, question_examples
from bertsmith.data.table import Table, cell_text
from bertsmith.errors import InputError
from bertsmith.recipe import Data

# Every example has `file` and `row`. Classification adds `text`, `text_pair` and `label`; question
# answering adds `id`, `question`, `context`, `answers` and `answer_start`.
Example = dict[str, Any]

MOST_DROPPED = 0.2

_FRACTION = re.compile(r"[+-]?\d*[.,]\d+")
_LIST = re.compile(r"\[\s*(['\"].*['\"]|[\d,\s]+)\s*\]")
_NUMBER_LIST = re.compile(r"\d+([,;|] ?\d+)+")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass
class Reading:
    objective: str
    title: str
    columns: Columns | None = None
    examples: list[Example] = field(default_factory=list)
    dropped: int = 0
    # The order of classes, when the file itself declares one.
    declared_classes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_examples(
    files: Mapping[str, Path],
    data: Data,
    objective: str | None,
    like: Columns | None = None,
    for_training: bool = False,
) -> Reading:
    """`files` maps titles, for messages, to paths. `like` holds the training file's columns."""
    reading = None
    dropped: dict[str, list[str]] = defaultdict(list)
    for file, (title, path) in enumerate(files.items(), start=1):
        table = read_table(path, title, data.encoding)
        if reading is None:
            inferred = "qa" if has_questions(table) and data.label is None else "classification"
            others = f" and {len(files) - 1} more files" if len(files) > 1 else ""
            reading = Reading(objective or inferred, title + others)
        if reading.objective == "qa":
            rows = question_examples(table, for_training)
        else:
            like = reading.columns = choose_columns(table, data, like)
            rows = _labelled_examples(table, like, reading, stated=objective is not None)
        cut_by = data.group if for_training else None
        groups = None if cut_by is None else table.columns[find_column(table, cut_by, "data.group")]
        for place, (number, row) in enumerate(zip(table.numbers, rows, strict=True)):
            if isinstance(row, UnusableError):
                dropped[str(row)].append(f"{number} of file {file}" if others else str(number))
                continue
            if groups:
                row["group"] = cell_text(groups[place]).strip()
            reading.examples.append({"file": file, "row": number, **_encodable(row)})
    assert reading is not None

    _count_dropped(reading, dropped)
    if reading.objective == "qa":
        _settle_questions(reading)
    return reading


def rename_labels(reading: Reading, names: Mapping[str, str], warnings: Sequence[str]) -> None:
    for example in reading.examples:
        example["label"] = names[example["label"]]
    reading.warnings += warnings


def joined_text(table: Table, columns: Sequence[str]) -> list[str]:
    for name in columns:
        if any(isinstance(value, list | dict | bytes) for value in table.columns[name]):
            raise InputError(
                f"The column {name!r} of {table.title} holds lists, objects or bytes, not text. "
                "Name another with --text NAME."
            )
    rows = zip(*(table.columns[name] for name in columns), strict=True)
    return ["\n".join(filter(None, map(cell_text, cells))) for cells in rows]


def _labelled_examples(
    table: Table, columns: Columns, reading: Reading, stated: bool
) -> list[Example | UnusableError]:
    assert columns.label is not None
    values = table.columns[columns.label]
    if names := table.class_names.get(columns.label):
        reading.declared_classes = [labels.tidy(name) for name in names]
        by_id = dict(enumerate(names))  # the hub marks an unlabelled row with -1
        values = [by_id.get(value) for value in values]
    _refuse_other_objectives(values, columns.label, table, stated)
    texts = joined_text(table, columns.text)
    pairs = joined_text(table, [columns.text_pair]) if columns.text_pair else [None] * len(texts)

    rows: list[Example | UnusableError] = []
    for text, pair, label in zip(texts, pairs, map(cell_text, values), strict=True):
        if not text.strip() or (pair is not None and not pair.strip()):
            rows.append(UnusableError("an empty text"))
        elif not label.strip():
            rows.append(UnusableError("an empty label"))
        elif table.has_header and [text, label] == [*columns.text, columns.label]:
            rows.append(UnusableError("the header again"))
        else:
            rows.append({"text": text, "text_pair": pair, "label": label})
    return rows


def _refuse_other_objectives(values: list[Any], name: str, table: Table, stated: bool) -> None:
    """Scores and lists of tags would otherwise pass for a great many classes."""
    distinct = {labels.tidy(cell_text(value)) for value in values}
    where = f"The labels in {name!r} of {table.title}"
    anyway = "To take each value as one class, pass --objective classification."
    if any(isinstance(value, list | dict) for value in values):
        raise InputError(
            f"{where} are lists, which are not supported yet. Give each row one class."
        )
    if stated:
        return
    if any(_LIST.fullmatch(label) or _NUMBER_LIST.fullmatch(label) for label in distinct):
        raise InputError(
            f"{where} look like lists or scores, which are not supported yet. {anyway}"
        )
    if len(distinct) > 10 and any(map(_FRACTION.fullmatch, distinct)):
        raise InputError(f"{where} look like scores, and regression is not supported yet. {anyway}")


def _encodable(row: Example) -> Example:
    """JSON can hold half of an emoji, which UTF-8 cannot. One character stands in for one."""

    def mended(value: Any) -> Any:
        if isinstance(value, list):
            return [mended(item) for item in value]
        return without_surrogates(value) if isinstance(value, str) else value

    return {key: mended(value) for key, value in row.items()}


def without_surrogates(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _count_dropped(reading: Reading, dropped: Mapping[str, list[str]]) -> None:
    reading.dropped = sum(map(len, dropped.values()))
    if not reading.dropped:
        return
    reasons = "; ".join(
        f"{len(rows):,} with {reason} (row {', '.join(rows[:5])}{', …' if len(rows) > 5 else ''})"
        for reason, rows in dropped.items()
    )
    total = reading.dropped + len(reading.examples)
    # A few gaps in a short file are no sign of a wrong column.
    if not reading.examples or reading.dropped > max(5, MOST_DROPPED * total):
        raise InputError(
            f"{reading.dropped:,} of the {total:,} rows in {reading.title} cannot be used: "
            f"{reasons}. Check that --text and --label name the right columns, or remove them."
        )
    reading.warnings.append(f"{reading.dropped:,} of {total:,} rows were dropped: {reasons}.")


def _settle_questions(reading: Reading) -> None:
    examples = reading.examples
    if moved := [example["row"] for example in examples if example.pop("moved")]:
        reading.warnings.append(
            f"{len(moved):,} answers were not at their answer_start, and were found in the passage "
            f"instead (row {', '.join(map(str, moved[:5]))})."
        )
    ids = {example["id"] for example in examples}
    if len(ids) < len(examples) or "" in ids:
        if ids != {""}:
            reading.warnings.append("question ids repeat or are missing, so rows are numbered.")
        for example in examples:
            example["id"] = f"{example['file']}-{example['row']}"
