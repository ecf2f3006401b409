"""Turn a split's files into examples, counting every row that cannot be used."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bertsmith.data import labels
from bertsmith.data.cells import encodable
from bertsmith.data.columns import Columns, choose_columns, find_column
from bertsmith.data.dates import moments
from bertsmith.data.entities import by_sentence, entity_columns, entity_examples
from bertsmith.data.limits import FIELD_CHARACTERS
from bertsmith.data.questions import question_columns, question_examples
from bertsmith.data.readers import read_table
from bertsmith.data.readers.annotations import flattened
from bertsmith.data.table import Table, UnusableError, cell_text
from bertsmith.data.targets import class_names, infer_objective, targets_of
from bertsmith.errors import InputError, listed
from bertsmith.recipe import Data

# Every example has `file` and `row`. Then, by objective:
#   classification, multi_label, regression: `text`, `text_pair`, and `label`, `labels` or `value`
#   ner: `text`, `entities` as spans of characters, and `words` if the file had tokens
#   qa: `id`, `question`, `context`, `answers` and `answer_start`
#   masked_lm: `text`
Example = dict[str, Any]

MOST_DROPPED = 0.2

_TOTAL = re.compile(r"(?i)((grand )?totale?s?|sum(me|a)?|gesamt|average|итого|合计|合計):?")
_NO_TEXT = UnusableError("an empty text")


@dataclass
class Reading:
    objective: str
    title: str
    columns: Columns
    # How the first file was read, in one line.
    manner: str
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
    pairs: bool | None = None,
) -> Reading:
    """`files` maps titles, for messages, to paths. `like` holds the training file's columns."""
    reading = None
    dropped: dict[str, list[str]] = defaultdict(list)
    others = f" and {len(files) - 1} more files" if len(files) > 1 else ""
    for file, (title, path) in enumerate(files.items(), start=1):
        table = flattened(read_table(path, title, data, prose=objective == "masked_lm"))
        objective, like = _understand(table, data, objective, like, pairs)
        rows = _rows(table, like, data, objective, for_training)
        reading = reading or Reading(
            objective, title + others, like, _manner(table, like, objective)
        )
        reading.declared_classes = _declared(table, like, data) or reading.declared_classes
        extras = _for_cutting(table, data) if for_training else _for_intervals(table, data)
        mended = "JSON" in table.manner[0]
        for place, (number, row) in enumerate(zip(table.numbers, rows, strict=True)):
            if "time" in extras and extras["time"][place] is None:
                row = UnusableError("no date")
            if isinstance(row, UnusableError):
                dropped[str(row)].append(f"{number} of file {file}" if others else str(number))
                continue
            example = {"file": file, "row": number, **(encodable(row) if mended else row)}
            for key, values in extras.items():
                example[key] = values[place]
            reading.examples.append(example)
        reading.warnings = list(dict.fromkeys(reading.warnings + table.warnings))
    assert reading is not None
    _count_dropped(reading, dropped)
    if reading.objective == "qa":
        _settle_questions(reading)
    return reading


def _understand(
    table: Table, data: Data, objective: str | None, like: Columns | None, pairs: bool | None
) -> tuple[str, Columns]:
    if objective in (None, "qa") and not table.settled:  # noqa: SIM102
        if columns := question_columns(table, data, stated=objective == "qa"):
            return "qa", columns
    if objective in (None, "ner") and (columns := entity_columns(by_sentence(table, data), data)):
        return "ner", columns
    if objective == "masked_lm":
        if table.settled:
            table.columns = {"text": [" ".join(tokens) for tokens in table.columns["tokens"]]}
        return objective, choose_columns(table, data, like, labelled=False, pairs=False)
    if objective == "ner":
        raise InputError(
            f"None of the columns of {table.title} ({listed(table.columns)}) holds entities. Give "
            "a tag for each token, or a list of [start, end, label] spans."
        )
    if table.settled:
        raise InputError(
            f"{table.title} has a tag for each token, which is for ner and not {objective}. If it "
            "is a plain table, pass --set data.format=delimited."
        )
    columns = choose_columns(table, data, like, pairs=pairs)
    return objective or infer_objective(table, columns, data), columns


def _rows(
    table: Table, columns: Columns, data: Data, objective: str, for_training: bool
) -> Iterable[Any]:
    for name in filter(None, [*columns.text, columns.text_pair]):
        _check_texts(table, name, lists=objective == "ner")
    if objective == "qa":
        return question_examples(table, columns, data, for_training)
    if objective == "ner":
        return entity_examples(table, columns, data)
    if objective == "masked_lm":
        return ({"text": x} if x.strip() else _NO_TEXT for x in _joined(table, columns.text))
    return _labelled(table, columns, targets_of(table, columns, data, objective))


def _check_texts(table: Table, name: str, lists: bool) -> None:
    refused = (dict, bytes) if lists else (dict, bytes, list)
    for number, cell in zip(table.numbers, table.columns[name], strict=True):
        if isinstance(cell, refused):
            raise InputError(
                f"{table.title}, row {number}: {name!r} holds a list, an object or bytes, not "
                "text. Name another column with --text NAME."
            )
        if isinstance(cell, str) and len(cell) > FIELD_CHARACTERS:
            raise InputError(
                f"{table.title}, row {number}: {name!r} has more than {FIELD_CHARACTERS:,} "
                "characters, which is the limit. Split that text."
            )


def _joined(table: Table, names: Sequence[str]) -> Iterator[str]:
    rows = zip(*(table.columns[name] for name in names), strict=True)
    return ("\n".join(filter(None, map(cell_text, cells))) for cells in rows)


def _labelled(table: Table, columns: Columns, targets: Iterable[Any]) -> Iterator[Any]:
    seconds = _joined(table, [columns.text_pair]) if columns.text_pair else None
    rows = zip(table.numbers, _joined(table, columns.text), targets, strict=True)
    for number, text, target in rows:
        pair = next(seconds) if seconds else None
        if not text.strip() or (pair is not None and not pair.strip()):
            yield _NO_TEXT
        elif number == table.numbers[-1] and _TOTAL.fullmatch(text.strip()):
            yield UnusableError("the sheet's total")
        elif isinstance(target, UnusableError):
            yield target
        else:
            yield {"text": text, "text_pair": pair, **target}


def _declared(table: Table, columns: Columns, data: Data) -> list[str]:
    own = columns.label if isinstance(columns.label, list) else []
    return [labels.tidy(name) for name in own or class_names(table, columns.label, data)]


def _for_cutting(table: Table, data: Data) -> dict[str, list[Any]]:
    extras = _groups(table, data)
    if data.time is not None:
        name = find_column(table, data.time, "data.time")
        extras["time"] = moments(table.columns[name], data.day_first, f"{name!r} of {table.title}")
    return extras


def _for_intervals(table: Table, data: Data) -> dict[str, list[Any]]:
    try:
        return _groups(table, data)
    except InputError:  # the training file may be the only one with that column
        table.warnings.append(
            f"there is no column {data.group!r} for data.group, so intervals take these rows as "
            "independent."
        )
        return {}


def _groups(table: Table, data: Data) -> dict[str, list[Any]]:
    if data.group is None:
        return {}
    cells = table.columns[find_column(table, data.group, "data.group")]
    return {"group": [labels.tidy(cell_text(cell)) for cell in cells]}


def _manner(table: Table, columns: Columns, objective: str) -> str:
    first, second = ("passage", "question") if objective == "qa" else ("text", "second text")
    roles = [f"{first} in {listed(columns.text)}"]
    if columns.text_pair:
        roles.append(f"{second} in {columns.text_pair!r}")
    if isinstance(columns.label, list):
        roles.append(f"a label in each of {listed(columns.label, 4)}")
    elif columns.label:
        kinds = {"qa": "answer", "ner": "entities", "regression": "score", "multi_label": "labels"}
        split = f", split at {columns.label_separator!r}" if columns.label_separator else ""
        roles.append(f"{kinds.get(objective, 'label')} in {columns.label!r}{split}")
    return f"{objective} from {', '.join(table.manner)}; {', '.join(roles)}"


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
