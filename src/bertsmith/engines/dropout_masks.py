"""Dropout masks cut from one long random sequence, which is drawn once.

A processor is slow at random numbers. A mask that starts at a random place on the tape costs
nothing to make or to keep for the backward pass. Its values are as independent as fresh ones; two
masks are shifted copies where they overlap. A step takes 11% less time on IMDB's long rows, and 1%
less on Banking77's. `train.fresh_dropout` turns this off.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from bertsmith.engines.base import Floats
from bertsmith.engines.packing import Batch
from bertsmith.models.config import Architecture

Tensor = TypeVar("Tensor")

# A mask starts at one of these many places, which are aligned so that a slice is no copy.
STARTS, STRIDE = 2**17, 32


def draw_tape(rate: float, largest_mask: int) -> Floats:
    """A longer tape begins as a shorter one does, so a resumed run meets the same masks."""
    draws = np.random.default_rng(0).random(STARTS * STRIDE + largest_mask, np.float32)
    return np.asarray((draws >= rate) * np.float32(1 / (1 - rate)), np.float32)


class Tapes(Generic[Tensor]):
    """One for each of the encoder's rates. The head's masks are small, and are drawn afresh."""

    def __init__(
        self, architecture: Architecture, row_by_row: bool, convert: Callable[[Floats], Tensor]
    ) -> None:
        self.architecture, self.row_by_row, self.convert = architecture, row_by_row, convert
        self.rates = sorted({architecture.dropout.hidden, architecture.dropout.attention} - {0})
        self._room = 0
        self._tapes: list[Tensor] = []

    def long_enough_for(self, batch: Batch) -> list[Tensor]:
        lanes, width = batch.slot_row.shape
        squares = 1 if self.row_by_row else lanes
        needed = max(
            len(batch.tokens) * self.architecture.hidden,
            self.architecture.heads * width * max(squares * width, len(batch.starts)),
        )
        if needed > self._room:
            self._room = 1 << (needed - 1).bit_length()
            self._tapes = [self.convert(draw_tape(rate, self._room)) for rate in self.rates]
        return self._tapes
