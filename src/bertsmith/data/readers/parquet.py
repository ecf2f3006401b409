"""Read Parquet, a batch of rows at a time."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

from bertsmith.data.readers.archives import check_expansion, explain_corruption
from bertsmith.data.table import RawRow, TableReader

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
    sizes = (metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups))
    # A run of equal rows takes no room in the file, but each takes some once it is read.
    check_expansion(max(sum(sizes), 8 * metadata.num_rows), path.stat().st_size, title)
    reader = TableReader(title, ["Parquet"], schema.names, rows, arrow_schema=schema)
    if b"ClassLabel" in (schema.metadata or {}).get(b"huggingface", b""):
        from datasets import ClassLabel, Features

        for name, feature in Features.from_arrow_schema(schema).items():
            feature = getattr(feature, "feature", feature)  # in a list
            if isinstance(feature, ClassLabel):
                reader.class_names[name] = list(feature.names)
    return reader
