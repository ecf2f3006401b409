"""Write rows that have no file of their own as Parquet, whose bytes depend on the values alone."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

# Pages and row groups follow the batches, so every source must use this size.
BATCH_ROWS = 10_000
_SURROGATE = re.compile("[\ud800-\udfff]")


def write_parquet(
    path: Path,
    schema: Any,
    batches: Iterable[Any],
    origin: str,
    class_names: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """`origin` is how `Read as` describes it. Class names are stored as `datasets` stores them."""
    from pyarrow import parquet

    features = {
        x: {"names": list(y), "_type": "ClassLabel"} for x, y in (class_names or {}).items()
    }
    metadata = {
        "bertsmith": json.dumps({"format_version": 1, "origin": origin}),
        "huggingface": json.dumps({"info": {"features": features}}),
    }
    # Without dictionaries a file never expands to more than the readers allow.
    options = {"use_dictionary": False, "compression": "snappy", "write_statistics": False}
    with parquet.ParquetWriter(path, schema.with_metadata(metadata), **options) as writer:
        for batch in batches:
            writer.write_table(batch.combine_chunks())


def to_array(values: Any) -> Any:
    """Python's values as Arrow's. If they have no one type they become text, as in a CSV file."""
    import pyarrow

    try:
        return pyarrow.array(values, from_pandas=True)
    except (pyarrow.ArrowException, OverflowError, UnicodeError, TypeError):
        return pyarrow.array(map(to_text, values), pyarrow.string())


def to_text(value: Any) -> str | None:
    """Lists and objects become JSON, which the readers parse in any cell."""
    if value is None or (isinstance(value, float) and value != value):
        return None
    if isinstance(value, bool | list | tuple | dict) or hasattr(value, "tolist"):
        value = json.dumps(value, ensure_ascii=False, default=_to_json)
    return _SURROGATE.sub("\ufffd", str(value))


def _to_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
