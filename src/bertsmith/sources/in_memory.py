"""A DataFrame, an Arrow table or a `datasets.Dataset`, as a snapshot in the store.

The recipe holds only the snapshot's address, so it can go to Prefect's server and to a pool.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bertsmith.errors import InputError, format_list
from bertsmith.recipe.tables import libraries_of
from bertsmith.sources.base import Exclude, Source, exclude_nothing, number_files
from bertsmith.sources.parquet import BATCH_ROWS, to_array, write_parquet
from bertsmith.sources.snapshot import Snapshot, SourceFile
from bertsmith.store import Artifact, Store

PREFIX = "snapshot://table."
# A categorical with more is a way to save memory, and not a list of classes.
_MAX_CATEGORIES = 50_000

ClassNames = dict[str, list[str]]


class InMemorySource(Source):
    prefixes = (PREFIX,)
    syntax = "in Python, a DataFrame"

    @property
    def title(self) -> str:
        return f"the table {self.address.removeprefix(PREFIX)[:8]}"

    def list_files(self, split: str, exclude: Exclude = exclude_nothing) -> list[SourceFile]:
        [name] = (artifact := self._find(Store())).files

        def download(target: Path) -> None:
            target.write_bytes(artifact.file_ref(name).local_path().read_bytes())

        return [SourceFile(self.title, artifact.digest, download)]

    def fetch(
        self, snapshot: Snapshot, split: str, exclude: Exclude, allow_stale: bool
    ) -> tuple[Artifact, list[str]]:
        return self._find(snapshot.store), [self.title]

    def _find(self, store: Store) -> Artifact:
        if artifact := Snapshot(store, "data", "").find(self.address.removeprefix(PREFIX)):
            return artifact
        raise InputError(
            f"The store {store.root.uri} has no snapshot of {self.title}. Pass the table again, "
            "with BERTSMITH_STORE set to the store that the run uses."
        )


def snapshot_table(rows: Any) -> str:
    """Copy the rows into the store, unless it has them already, and return their address."""
    import pyarrow

    with tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
        try:
            _write(rows, path := Path(scratch, "table"))
        except pyarrow.ArrowException as error:
            raise InputError(
                f"Cannot store the {type(rows).__name__}: {str(error).rstrip('.')}. Leave that "
                "column out, or convert it to text."
            ) from None
        (store := Store()).check_writable()
        snapshot = Snapshot(store, "data", f"Snapshot of the {type(rows).__name__}")
        return PREFIX + snapshot.from_local(number_files([path])).digest


def _write(rows: Any, path: Path) -> None:
    import pyarrow

    libraries = libraries_of(rows)
    if "datasets" in libraries:
        table, class_names = _from_dataset(rows)
    elif "pandas" in libraries:
        table, class_names = _from_pandas(rows)
    elif hasattr(rows, "__arrow_c_stream__") or hasattr(rows, "__arrow_c_array__"):
        table = pyarrow.table(rows.to_frame() if hasattr(rows, "to_frame") else rows)
        class_names = _declared_classes(table)
    else:
        raise InputError(
            f"Cannot read rows from a {type(rows).__name__}. Pass a pandas or Polars DataFrame, an "
            "Arrow table or a datasets.Dataset; for a LazyFrame, its .collect()."
        )
    if not len(table):
        raise InputError(f"The {type(rows).__name__} has no rows.")
    schema = pyarrow.schema([(x.name, _plain_type(x.type)) for x in table[:1].schema])

    def batches() -> Iterator[Any]:
        for start in range(0, len(table), BATCH_ROWS):
            columns = zip(table[start : start + BATCH_ROWS].columns, schema.types, strict=True)
            yield pyarrow.table([_cast(column, kind) for column, kind in columns], schema=schema)

    write_parquet(path, schema, batches(), "an in-memory table", class_names)


def _from_dataset(dataset: Any) -> tuple[Any, ClassNames]:
    if isinstance(dataset, dict):
        raise InputError(f"A DatasetDict has several splits. Pass one of {format_list(dataset)}.")
    if not hasattr(dataset, "__len__"):
        raise InputError("A streamed data set has no end. Use Dataset.from_list(list(it.take(N))).")
    if dataset.format["type"] == "custom":
        raise InputError("The Dataset has a transform, which runs lazily. Apply it with .map().")
    # Slicing it follows any shuffle, select or filter. Its `data` would have the hidden rows too.
    table = dataset.with_format("arrow")
    features = {name: getattr(x, "feature", x) for name, x in dataset.features.items()}
    return table, {name: list(x.names) for name, x in features.items() if hasattr(x, "names")}


def _from_pandas(frame: Any) -> tuple[Any, ClassNames]:
    import pyarrow

    frame = frame.to_frame() if frame.ndim == 1 else frame
    # A named index, or one of strings, holds ids. Bare numbers are left from filtering.
    if any(frame.index.names) or frame.index.dtype.kind not in "iu":
        repeated = all(name in frame.columns for name in frame.index.names)
        frame = frame.reset_index(drop=repeated, allow_duplicates=True)
    names, arrays, class_names = [], [], {}
    for key, column in frame.items():
        name = ".".join(filter(None, map(str, key))) if isinstance(key, tuple) else str(key)
        values = column
        if column.dtype.name == "category":
            values = column.astype(object)
            if len(categories := column.cat.categories) <= _MAX_CATEGORIES:
                class_names[name] = [_class_name(x) for x in categories.tolist()]
        if values.dtype.name == "object":  # with None for each of pandas' missing values
            cells = zip(values, column.isna(), strict=True)
            values = [None if missing else _sort_set(cell) for cell, missing in cells]
        if isinstance((array := to_array(values)).type, pyarrow.BaseExtensionType):
            array = to_array(column.astype(str).mask(column.isna()))  # a period or an interval
        names.append(name)
        arrays.append(array)
    return pyarrow.table(arrays, names=names), class_names


def _sort_set(cell: Any) -> Any:
    """A set's order differs from one process to the next, and the cache key would too."""
    return sorted(cell, key=str) if isinstance(cell, set | frozenset) else cell


def _class_name(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _declared_classes(table: Any) -> ClassNames:
    """`ClassLabel` names in a table from `datasets`, and ordered dictionaries such as an Enum."""
    metadata = json.loads((table.schema.metadata or {}).get(b"huggingface", b"{}"))
    features = metadata.get("info", {}).get("features", {})
    features = {name: x.get("feature", x) for name, x in features.items() if isinstance(x, dict)}
    names = {name: x["names"] for name, x in features.items() if "names" in x}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if getattr(column.type, "ordered", False) and column.num_chunks:
            names[name] = [_class_name(x) for x in column.chunk(0).dictionary.to_pylist()]
    return {name: x for name, x in names.items() if len(x) <= _MAX_CATEGORIES}


def _plain_type(kind: Any) -> Any:
    """Libraries lay the same values out in different ways, which must not change the cache key."""
    import pyarrow
    from pyarrow import types

    if types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if types.is_large_string(kind) or types.is_string_view(kind):
        return pyarrow.string()
    if types.is_binary_view(kind):
        return pyarrow.binary()
    if types.is_list(kind) or types.is_large_list(kind):
        return pyarrow.list_(_plain_type(kind.value_type))
    if types.is_struct(kind):
        return pyarrow.struct([(field.name, _plain_type(field.type)) for field in kind])
    return pyarrow.int64() if types.is_signed_integer(kind) else kind


def _cast(column: Any, kind: Any) -> Any:
    import pyarrow

    try:
        return column.cast(kind)
    except pyarrow.ArrowNotImplementedError:  # such as a dictionary of string views
        return pyarrow.array(column.to_pylist(), kind)
