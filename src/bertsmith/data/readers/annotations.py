"""Flatten nested records, such as the exports of Label Studio and Prodigy."""

from collections.abc import Mapping
from typing import Any

from bertsmith.data.table import Table

# Objects that are one value, and not a group of columns.
_ATOMIC_KEYS = {"answers", "answer", "choices"}


def flatten_records(table: Table) -> Table:
    """Label Studio's tasks become rows, and `{"meta": {"team": ...}}` the column `meta.team`."""
    columns = table.columns
    annotations = columns.get("annotations", columns.get("completions"))
    if annotations and all(isinstance(each, dict) for each in columns.get("data", [None])):
        results = list(map(_annotation_values, annotations))
        fields = {name for result in results for name in result or ()}
        # An annotation with no result found nothing, which is not the same as no annotation.
        empty: dict[str, Any] = {name: [] for name in fields}
        pairs = zip(columns["data"], results, strict=True)
        records = [data if result is None else data | empty | result for data, result in pairs]
        table.columns = _to_columns(records)
        if len(fields) == 1 and "label" not in table.columns:
            table.columns["label"] = table.columns.pop(fields.pop())
        table.read_as.append("from Label Studio")
        return table
    if "annotation_id" in columns and "lead_time" in columns:  # its JSON-MIN and CSV
        for name in ("annotator", "annotation_id", "lead_time", "created_at", "updated_at"):
            columns.pop(name, None)
        table.read_as.append("from Label Studio")
    if set(map(str, columns.get("answer", [""]))) <= {"accept", "reject", "ignore"}:
        _keep_accepted(table)
    for name, cells in list(columns.items()):
        objects = [cell for cell in cells[:100] if isinstance(cell, dict)]
        if objects and _ATOMIC_KEYS.isdisjoint({name}.union(*objects)):
            inner = _to_columns([cell if isinstance(cell, dict) else {} for cell in cells])
            del columns[name]
            columns |= {f"{name}.{key}": values for key, values in inner.items()}
    return table


def _keep_accepted(table: Table) -> None:
    """Prodigy keeps the rejected suggestions too."""
    columns = table.columns
    if len(set(map(str, columns.get("label", ())))) == 1:  # one question, answered yes or no
        columns["label"] = [None if each == "ignore" else each for each in columns.pop("answer")]
        return
    if "accept" in columns:
        columns["label"] = columns.pop("accept")
    for name in {"label", "spans"} & columns.keys():
        pairs = zip(columns[name], columns["answer"], strict=True)
        columns[name] = [cell if answer == "accept" else None for cell, answer in pairs]


def _to_columns(records: list[dict[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


def _annotation_values(annotations: Any) -> dict[str, Any] | None:
    """The values of the ground truth, or else of the last annotation that was not skipped."""
    submitted = [x for x in annotations or () if isinstance(x, dict) and not x.get("was_cancelled")]
    if not submitted:
        return None
    values: dict[str, Any] = {}
    chosen = next((each for each in submitted if each.get("ground_truth")), submitted[-1])
    for result in chosen.get("result") or ():
        value = result.get("value") if isinstance(result, Mapping) else None
        if not isinstance(value, Mapping):
            continue
        name = str(result.get("from_name", "label"))
        if "start" in value and "labels" in value:
            values.setdefault(name, []).append(value)
        elif "taxonomy" in value:
            values[name] = ["/".join(map(str, path)) for path in value["taxonomy"]]
        elif key := next((key for key in ("choices", "rating", "number") if key in value), None):
            values[name] = value[key]
    return values
