"""Read Parquet, a batch of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from bertsmith.data.readers.archives import check_expansion
from bertsmith.data.table import Row, Source
from bertsmith.errors import InputError

_BATCH_ROWS = 2000


def open_parquet(path: Path, title: str) -> Source:
    import pyarrow.parquet

    def rows() -> Iterator[Row]:
        numbers = count(1)
        options = {"buffer_size": 2**20, "pre_buffer": False}
        with _damage_explained(title), pyarrow.parquet.ParquetFile(path, **options) as file:
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                for cells in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    yield Row(next(numbers), cells)

    with _damage_explained(title):
        schema, about = pyarrow.parquet.read_schema(path), pyarrow.parquet.read_metadata(path)
    sizes = (about.row_group(n).total_byte_size for n in range(about.num_row_groups))
    # A run of equal rows takes no room in the file, but each takes some once it is read.
    check_expansion(max(sum(sizes), 8 * about.num_rows), path.stat().st_size, title)
    source = Source(title, ["Parquet"], schema.names, rows, schema=schema)
    if b"ClassLabel" in (schema.metadata or {}).get(b"huggingface", b""):
        from datasets import ClassLabel, Features

        for name, feature in Features.from_arrow_schema(schema).items():
            feature = getattr(feature, "feature", feature)  # in a list
            if isinstance(feature, ClassLabel):
                source.class_names[name] = list(feature.names)
    return source


@contextmanager
def _damage_explained(title: str) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{title} is damaged or cut short ({error}). Copy it again.") from error
