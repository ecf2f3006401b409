"""Round a batch's sizes up, so that a run meets few shapes and each can be a CUDA graph.

The added tokens form filler rows, which are ordinary rows with no weight in the loss. So a kernel
never meets an empty row, or a token that belongs to none.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bertsmith.checkpoint.families import Head
from bertsmith.engines.layout import Batch
from bertsmith.engines.lesson import Targets

# Flash attention works on blocks of this many tokens.
_LEAST_WIDTH = 128


def bucketed(batch: Batch, targets: Targets, head: Head) -> tuple[Batch, Targets]:
    """The result has no lanes, only their width: it is for attention that goes by `starts`."""
    rows, tokens = len(batch.lengths), len(batch.tokens)
    width = max(_LEAST_WIDTH, 1 << (int(batch.lengths.max()) - 1).bit_length())
    fillers = _round_up(rows + rows // 8 + 2, least_step=8, steps=4) - rows
    added = _round_up(tokens + fillers, least_step=64, steps=16) - tokens
    filler_lengths = added // fillers + (np.arange(fillers) < added % fillers)
    lengths = np.concatenate([batch.lengths, filler_lengths], dtype=np.int32)
    picks = _round_up(len(batch.picks), least_step=64, steps=4)
    no_lanes = np.zeros((0, width), np.int32)
    padded = Batch(
        tokens=_padded(batch.tokens, tokens + added),
        positions=_padded(batch.positions, tokens + added),
        segments=_padded(batch.segments, tokens + added),
        starts=np.cumsum(lengths, dtype=np.int32) - lengths,
        lengths=lengths,
        slot_token=no_lanes,
        slot_row=no_lanes,
        token_slot=np.zeros(0, np.int32),
        picks=_padded(batch.picks, picks),
    )
    outputs = {"token": tokens + added, "masked": picks}.get(head, len(lengths))
    values, weights = _padded(targets.values, outputs), _padded(targets.weights, outputs)
    return padded, Targets(targets.loss, values, weights)


def _round_up(size: int, least_step: int, steps: int) -> int:
    """To one of `steps` sizes between one power of two and the next."""
    step = max(least_step, (1 << (size.bit_length() - 1)) // steps)
    return -(-size // step) * step


def _padded(values: NDArray[Any], size: int) -> NDArray[Any]:
    result = np.zeros((size, *values.shape[1:]), values.dtype)  # np.pad takes ten times as long
    result[: len(values)] = values
    return result
