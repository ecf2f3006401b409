"""Read Parquet, a batch of rows at a time."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from bertsmith.data.readers.archives import check_expansion, exceeds_expansion, explain_corruption
from bertsmith.data.table import RawRow, TableReader, unique_names

_BATCH_ROWS = 2000
_LAZY = {"buffer_size": 2**20, "pre_buffer": False}


def open_parquet(path: Path, title: str) -> TableReader:
    from pyarrow import ArrowException, parquet

    def rows() -> Iterator[RawRow]:
        numbers = count(1)
        with explain_corruption(title, ArrowException), parquet.ParquetFile(path, **_LAZY) as file:
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                for cells in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    yield RawRow(next(numbers), cells)

    with explain_corruption(title, ArrowException):
        schema, metadata = parquet.read_schema(path), parquet.read_metadata(path)
        size = _expanded_size(path, metadata)
    check_expansion(size, path.stat().st_size, title)
    names, renamed = unique_names(schema.names)
    notes = schema.metadata or {}
    # A snapshot of a DataFrame or a query says which.
    origin = _load_object(notes.get(b"bertsmith")).get("origin", "Parquet")
    reader = TableReader(title, [str(origin)], names, rows, arrow_schema=schema, renamed=renamed)
    with suppress(AttributeError, KeyError, TypeError):  # another writer's metadata
        for name, feature in _load_object(notes.get(b"huggingface"))["info"]["features"].items():
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if feature.get("_type") == "ClassLabel":
                reader.class_names[name] = list(map(str, feature["names"]))
    return reader


def _load_object(content: bytes | None) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(content or b"{}"), dict):
            return value
    return {}


def _expanded_size(path: Path, metadata: Any) -> int:
    """In bytes, without expanding anything. A repeated value takes no room in the file."""
    from pyarrow import parquet

    groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
    chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
    size = sum(group.total_byte_size for group in groups)
    size = max(
        size, 8 * max((chunk.num_values for chunk in chunks), default=0), 8 * metadata.num_rows
    )
    texts = (x for x in chunks if x.physical_type == "BYTE_ARRAY" and x.has_dictionary_page)
    columns = sorted({chunk.path_in_schema for chunk in texts})
    if not columns or exceeds_expansion(size, path.stat().st_size):
        return int(size)
    with parquet.ParquetFile(path, read_dictionary=columns, **_LAZY) as file:
        batches = file.iter_batches(50 * _BATCH_ROWS, columns=columns, use_threads=False)
        return max(int(size), sum(_text_bytes(x) for batch in batches for x in batch.columns))


def _text_bytes(array: Any) -> int:
    from pyarrow import compute, types

    if types.is_dictionary(array.type):
        return int(
            compute.sum(compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0
        )
    if types.is_struct(array.type):
        return sum(map(_text_bytes, array.flatten()))
    return _text_bytes(array.values) if types.is_nested(array.type) else 0
