"""A few fixed shapes, for compilers that build a program for each shape they meet."""

import math

import numpy as np
from numpy.typing import NDArray

from bertsmith.engines.packing import Batch, Ints, fill_lanes

MOST_SHAPES = 4


class FixedShapes:
    """Every batch has `rows` rows, lanes of one `width`, and one of a few counts of `lanes`."""

    def __init__(
        self, lengths: Ints, limit: int, rows: int, most_tokens: int, share_lanes: bool
    ) -> None:
        self.rows = rows
        self.share_lanes = share_lanes
        self.width = min(8 * math.ceil(int(lengths.max()) / 8), limit)
        # Room for a little more than the usual batch, so that most steps take one pass.
        usual = math.ceil(1.3 * rows * lengths.mean() / self.width) if share_lanes else rows
        most = max(1, min(usual, rows, most_tokens // self.width))
        self.lanes = sorted({math.ceil(most * (n + 1) / MOST_SHAPES) for n in range(MOST_SHAPES)})

    def portions(self, lengths: Ints) -> list[NDArray[np.intp]]:
        parts = []
        for start in range(0, len(lengths), self.rows):
            first_slots, _ = fill_lanes(
                lengths[start : start + self.rows], self.width, self.share_lanes
            )
            part = first_slots // self.width // self.lanes[-1]
            parts += [start + np.flatnonzero(part == number) for number in np.unique(part)]
        return parts

    def pad(self, batch: Batch) -> Batch:
        """Lay tokens out slot by slot. Added rows have no tokens, and count for nothing."""
        lanes = next(count for count in self.lanes if count >= len(batch.slot_row))
        more_lanes = ((0, lanes - len(batch.slot_row)), (0, 0))
        more_rows = (0, self.rows - len(batch.starts))
        source = np.pad(batch.slot_token, more_lanes).ravel()
        slots = np.arange(len(source), dtype=np.int32)
        return Batch(
            tokens=batch.tokens[source],
            positions=batch.positions[source],
            segments=batch.segments[source],
            starts=np.pad(batch.token_slot[batch.starts], more_rows),
            lengths=np.pad(batch.lengths, more_rows),
            slot_token=slots.reshape(lanes, self.width),
            slot_row=np.pad(batch.slot_row, more_lanes, constant_values=-1),
            token_slot=slots,
            picks=batch.picks,
        )
