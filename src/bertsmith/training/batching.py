"""Run windows through an engine in micro-batches, and in smaller ones if memory runs out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from bertsmith.engines.base import Engine, OutOfMemoryError, Scalar
from bertsmith.engines.packing import (
    FixedShapes,
    Indices,
    Ints,
    PackedBatch,
    pack,
    split_micro_batches,
)
from bertsmith.models.config import Sizes
from bertsmith.models.heads import Head
from bertsmith.models.losses import Loss, Targets
from bertsmith.objectives.base import Logits
from bertsmith.objectives.masked_lm import MASK_RATE, condense_logits, masked_positions
from bertsmith.objectives.windows import IGNORED, Window, window_lengths

T = TypeVar("T")
Rows = Sequence[Window]
Report = Callable[[int], None]


def token_budget(sizes: Sizes, device: str, precision: str) -> int:
    """Tokens in one micro-batch. Their activations grow with depth times width."""
    tokens = 2**23 // (sizes.layers * sizes.hidden)
    if device != "cpu":
        return 16 * max(tokens, 512)
    # Half precision has room for more. On SQuAD that saves a micro-batch, and 5% of the time.
    return min(max(tokens if precision == "float32" else 3 * tokens // 2, 512), 4096)


@dataclass
class MicroBatcher:
    sizes: Sizes
    head: Head
    loss: Loss
    max_tokens: int
    # Each token id's row in the engine's embedding table, when that table is a subset.
    embedding_rows: Ints | None = None
    # transformers' own models need each row padded by itself.
    packed: bool = True
    # From the token budget to the shapes, where they must be fixed.
    make_shapes: Callable[[int], FixedShapes] | None = None
    notify: Callable[[str], None] = lambda _: None
    # Once this is true, the rest of the windows are left out.
    should_stop: Callable[[], bool] = lambda: False
    _shapes: FixedShapes | None = field(default=None, init=False)
    _latest: PackedBatch | None = field(default=None, init=False)

    def split(self, windows: Rows) -> Iterator[tuple[Indices, Rows, PackedBatch]]:
        """Each micro-batch, with its windows and their indices."""
        if self.make_shapes and not self._shapes:
            self._shapes = self.make_shapes(self.max_tokens)
        shapes, lengths = self._shapes, window_lengths(windows)
        if shapes:
            groups = shapes.split_micro_batches(lengths)
        else:
            groups = split_micro_batches(lengths, self.max_tokens, padded=not self.packed)
        for indices in groups:
            if self.should_stop():
                return
            rows = [windows[index] for index in indices]
            tokens, segments = [row.tokens for row in rows], [row.segments for row in rows]
            width = shapes.width if shapes else None
            batch = pack(tokens, segments, self.sizes.position_pad_id, width, self.packed)
            if self.sizes.segments == 1:  # a tokenizer may still mark a pair's second text
                batch = batch._replace(segments=np.zeros_like(batch.segments))
            if self.embedding_rows is not None:
                batch = batch._replace(tokens=self.embedding_rows[batch.tokens])
            batch = shapes.pad(batch) if shapes else batch
            if self.head.level == "masked_token":
                batch = _add_masked_positions(batch, rows, fixed=bool(shapes))
            self._latest = batch
            yield indices, rows, batch

    def accumulate(
        self, engine: Engine, windows: Rows, scale: float, seed: Callable[[int], int]
    ) -> list[Scalar]:
        """Add up the gradients, and return each micro-batch's loss. `seed` gives its dropout's."""

        def run() -> list[Scalar]:
            return [
                engine.accumulate(batch, self._targets(rows, batch), scale, seed(number))
                for number, (_, rows, batch) in enumerate(self.split(windows))
            ]

        return self._retry_smaller(engine, run)

    def infer(self, engine: Engine, windows: Rows, report: Report = lambda _: None) -> list[Logits]:
        """Each window's logits, in the windows' own order. `report` gets the tokens done."""

        def run() -> list[Logits]:
            logits: dict[int, Logits] = {}
            done = 0
            for indices, rows, batch in self.split(windows):
                by_row = self._by_row(engine.infer(batch), rows, batch)
                logits.update(zip(indices.tolist(), by_row, strict=True))
                done += int(batch.lengths.sum())
                report(done)
            return [logits[index] for index in sorted(logits)]

        return self._retry_smaller(engine, run)

    def _targets(self, rows: Rows, batch: PackedBatch) -> Targets:
        """The windows' targets and their loss weights, lined up with the head's logits."""
        raw, real = [row.targets for row in rows], batch.lengths > 0
        if self.head.token_targets:
            targets = np.full(len(batch.tokens), IGNORED, np.int32)
            for start, row in zip(batch.starts, raw, strict=False):
                targets[start : start + len(row)] = row
            if self.head.level == "masked_token":
                masked = int((targets >= 0).sum())
                targets = targets[batch.masked_positions]
                targets[masked:] = IGNORED
            raw, real = [targets], targets >= 0
        return Targets(self.loss.name, *self.loss.encode(raw, real.astype(np.float32)))

    def _by_row(self, logits: Logits, rows: Rows, batch: PackedBatch) -> list[Logits]:
        if self.head.level == "row":
            return list(logits[: len(rows)])
        if self.head.level == "masked_token":
            parts = np.split(logits, np.cumsum([len(masked_positions(row)) for row in rows]))
            return list(map(condense_logits, rows, parts))
        starts = batch.starts.tolist()
        return [logits[at : at + len(row.tokens)] for at, row in zip(starts, rows, strict=False)]

    def _retry_smaller(self, engine: Engine, run: Callable[[], T]) -> T:
        while True:
            try:
                return run()
            except OutOfMemoryError:
                failed = self._latest
                if failed is None or len(failed.slot_row) == 1:
                    raise
            # Outside the handler, whose traceback holds on to the micro-batch's tensors. It may
            # have added some of its gradients, so all start over.
            engine.zero_grad()
            tokens = len(failed.tokens) if self.packed else failed.slot_row.size
            self.max_tokens, self._shapes = max(1, tokens // 2), None
            self.notify(f"Out of device memory: retrying with {self.max_tokens:,} tokens at once.")


def _add_masked_positions(batch: PackedBatch, rows: Rows, fixed: bool) -> PackedBatch:
    starts = batch.starts.tolist()
    masked = np.concatenate([at + masked_positions(x) for at, x in zip(starts, rows, strict=False)])
    size = int(MASK_RATE * len(batch.tokens)) + len(starts) + 1 if fixed else max(len(masked), 1)
    return batch._replace(masked_positions=np.pad(masked, (0, size - len(masked))).astype(np.int32))
