"""Lay rows out so that no arithmetic is spent on padding.

Dense layers see the rows' tokens end to end. Attention needs rectangles, so rows are packed into
lanes as wide as the longest row, several short rows to a lane, and a block mask keeps them apart.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int32]


class Batch(NamedTuple):
    tokens: Ints  # [tokens] vocabulary ids
    positions: Ints  # [tokens]
    segments: Ints  # [tokens]
    starts: Ints  # [rows] each row's first token
    lengths: Ints  # [rows]
    slot_token: Ints  # [lanes, width] the token in each attention slot; 0 in an empty one
    slot_row: Ints  # [lanes, width] the row that owns each slot; -1 for an empty one
    token_slot: Ints  # [tokens] each token's slot, counted lane after lane
    picks: Ints  # [picks] the hidden tokens, for a masked head


def pack(
    tokens: Sequence[Ints],
    segments: Sequence[Ints],
    position_pad_id: int | None = None,
    width: int | None = None,
    share_lanes: bool = True,
) -> Batch:
    lengths = np.array([len(row) for row in tokens], np.int32)
    starts = (np.cumsum(lengths) - lengths).astype(np.int32)
    width = width or int(lengths.max())
    first_slots, lanes = fill_lanes(lengths, width, share_lanes)

    rows = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    token_slot = np.asarray(first_slots[rows] + np.arange(len(rows)) - starts[rows], np.int32)
    slot_token = np.zeros(lanes * width, np.int32)
    slot_token[token_slot] = np.arange(len(rows))
    slot_row = np.full(lanes * width, -1, np.int32)
    slot_row[token_slot] = rows
    return Batch(
        tokens=np.concatenate(tokens, dtype=np.int32),
        positions=np.concatenate([_positions(row, position_pad_id) for row in tokens]),
        segments=np.concatenate(segments, dtype=np.int32),
        starts=starts,
        lengths=lengths,
        slot_token=slot_token.reshape(lanes, width),
        slot_row=slot_row.reshape(lanes, width),
        token_slot=token_slot,
        picks=np.zeros(1, np.int32),
    )


def are_long(lengths: Ints) -> bool:
    """Whether a processor does better to attend to such rows one at a time than in lanes."""
    return bool(np.square(lengths, dtype=np.float32).mean() > 8192)


def shares(lengths: Ints, workers: int) -> list[NDArray[np.intp]]:
    """Deal rows out so that each worker has about as many tokens, and at most one row more."""
    order = np.argsort(-lengths, kind="stable")
    turn, seat = np.divmod(np.arange(len(order)), workers)
    owners = np.where(turn % 2, workers - 1 - seat, seat)
    return [np.sort(order[owners == rank]) for rank in range(workers)]


def portions(lengths: Ints, most_tokens: int, padded: bool = False) -> list[NDArray[np.intp]]:
    """Cut rows into runs of similar length that each fit the token budget, longest first."""
    order = np.argsort(-lengths, kind="stable")
    cuts, used, width = [], 0, 0
    for place, length in enumerate(lengths[order].tolist()):
        if used and used + (width if padded else length) > most_tokens:
            cuts.append(place)
            used = 0
        width = width if used else length
        used += width if padded else length
    return np.split(order, cuts) if len(order) else []


def fill_lanes(lengths: Ints, width: int, share: bool) -> tuple[Ints, int]:
    """First fit, longest first. Gives each row's first slot and the number of lanes."""
    if not share:
        return np.arange(0, len(lengths) * width, width, dtype=np.int32), len(lengths)
    used = np.zeros(len(lengths), np.int32)
    first_slots = np.zeros(len(lengths), np.int32)
    for row in np.argsort(-lengths, kind="stable"):
        lane = int(np.argmax(used + lengths[row] <= width))
        first_slots[row] = lane * width + used[lane]
        used[lane] += lengths[row]
    return first_slots, int(np.count_nonzero(used))


def _positions(row: Ints, pad_id: int | None) -> Ints:
    if pad_id is None:
        return np.arange(len(row), dtype=np.int32)
    # As in transformers, a literal "<pad>" in the text takes no position.
    real = row != pad_id
    return np.asarray(np.cumsum(real) * real + pad_id, np.int32)
