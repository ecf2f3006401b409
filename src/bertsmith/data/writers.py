"""Write rows as CSV, JSON Lines or Parquet, a chunk at a time."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from bertsmith.data.cells import replace_surrogates
from bertsmith.data.table import TableReader, cell_text
from bertsmith.errors import InputError

# str, int, float, bool, [type] for a list, {name: type} for an object, or an Arrow type.
ColumnTypes = Mapping[str, Any]
WriteRows = Callable[[Sequence[Mapping[str, Any]]], None]

_NEGATIVE_NUMBER = re.compile(r"-\d+([.,]\d+)?([eE][+-]?\d+)?")


def format_from_suffix(name: str) -> str | None:
    suffix = Path(name).suffix.lower().replace(".ndjson", ".jsonl")
    return suffix[1:] if suffix in (".csv", ".tsv", ".jsonl", ".parquet") else None


def output_format(name: str) -> str:
    if file_format := format_from_suffix(name):
        return file_format
    raise InputError(f"--output: end {name!r} in .csv, .tsv, .jsonl or .parquet, for its format.")


@contextmanager
def open_writer(path: Path, file_format: str, types: ColumnTypes) -> Iterator[WriteRows]:
    if file_format == "parquet":
        yield from _parquet_writer(path, types)
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        if file_format == "jsonl":
            yield lambda rows: file.writelines(map(_json_line, rows))
        else:
            out = csv.writer(file, delimiter="\t" if file_format == "tsv" else ",")
            out.writerow(map(_escape_formula, types))
            yield lambda rows: out.writerows(map(_escape_formula, map(x.get, types)) for x in rows)


def infer_column_types(readers: Sequence[TableReader]) -> dict[str, Any]:
    """Every column of these files. Ints with floats are floats, and any other mix is text."""
    seen: dict[str, list[Any]] = {}
    for name, kind in chain.from_iterable(map(_cell_types, readers)):
        kinds = seen.setdefault(name, [])
        if kind is not None and kind not in kinds:
            kinds.append(kind)
            if kinds in ([int, float], [float, int]):
                kinds.remove(int)
    return {name: kinds[0] if len(kinds) == 1 else str for name, kinds in seen.items()}


def _cell_types(reader: TableReader) -> Iterator[tuple[str, Any]]:
    if reader.arrow_schema:
        yield from zip(reader.names, reader.arrow_schema.types, strict=True)
        return
    yield from ((name, str) for name in reader.names)
    for row in () if reader.names else reader.rows():
        for name, value in row.cells.items() if isinstance(row.cells, dict) else ():
            # Beyond 2**53, as with some ids, a number would not survive beside a float.
            exact = type(value) in (float, bool) or (type(value) is int and abs(value) < 2**53)
            yield name, type(value) if exact else None if value is None else str


def _escape_formula(value: Any) -> str:
    """With an apostrophe before anything that a spreadsheet would take for a formula."""
    text = _to_text(value)
    return f"'{text}" if _is_formula(text) and not isinstance(value, int | float) else text


def unescape_formula(cell: Any) -> Any:
    return cell[1:] if isinstance(cell, str) and cell[:1] == "'" and _is_formula(cell[1:]) else cell


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@")) and not _NEGATIVE_NUMBER.fullmatch(text)


def _to_text(value: Any) -> str:
    is_nested = isinstance(value, list | dict)
    text = json.dumps(value, ensure_ascii=False, default=str) if is_nested else cell_text(value)
    return str(replace_surrogates(text))


def _json_line(row: Mapping[str, Any]) -> str:
    # JSON has no NaN. Text is escaped, so that no reader takes U+2028 for a line's end.
    finite = {k: None if type(x) is float and not math.isfinite(x) else x for k, x in row.items()}
    return json.dumps(finite, default=str) + "\n"


def _parquet_writer(path: Path, types: ColumnTypes) -> Iterator[WriteRows]:
    import pyarrow.parquet

    def arrow_type(kind: Any) -> Any:
        if isinstance(kind, list):
            return pyarrow.list_(arrow_type(kind[0]))
        if isinstance(kind, dict):
            return pyarrow.struct({name: arrow_type(inner) for name, inner in kind.items()})
        simple = {str: "string", int: "int64", float: "float64", bool: "bool"}
        return pyarrow.type_for_alias(simple[kind]) if isinstance(kind, type) else kind

    def write(rows: Sequence[Mapping[str, Any]]) -> None:
        columns = {name: [row.get(name) for row in rows] for name in types}
        for name in (name for name, kind in types.items() if kind is str):
            columns[name] = [None if x is None else _to_text(x) for x in columns[name]]
        file.write_table(pyarrow.table(columns, schema))

    schema = pyarrow.schema({name: arrow_type(kind) for name, kind in types.items()})
    with pyarrow.parquet.ParquetWriter(path, schema) as file:
        yield write
