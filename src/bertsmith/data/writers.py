"""Write rows as CSV, JSON Lines or Parquet, a part at a time."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from bertsmith.data.cells import encodable
from bertsmith.data.table import Source, cell_text
from bertsmith.errors import InputError

# Each column's: str, int, float, bool, [type] for a list, {name: type} for an object, or Arrow's.
Types = Mapping[str, Any]
Write = Callable[[Sequence[Mapping[str, Any]]], None]

_SUFFIXES = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
_NEGATIVE_NUMBER = re.compile(r"-\d+([.,]\d+)?([eE][+-]?\d+)?")


def format_named(name: str) -> str | None:
    return _SUFFIXES.get(Path(name).suffix.lower())


def format_of(name: str) -> str:
    if kind := format_named(name):
        return kind
    raise InputError(f"--output: end {name!r} in .csv, .tsv, .jsonl or .parquet, for its format.")


def writer(path: Path, kind: str, types: Types) -> AbstractContextManager[Write]:
    if kind == "parquet":
        return _parquet(path, types)
    return _json_lines(path) if kind == "jsonl" else _csv(path, list(types), kind == "tsv")


def column_types(sources: Sequence[Source]) -> dict[str, Any]:
    """Every column of these files. One of mixed types is text."""
    seen: dict[str, list[Any]] = {}
    for source in sources:
        for name, kind in _typed_cells(source):
            if kind not in seen.setdefault(name, []):
                seen[name].append(kind)
    types = {}
    for name, found in seen.items():
        kinds = [kind for kind in found if kind is not None]
        numbers = len(kinds) == 2 and int in kinds and float in kinds
        types[name] = float if numbers else kinds[0] if len(kinds) == 1 else str
    return types


def _typed_cells(source: Source) -> Iterator[tuple[str, Any]]:
    if source.schema:
        yield from zip(source.names, source.schema.types, strict=True)
        return
    yield from ((name, str) for name in source.names)
    for row in source.rows() if source.typed_by_row else ():
        for name, value in row.cells.items() if isinstance(row.cells, dict) else ():
            # Beyond 2**53, as with some ids, a number would not survive beside a float.
            exact = type(value) in (float, bool) or (type(value) is int and abs(value) < 2**53)
            yield name, type(value) if exact else None if value is None else str


@contextmanager
def _csv(path: Path, names: list[str], tabs: bool) -> Iterator[Write]:
    with path.open("w", encoding="utf-8", newline="") as file:
        lines = csv.writer(file, delimiter="\t" if tabs else ",")
        lines.writerow(map(_inert, names))
        yield lambda rows: lines.writerows([_inert(row.get(n)) for n in names] for row in rows)


def _inert(value: Any) -> str:
    """With an apostrophe before anything that a spreadsheet would take for a formula."""
    text = _as_text(value)
    if isinstance(value, int | float) or _NEGATIVE_NUMBER.fullmatch(text):
        return text
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _as_text(value: Any) -> str:
    nested = isinstance(value, list | dict)
    text = json.dumps(value, ensure_ascii=False, default=str) if nested else cell_text(value)
    return str(encodable(text))


@contextmanager
def _json_lines(path: Path) -> Iterator[Write]:
    def line(row: Mapping[str, Any]) -> str:
        # JSON has no NaN. Text is escaped, so that no reader takes U+2028 for a line's end.
        plain = {
            k: None if type(x) is float and not math.isfinite(x) else x for k, x in row.items()
        }
        return json.dumps(plain, default=str) + "\n"

    with path.open("w", encoding="utf-8") as file:
        yield lambda rows: file.writelines(map(line, rows))


@contextmanager
def _parquet(path: Path, types: Types) -> Iterator[Write]:
    import pyarrow
    import pyarrow.parquet

    def arrow(kind: Any) -> Any:
        if isinstance(kind, list):
            return pyarrow.list_(arrow(kind[0]))
        if isinstance(kind, dict):
            return pyarrow.struct({name: arrow(inner) for name, inner in kind.items()})
        simple = {str: "string", int: "int64", float: "float64", bool: "bool"}
        return pyarrow.type_for_alias(simple[kind]) if isinstance(kind, type) else kind

    def write(rows: Sequence[Mapping[str, Any]]) -> None:
        columns = {name: [row.get(name) for row in rows] for name in types}
        for name in (name for name, kind in types.items() if kind is str):
            columns[name] = [None if x is None else _as_text(x) for x in columns[name]]
        file.write_table(pyarrow.table(columns, schema))

    schema = pyarrow.schema({name: arrow(kind) for name, kind in types.items()})
    with pyarrow.parquet.ParquetWriter(path, schema) as file:
        yield write
