"""A few fixed shapes, for compilers that build a program for each new shape."""

import math

import numpy as np

from bertsmith.engines.packing import Indices, Ints, PackedBatch, assign_bins

MAX_SHAPES = 4


class FixedShapes:
    """Every batch has `rows` rows, bins of one `width`, and one of a few `bin_counts`."""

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
            first_slots, _ = assign_bins(chunk, self.width, self.packed)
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
        return PackedBatch(
            tokens=batch.tokens[source],
            positions=batch.positions[source],
            segments=batch.segments[source],
            starts=np.pad(batch.token_slot[batch.starts], row_padding),
            lengths=np.pad(batch.lengths, row_padding),
            slot_token=slots.reshape(bins, self.width),
            slot_row=np.pad(batch.slot_row, bin_padding, constant_values=-1),
            token_slot=slots,
            masked_positions=batch.masked_positions,
        )
