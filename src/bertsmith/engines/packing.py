"""Sequence packing, so that no arithmetic is spent on padding.

Dense layers see the rows' tokens end to end. Attention needs rectangles, so rows are packed into
bins as wide as the longest row, several short rows to a bin, and a block-diagonal mask keeps them
apart. A slot is one token's place in a bin.
"""

import math
from collections.abc import Sequence
from typing import Generic, NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

Ints = NDArray[np.int32]
Indices = NDArray[np.intp]
# An engine holds a batch in its own tensors.
Array = TypeVar("Array", default=Ints)
MAX_SHAPES = 4


class PackedBatch(NamedTuple, Generic[Array]):
    tokens: Array  # [tokens] vocabulary ids
    positions: Array  # [tokens]
    segments: Array  # [tokens]
    starts: Array  # [rows] each row's first token
    lengths: Array  # [rows]
    slot_token: Array  # [bins, width] the token in each attention slot; 0 in an empty one
    slot_row: Array  # [bins, width] the row that owns each slot; -1 for an empty one
    token_slot: Array  # [tokens] each token's slot, counted bin after bin
    masked_positions: Array  # the tokens that a masked head predicts


def pack(
    tokens: Sequence[Ints],
    segments: Sequence[Ints],
    position_pad_id: int | None = None,
    width: int | None = None,
    packed: bool = True,
) -> PackedBatch:
    lengths = np.array([len(row) for row in tokens], np.int32)
    starts = (np.cumsum(lengths) - lengths).astype(np.int32)
    width = width or int(lengths.max())
    first_slots, bins = _assign_bins(lengths, width, packed)

    rows = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    token_slot = np.asarray(first_slots[rows] + np.arange(len(rows)) - starts[rows], np.int32)
    slot_token = np.zeros(bins * width, np.int32)
    slot_token[token_slot] = np.arange(len(rows))
    slot_row = np.full(bins * width, -1, np.int32)
    slot_row[token_slot] = rows
    return PackedBatch(
        tokens=np.concatenate(tokens, dtype=np.int32),
        positions=np.concatenate([_position_ids(row, position_pad_id) for row in tokens]),
        segments=np.concatenate(segments, dtype=np.int32),
        starts=starts,
        lengths=lengths,
        slot_token=slot_token.reshape(bins, width),
        slot_row=slot_row.reshape(bins, width),
        token_slot=token_slot,
        masked_positions=np.zeros(1, np.int32),
    )


def has_long_rows(lengths: Ints) -> bool:
    """Whether a CPU attends to such rows faster one at a time than packed."""
    return bool(np.square(lengths, dtype=np.float32).mean() > 8192)


def shard_rows(lengths: Ints, world_size: int) -> list[Indices]:
    """Split rows so that each worker has about as many tokens, and at most one row more."""
    order = np.argsort(-lengths, kind="stable")
    cycle, offset = np.divmod(np.arange(len(order)), world_size)
    ranks = np.where(cycle % 2, world_size - 1 - offset, offset)
    return [np.sort(order[ranks == rank]) for rank in range(world_size)]


def split_micro_batches(lengths: Ints, max_tokens: int, padded: bool = False) -> list[Indices]:
    """Split rows into groups of similar length that each fit the token budget, longest first."""
    order = np.argsort(-lengths, kind="stable")
    boundaries, used, width = [], 0, 0
    for index, length in enumerate(lengths[order].tolist()):
        if used and used + (width if padded else length) > max_tokens:
            boundaries.append(index)
            used = 0
        width = width if used else length
        used += width if padded else length
    return np.split(order, boundaries) if len(order) else []


def _assign_bins(lengths: Ints, width: int, packed: bool) -> tuple[Ints, int]:
    """First-fit decreasing. Returns each row's first slot and the number of bins."""
    if not packed:
        return np.arange(0, len(lengths) * width, width, dtype=np.int32), len(lengths)
    used = np.zeros(len(lengths), np.int32)
    first_slots = np.zeros(len(lengths), np.int32)
    for row in np.argsort(-lengths, kind="stable"):
        target = int(np.argmax(used + lengths[row] <= width))
        first_slots[row] = target * width + used[target]
        used[target] += lengths[row]
    return first_slots, int(np.count_nonzero(used))


def _position_ids(row: Ints, pad_id: int | None) -> Ints:
    if pad_id is None:
        return np.arange(len(row), dtype=np.int32)
    # As in transformers, a literal "<pad>" in the text takes no position.
    real = row != pad_id
    return np.asarray(np.cumsum(real) * real + pad_id, np.int32)


class FixedShapes:
    """For compilers, which build a program for each new shape.

    Every batch has `rows` rows, bins of one `width`, and one of a few `bin_counts`.
    """

    def __init__(
        self, lengths: Ints, max_length: int, rows: int, budget: int, packed: bool
    ) -> None:
        self.rows, self.packed = rows, packed
        self.width = min(8 * math.ceil(int(lengths.max()) / 8), max_length)
        # Room for a little more than the typical batch, so that most steps take one micro-batch.
        typical = math.ceil(1.3 * rows * lengths.mean() / self.width) if packed else rows
        largest = max(1, min(typical, rows, budget // self.width))
        counts = {math.ceil(largest * n / MAX_SHAPES) for n in range(1, MAX_SHAPES + 1)}
        self.bin_counts = sorted(counts)

    def split_micro_batches(self, lengths: Ints) -> list[Indices]:
        groups = []
        for start in range(0, len(lengths), self.rows):
            chunk = lengths[start : start + self.rows]
            first_slots, _ = _assign_bins(chunk, self.width, self.packed)
            group = first_slots // self.width // self.bin_counts[-1]
            groups += [start + np.flatnonzero(group == number) for number in np.unique(group)]
        return groups

    def pad(self, batch: PackedBatch) -> PackedBatch:
        """Lay tokens out slot by slot. Added rows have no tokens, and count for nothing."""
        bins = next(count for count in self.bin_counts if count >= len(batch.slot_row))
        bin_padding = ((0, bins - len(batch.slot_row)), (0, 0))
        row_padding = (0, self.rows - len(batch.starts))
        source = np.pad(batch.slot_token, bin_padding).ravel()
        slots = np.arange(len(source), dtype=np.int32)
        return batch._replace(
            tokens=batch.tokens[source],
            positions=batch.positions[source],
            segments=batch.segments[source],
            starts=np.pad(batch.token_slot[batch.starts], row_padding),
            lengths=np.pad(batch.lengths, row_padding),
            slot_token=slots.reshape(bins, self.width),
            slot_row=np.pad(batch.slot_row, bin_padding, constant_values=-1),
            token_slot=slots,
        )
