"""Rows in Arrow files that `datasets.Dataset.from_file` opens."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bertsmith.data.examples import Example

CHUNK_ROWS = 2000


def write_chunks(path: Path, chunks: Iterable[Mapping[str, Any]]) -> None:
    """Each chunk maps column names to lists or Arrow arrays."""
    import pyarrow
    from datasets.arrow_writer import ArrowWriter

    with ArrowWriter(path=str(path)) as writer:
        for chunk in chunks:
            writer.write_table(pyarrow.table(dict(chunk)))
        writer.finalize()


def write_examples(path: Path, examples: Sequence[Example]) -> None:
    import pyarrow

    # A chunk in which all such lists are empty would get a type of its own.
    whole, text = pyarrow.int64(), pyarrow.string()
    types = {
        "answers": pyarrow.list_(text),
        "labels": pyarrow.list_(text),
        "words": pyarrow.list_(pyarrow.list_(whole)),
        "entities": pyarrow.list_(pyarrow.struct({"start": whole, "end": whole, "label": text})),
    }
    names = [name for name in examples[0] if name != "time"]
    parts = (examples[start : start + CHUNK_ROWS] for start in range(0, len(examples), CHUNK_ROWS))
    write_chunks(
        path,
        ({n: pyarrow.array([x[n] for x in part], types.get(n)) for n in names} for part in parts),
    )


def example_chunks(path: Path) -> Iterator[list[Example]]:
    from datasets import Dataset

    for chunk in Dataset.from_file(str(path)).with_format("arrow").iter(CHUNK_ROWS):
        yield chunk.to_pylist()


def mapped(path: Path) -> Any:
    """The file as a memory-mapped table, without the two seconds that `datasets` takes to load."""
    import pyarrow

    return pyarrow.ipc.open_stream(pyarrow.memory_map(str(path))).read_all()


def load_examples(path: Path) -> list[Example]:
    return list(mapped(path).to_pylist())
