"""Rows in Arrow files that `datasets.Dataset.from_file` opens."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

CHUNK_ROWS = 2000

# Each field's type: `str`, `int`, `float`, `bool`, a list `[TYPE]` or a struct `{NAME: TYPE}`.
FieldTypes = Mapping[str, Any]


def write_chunks(path: Path, chunks: Iterable[Mapping[str, Any]]) -> None:
    """Each chunk maps column names to lists or Arrow arrays."""
    import pyarrow
    from datasets.arrow_writer import ArrowWriter

    with ArrowWriter(path=str(path)) as writer:
        for chunk in chunks:
            writer.write_table(pyarrow.table(dict(chunk)))
        writer.finalize()


def write_examples(path: Path, examples: Sequence[Mapping[str, Any]], types: FieldTypes) -> None:
    """Arrow infers the types that `types` lacks."""
    import pyarrow

    def arrow_type(spec: Any) -> Any:
        if isinstance(spec, list):
            return pyarrow.list_(arrow_type(spec[0]))
        if isinstance(spec, dict):
            return pyarrow.struct({name: arrow_type(inner) for name, inner in spec.items()})
        return spec and pyarrow.scalar(spec()).type

    fields = {name: arrow_type(types.get(name)) for name in examples[0] if name != "time"}
    chunks = (examples[start : start + CHUNK_ROWS] for start in range(0, len(examples), CHUNK_ROWS))
    write_chunks(
        path,
        ({n: pyarrow.array([x[n] for x in rows], fields[n]) for n in fields} for rows in chunks),
    )


def example_chunks(path: Path) -> Iterator[list[Any]]:
    from datasets import Dataset

    for chunk in Dataset.from_file(str(path)).with_format("arrow").iter(CHUNK_ROWS):
        yield chunk.to_pylist()


def memory_map(path: Path) -> Any:
    """The file as an Arrow table, without the two seconds that `datasets` takes to import."""
    import pyarrow

    return pyarrow.ipc.open_stream(pyarrow.memory_map(str(path))).read_all()


def load_examples(path: Path) -> list[Any]:
    return list(memory_map(path).to_pylist())
