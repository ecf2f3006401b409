"""A window is what the model reads at once: a whole short text, or a part of a long passage."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from bertsmith.data.arrow import memory_map, write_chunks

Ints = NDArray[np.int32]
Positions = NDArray[np.intp]

EMPTY: Ints = np.zeros(0, np.int32)
# The target of a token that adds nothing to the loss, or of a class that the model lacks.
IGNORED = -1


class Window(NamedTuple):
    example: int
    tokens: Ints
    segments: Ints
    targets: Ints
    # For each token that an answer may use, its first and past-the-last character; else -1.
    starts: Ints = EMPTY
    ends: Ints = EMPTY
    # Whether some of the example's text did not fit.
    truncated: bool = False

    def select(self, kept: Positions) -> "Window":
        """These tokens alone, of a window that has a target for each."""
        return self._replace(**{name: getattr(self, name)[kept] for name in _ARRAYS})


_ARRAYS = ("tokens", "segments", "targets", "starts", "ends")


def ints(values: Any) -> Ints:
    return np.asarray(values, np.int32)


def float_targets(values: Sequence[float]) -> Ints:
    """A window holds int32, so these are the bits of float32s. The loss views them as floats."""
    return np.array(values, np.float32).view(np.int32)


def window_lengths(windows: Sequence[Window]) -> Ints:
    if isinstance(windows, StoredWindows):
        return windows.lengths
    return ints([len(window.tokens) for window in windows])


def write_windows(path: Path, chunks: Iterable[Sequence[Window]]) -> None:
    import pyarrow

    def columns(windows: Sequence[Window]) -> dict[str, Any]:
        table = {"example": pyarrow.array(ints([window.example for window in windows]))}
        for name in _ARRAYS:
            rows = [getattr(window, name) for window in windows]
            offsets = ints(np.cumsum([0, *map(len, rows)]))
            table[name] = pyarrow.ListArray.from_arrays(offsets, np.concatenate(rows))
        return table

    write_chunks(path, map(columns, chunks))


class StoredWindows(Sequence[Window]):
    """Windows in an Arrow file, as views of its memory map."""

    def __init__(self, path: Path) -> None:
        table = memory_map(path)
        self.examples: Ints = table["example"].to_numpy()
        self._chunks = [
            [(chunk[name].offsets.to_numpy(), chunk[name].values.to_numpy()) for name in _ARRAYS]
            for chunk in table.to_batches()
        ]
        sizes = [np.diff(tokens[0]) for tokens, *_ in self._chunks]
        self.lengths: Ints = np.concatenate(sizes)
        self._chunk_starts = np.cumsum([0, *map(len, sizes)])

    def __len__(self) -> int:
        return len(self.lengths)

    @overload
    def __getitem__(self, index: int) -> Window: ...
    @overload
    def __getitem__(self, index: slice) -> list[Window]: ...
    def __getitem__(self, index: int | slice) -> Window | list[Window]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        index = range(len(self))[index]
        chunk = int(np.searchsorted(self._chunk_starts, index, side="right")) - 1
        row = index - self._chunk_starts[chunk]
        columns = self._chunks[chunk]
        arrays = (values[offsets[row] : offsets[row + 1]] for offsets, values in columns)
        return Window(int(self.examples[index]), *arrays)

    def target_counts(self, classes: int) -> NDArray[np.int64]:
        targets = np.concatenate([chunk[2][1] for chunk in self._chunks])
        if targets.max(initial=0) >= classes:  # counting up to it could fill the memory
            raise ValueError(f"A target is {targets.max()}, but there are only {classes} classes.")
        return np.bincount(targets[targets >= 0], minlength=classes)

    def token_chunks(self) -> Iterator[Ints]:
        return (tokens[1] for tokens, *_ in self._chunks)
