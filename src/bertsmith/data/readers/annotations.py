"""Flatten nested records, such as the exports of Label Studio and Prodigy."""

from collections.abc import Mapping
from typing import Any

from bertsmith.data.table import RecordColumns, Table, cell_text
from bertsmith.recipe import Data

# Objects that are one value, and not a group of columns.
_ATOMIC_KEYS = {"answers", "answer", "choices"}
_PRODIGY_KEYS = {"_input_hash", "_task_hash", "_view_id", "accept", "spans"}


def flatten_records(table: Table, data: Data) -> Table:
    """Label Studio's tasks become rows, and `{"meta": {"team": ...}}` the column `meta.team`."""
    columns = table.columns
    annotations = columns.get("annotations", columns.get("completions"))
    if annotations and all(isinstance(each, dict) for each in columns.get("data", [None])):
        results = list(map(_annotation_values, annotations))
        fields = {name for result in results for name in result or ()}
        # An annotation with no result found nothing, which is not the same as no annotation.
        empty: dict[str, Any] = {name: [] for name in fields}
        pairs = zip(columns["data"], results, strict=True)
        records = [task if result is None else task | empty | result for task, result in pairs]
        table.columns = _to_columns(records, table)
        if len(fields) == 1 and "label" not in table.columns:
            table.columns["label"] = table.columns.pop(fields.pop())
        table.read_as.append("from Label Studio")
        return table
    if "annotation_id" in columns and "lead_time" in columns:  # its JSON-MIN and CSV
        for name in ("annotator", "annotation_id", "lead_time", "created_at", "updated_at"):
            columns.pop(name, None)
        table.read_as.append("from Label Studio")
    if set(map(cell_text, columns.get("answer", [""]))) <= {"accept", "reject", "ignore"}:
        _read_prodigy(table, data)
    for name, cells in list(columns.items()):
        objects = [cell for cell in cells[:100] if isinstance(cell, dict)]
        if objects and _ATOMIC_KEYS.isdisjoint({name}.union(*objects)):
            inner = _to_columns([cell if isinstance(cell, dict) else {} for cell in cells], table)
            del columns[name]
            columns |= {f"{name}.{key}": values for key, values in inner.items()}
    return table


def _read_prodigy(table: Table, data: Data) -> None:
    """Prodigy keeps the rejected suggestions too."""
    columns, answers = table.columns, table.columns["answer"]
    if data.label == "answer":
        return
    one_question = len(set(map(str, columns.get("label", ())))) == 1  # answered yes or no
    # Without its own keys, only in the format that it writes, and only as a guess.
    plausible = "JSON Lines" in table.read_as and data.label is None
    if not (one_question or plausible) and _PRODIGY_KEYS.isdisjoint(columns):
        if "label" in columns and (count := len(answers) - answers.count("accept")):
            table.warnings.append(
                f"{count:,} rows have reject or ignore in 'answer', and are used like the others. "
                "If their labels are wrong, remove them."
            )
        return
    table.read_as.append("from Prodigy")
    kept = ("accept", "reject") if one_question else ("accept",)
    table.excluded = {n: f"the answer {x!r}" for n, x in enumerate(answers) if x not in kept}
    if one_question:
        columns["label"] = columns.pop("answer")
    elif "accept" in columns:
        columns["label"] = columns.pop("accept")
    elif "spans" in columns:  # it leaves the key out where a text has no entities
        columns["spans"] = [cell if cell_text(cell) else [] for cell in columns["spans"]]
        return
    if "spans" in columns and "label" in columns and data.label != "spans":
        del columns["spans"]
        table.warnings.append(
            "the labels are the annotator's choices. To learn the spans, pass --label spans."
        )
    for index in table.excluded if "label" in columns else ():
        columns["label"][index] = None


def _to_columns(records: list[dict[str, Any]], table: Table) -> dict[str, list[Any]]:
    return RecordColumns(records).to_columns(len(records), table.warnings)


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
