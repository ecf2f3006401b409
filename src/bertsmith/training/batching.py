"""Feed windows to an engine in portions that fit its memory, and in smaller ones if they don't."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import SupportsFloat, TypeVar

import numpy as np
from numpy.typing import NDArray

from bertsmith.engines.base import Engine, OutOfMemoryError
from bertsmith.engines.packing import Batch, Ints, pack, portions
from bertsmith.engines.shapes import FixedShapes
from bertsmith.models.config import Sizes
from bertsmith.models.families import Head
from bertsmith.objectives.base import Logits
from bertsmith.objectives.masked_lm import HIDDEN_SHARE, condensed, hidden_places
from bertsmith.objectives.windows import Window, lengths_of
from bertsmith.training.targets import Lesson

Value = TypeVar("Value")


def token_budget(sizes: Sizes, device: str, precision: str) -> int:
    """Tokens in one forward and backward pass. Their activations grow with depth times width."""
    tokens = 2**23 // (sizes.layers * sizes.hidden)
    if device != "cpu":
        return 16 * max(tokens, 512)
    # Half precision has room for more. On SQuAD that saves a second pass, and 5% of the time.
    return min(max(tokens if precision == "float32" else 3 * tokens // 2, 512), 4096)


@dataclass
class Feeder:
    sizes: Sizes
    head: Head
    most_tokens: int
    # Each token id's row in the engine's embedding table, when that table is a subset.
    embedding_rows: Ints | None = None
    # transformers' own models need a padded lane for each row.
    share_lanes: bool = True
    # From the token budget to the shapes, where they must be fixed.
    fix_shapes: Callable[[int], FixedShapes] | None = None
    tell: Callable[[str], None] = lambda _: None
    # Once this is true, the rest of the windows are left out.
    stopping: Callable[[], bool] = lambda: False
    lesson: Lesson | None = None
    _shapes: FixedShapes | None = field(default=None, init=False)
    _latest: Batch | None = field(default=None, init=False)

    def batches(self, windows: Sequence[Window]) -> Iterator[tuple[NDArray[np.intp], Batch]]:
        if self.fix_shapes and not self._shapes:
            self._shapes = self.fix_shapes(self.most_tokens)
        shapes, lengths = self._shapes, lengths_of(windows)
        for places in (
            shapes.portions(lengths)
            if shapes
            else portions(lengths, self.most_tokens, padded=not self.share_lanes)
        ):
            if self.stopping():
                return
            rows = [windows[place] for place in places]
            batch = pack(
                [row.tokens for row in rows],
                [row.segments for row in rows],
                self.sizes.position_pad_id,
                shapes.width if shapes else None,
                self.share_lanes,
            )
            if self.sizes.segments == 1:  # a tokenizer may still mark a pair's second text
                batch = batch._replace(segments=np.zeros_like(batch.segments))
            if self.embedding_rows is not None:
                batch = batch._replace(tokens=self.embedding_rows[batch.tokens])
            batch = shapes.pad(batch) if shapes else batch
            if self.head == "masked":
                batch = _with_picks(batch, rows, fixed=bool(shapes))
            self._latest = batch
            yield places, batch

    def accumulate(
        self, engine: Engine, windows: Sequence[Window], weight: float, seed: Callable[[int], int]
    ) -> list[SupportsFloat]:
        """Add up the windows' gradients, and give each portion's loss. `seed` is its dropout's."""
        lesson = self.lesson or Lesson(self.head, "span" if self.head == "span" else "class")

        def run() -> list[SupportsFloat]:
            losses = []
            for portion, (places, batch) in enumerate(self.batches(windows)):
                targets = lesson.targets([windows[place] for place in places], batch)
                losses.append(engine.accumulate(batch, targets, weight, seed(portion)))
            return losses

        return self._fitted(engine, run)

    def infer(
        self,
        engine: Engine,
        windows: Sequence[Window],
        on_progress: Callable[[int], None] = lambda _: None,
    ) -> list[Logits]:
        """Each window's logits, in the windows' own order. `on_progress` gets the tokens done."""

        def run() -> list[Logits]:
            logits: dict[int, Logits] = {}
            done = 0
            for places, batch in self.batches(windows):
                values = engine.infer(batch)
                own = self._by_row(values, [windows[place] for place in places], batch)
                logits.update(zip(places.tolist(), own, strict=True))
                done += int(batch.lengths.sum())
                on_progress(done)
            return [logits[place] for place in sorted(logits)]

        return self._fitted(engine, run)

    def _by_row(self, values: Logits, rows: Sequence[Window], batch: Batch) -> list[Logits]:
        if self.head == "sequence":
            return list(values[: len(rows)])
        if self.head == "masked":
            parts = np.split(values, np.cumsum([len(hidden_places(row)) for row in rows]))
            return list(map(condensed, rows, parts))
        starts = batch.starts.tolist()
        return [values[at : at + len(row.tokens)] for at, row in zip(starts, rows, strict=False)]

    def _fitted(self, engine: Engine, run: Callable[[], Value]) -> Value:
        while True:
            try:
                return run()
            except OutOfMemoryError:
                failed = self._latest
                if failed is None or len(failed.slot_row) == 1:
                    raise
            # Outside the handler, whose traceback holds on to the pass's tensors. The pass may
            # have added some of its gradients, so all start over.
            engine.discard()
            held = len(failed.tokens) if self.share_lanes else failed.slot_row.size
            self.most_tokens, self._shapes = max(1, held // 2), None
            self.tell(f"Out of device memory: passes now take {self.most_tokens:,} tokens at most.")


def _with_picks(batch: Batch, rows: Sequence[Window], fixed: bool) -> Batch:
    starts = batch.starts.tolist()
    picks = np.concatenate([at + hidden_places(row) for at, row in zip(starts, rows, strict=False)])
    most = int(HIDDEN_SHARE * len(batch.tokens)) + len(starts) + 1 if fixed else max(len(picks), 1)
    return batch._replace(picks=np.pad(picks, (0, most - len(picks))).astype(np.int32))
