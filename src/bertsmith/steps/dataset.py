"""From files to checked splits, counting every row that cannot be used. Nothing is stored."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from bertsmith.components import OBJECTIVES
from bertsmith.data.cells import MISSING_VALUES, parse_timestamps, replace_surrogates
from bertsmith.data.column_names import strip_group
from bertsmith.data.columns import Columns, find_column
from bertsmith.data.joining import align_columns
from bertsmith.data.labels import normalize_label
from bertsmith.data.limits import MAX_FIELD_CHARS
from bertsmith.data.readers import read_table
from bertsmith.data.readers.annotations import flatten_records
from bertsmith.data.source_columns import SourceColumns
from bertsmith.data.table import Table, UnusableRowError, cell_text
from bertsmith.errors import InputError, format_list
from bertsmith.objectives import get_objective
from bertsmith.objectives.base import Objective
from bertsmith.objectives.dataset import Dataset, Schema, Split
from bertsmith.objectives.examples import (
    Examples,
    count_classes,
    group_keys,
    has_few_labels,
    hold_out_validation,
    sample_examples,
)
from bertsmith.objectives.label_columns import declared_classes
from bertsmith.recipe import Data

_MAX_DROPPED_FRACTION = 0.2
# By their titles, for messages.
Files = Mapping[str, Path]


def read_training_file(files: Files, data: Data, requested: str | None) -> tuple[Schema, Split]:
    dataset = read_examples(files, data, requested, for_training=True)
    objective = get_objective(dataset.objective)
    schema = Schema(
        objective=objective.name,
        columns=dataset.columns,
        classes=objective.fit_classes(dataset, data),
        pairs=None if objective.takes_question else dataset.columns.text_pair is not None,
    )
    dataset.inspect()
    return schema, dataset


def training_splits(
    files: Files, data: Data, objective: str | None, may_cross_validate: bool = False
) -> tuple[Schema, dict[str, Split]]:
    """The train split, and the validation split when the recipe names no file for it.

    For cross-validation, both are the same list of rows.
    """
    schema, train = read_training_file(files, data, objective)
    splits = {"train": train}
    if may_cross_validate and _suits_cross_validation(schema, train.examples, data):
        train.examples = sample_examples(train.examples, data.max_train_rows)
        train.warnings += single_row_warnings(train.examples, "cross-validation cannot score")
        splits["validation"] = Split(train.examples, sources=train.sources)
    elif data.validation is None:
        train.examples, held_out = hold_out_validation(train.examples)
        held_out = sample_examples(held_out, data.max_eval_rows)
        warnings = _absent_class_warnings(held_out, schema.classes)
        splits["validation"] = Split(held_out, warnings, sources=train.sources)
        if unseen := sorted(set(schema.classes) - count_classes(train.examples).keys()):
            names = format_list(unseen)
            train.warnings.append(f"only validation has rows of {names}, so none is learned.")
    train.examples = sample_examples(train.examples, data.max_train_rows)
    get_objective(schema.objective).fit_schema(schema, train.examples)
    return schema, splits


def _suits_cross_validation(schema: Schema, examples: Examples, data: Data) -> bool:
    if data.validation or data.time is not None or schema.pairs:
        return False
    is_sequence = get_objective(schema.objective).head == "sequence"
    return is_sequence and has_few_labels(examples) and len(set(group_keys(examples))) > 1


def single_row_warnings(examples: Examples, consequence: str) -> list[str]:
    if single := [name for name, count in count_classes(examples).items() if count == 1]:
        these = "that class" if len(single) == 1 else "those classes"
        return [f"only one row has {format_list(single)}, so {consequence} {these}. Add more rows."]
    return []


def scoring_split(files: Files, data: Data, schema: Schema) -> Split:
    dataset = read_examples(files, data, schema.objective, known=schema)
    if get_objective(schema.objective).has_classes:
        dataset.match_classes(schema.classes)
    dataset.inspect()
    dataset.examples = sample_examples(dataset.examples, data.max_eval_rows)
    dataset.warnings += _absent_class_warnings(dataset.examples, schema.classes)
    return dataset


def _absent_class_warnings(examples: Examples, classes: Sequence[str]) -> list[str]:
    present = count_classes(examples)
    if absent := [name for name in classes if name not in present]:
        return [f"no row has the class {format_list(absent)}, so scores leave it out."]
    return []


def read_examples(
    files: Files,
    data: Data,
    objective_name: str | None,
    for_training: bool = False,
    known: Schema | None = None,
) -> Dataset:
    """With no objective, the first file decides. `known` is what training or a model fixed."""
    objective = get_objective(objective_name) if objective_name else None
    dataset, known = None, known or Schema(objective="")
    dropped: dict[str, list[str]] = defaultdict(list)
    several, excluded, first_names = len(files) > 1, 0, dict[str, None]()
    others = f" and {len(files) - 1} more" if several else ""
    for file, (title, path) in enumerate(files.items(), start=1):
        prose = objective is not None and not objective.is_supervised
        table = flatten_records(read_table(path, title, data, prose=prose), data)
        if dataset:
            align_columns(table, dataset.sources[0].title, first_names, dataset.columns, data)
        first_names = first_names or dict.fromkeys(table.columns)
        if objective:
            columns = objective.choose_columns(table, data, known)
        else:
            objective, columns = _detect_objective(table, data)
        known = known.model_copy(update={"columns": columns})
        for name in filter(None, [*columns.text, columns.text_pair]):
            _check_texts(table, name, objective.reads_tokens)
        rows = list(objective.parse_rows(table, columns, data, for_training))
        read_as = _describe(table, columns, objective)
        dataset = dataset or Dataset(
            objective=objective.name, title=title + others, columns=columns, read_as=read_as
        )
        dataset.declared_classes = _class_order(table, columns, data) or dataset.declared_classes
        used = set(objective.used_columns(table, columns))
        _warn_of_spilled_rows(table, used)
        dataset.sources.append(SourceColumns.of(table, used, data))
        extras = _split_columns(table, data, for_training)
        is_json, excluded = "JSON" in table.read_as[0], excluded + len(table.excluded)
        for index, (number, row) in enumerate(zip(table.row_numbers, rows, strict=True)):
            if index in table.excluded:
                row = UnusableRowError(table.excluded[index])
            elif "time" in extras and extras["time"][index] is None:
                row = UnusableRowError("no date")
            if isinstance(row, UnusableRowError):
                dropped[str(row)].append(f"{number} of {title}" if several else str(number))
                continue
            fields = replace_surrogates(row) if is_json else row
            example: Any = {"file": file, "row": number, **fields}
            for key, values in extras.items():
                example[key] = values[index]
            dataset.examples.append(example)
        warnings = [f"{title}: {text}" if several else text for text in table.warnings]
        dataset.warnings = list(dict.fromkeys(dataset.warnings + warnings))
    assert dataset
    assert objective
    _report_dropped(dataset, dropped, excluded)
    objective.finish_reading(dataset)
    return dataset


def _detect_objective(table: Table, data: Data) -> tuple[Objective, Columns]:
    candidates = sorted(OBJECTIVES.values(), key=lambda objective: objective.detection_order)
    name, columns = next(filter(None, (each.detect(table, data) for each in candidates)))
    return OBJECTIVES[name], columns


def _check_texts(table: Table, name: str, allow_lists: bool) -> None:
    refused, lost = (dict, bytes) if allow_lists else (dict, bytes, list), []
    for number, cell in zip(table.row_numbers, table.columns[name], strict=True):
        if isinstance(cell, refused):
            raise InputError(
                f"{table.title}, row {number}: {name!r} holds a list, an object or bytes, not "
                "text. Name another column with --text NAME."
            )
        if isinstance(cell, str) and len(cell) > MAX_FIELD_CHARS:
            raise InputError(
                f"{table.title}, row {number}: {name!r} has more than {MAX_FIELD_CHARS:,} "
                "characters, which is the limit. Split that text."
            )
        if isinstance(cell, str) and len(cell) < 10 and cell in MISSING_VALUES:
            lost.append(number)
    if lost:
        table.warnings.append(
            f"{len(lost):,} texts in {name!r} (row {format_list(lost, 5)}) are only a marker such "
            "as #NAME? or \\N, so the export lost them. Restore or remove those rows."
        )


def _warn_of_spilled_rows(table: Table, used: Collection[str]) -> None:
    """A spreadsheet puts the rest of a text with an unquoted separator into the next columns."""
    # The first column is often an index.
    unnamed = [x for x in list(table.columns)[1:] if table.renamed.get(x) == "" and x not in used]
    rows = zip(table.row_numbers, *(table.columns[x] for x in unnamed), strict=True)
    spilled = [n for n, *cells in rows if "".join(map(cell_text, cells)).strip()] if unnamed else []
    if 0 < len(spilled) < len(table.row_numbers) / 2:
        table.warnings.append(
            f"{len(spilled):,} rows (row {format_list(spilled, 5)}) have cells in columns with no "
            "name, which are not read. Their texts may be cut short there."
        )


def _class_order(table: Table, columns: Columns, data: Data) -> list[str]:
    one_per_column = strip_group(columns.label) if isinstance(columns.label, list) else []
    names = one_per_column or declared_classes(table, columns.label, data)
    return list(map(normalize_label, names))


def _split_columns(table: Table, data: Data, for_training: bool) -> dict[str, list[Any]]:
    """Each row's `group` and `time`, where the recipe names those columns."""
    extras: dict[str, list[Any]] = {}
    if data.group is not None:
        try:
            cells = table.columns[find_column(table, data.group, "data.group")]
            extras["group"] = [normalize_label(cell_text(cell)) for cell in cells]
        except InputError:  # the training file may be the only one with that column
            if for_training:
                raise
            table.warnings.append(
                f"there is no column {data.group!r} for data.group, so intervals take these rows "
                "as independent."
            )
    if for_training and data.time is not None:
        name = find_column(table, data.time, "data.time")
        where = f"{name!r} of {table.title}"
        extras["time"] = parse_timestamps(table.columns[name], data.day_first, where)
    return extras


def _describe(table: Table, columns: Columns, objective: Objective) -> str:
    text, text_pair, label = objective.column_roles
    roles = [f"{text} in {format_list(columns.text)}"]
    if columns.text_pair:
        roles.append(f"{text_pair} in {columns.text_pair!r}")
    if isinstance(columns.label, list):
        roles.append(f"a label in each of {format_list(columns.label, 4)}")
    elif columns.label:
        split = f", split at {columns.label_separator!r}" if columns.label_separator else ""
        roles.append(f"{label} in {columns.label!r}{split}")
    return f"{objective.name} from {', '.join(table.read_as)}; {', '.join(roles)}"


def _report_dropped(dataset: Dataset, dropped: Mapping[str, list[str]], excluded: int) -> None:
    """`excluded` rows were ruled out on purpose, so any number of them is fine."""
    dataset.dropped = sum(map(len, dropped.values()))
    if not dataset.dropped:
        return
    reasons = "; ".join(
        f"{len(rows):,} with {reason} (row {', '.join(rows[:5])}{', …' if len(rows) > 5 else ''})"
        for reason, rows in dropped.items()
    )
    total = dataset.dropped + len(dataset.examples)
    # A few gaps in a short file are no sign of a wrong column.
    if not dataset.examples or dataset.dropped - excluded > max(5, _MAX_DROPPED_FRACTION * total):
        raise InputError(
            f"{dataset.dropped:,} of the {total:,} rows in {dataset.title} cannot be used: "
            f"{reasons}. Check that --text and --label name the right columns, or remove them."
        )
    dataset.warnings.append(f"{dataset.dropped:,} of {total:,} rows were dropped: {reasons}.")
