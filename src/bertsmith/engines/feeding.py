"""Feed windows to an engine in portions that fit its memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bertsmith.checkpoint.architecture import Architecture
from bertsmith.checkpoint.families import Head
from bertsmith.engines.interface import Engine
from bertsmith.engines.layout import Batch, Ints, pack, portions
from bertsmith.objectives.decoding import by_window
from bertsmith.objectives.interface import Logits
from bertsmith.objectives.windows import Window, lengths_of


def token_budget(architecture: Architecture, device: str) -> int:
    """Tokens in one forward and backward pass. Their activations grow with depth times width."""
    tokens = 2**23 // (architecture.layers * architecture.hidden)
    return min(max(tokens, 512), 4096) if device == "cpu" else 8 * max(tokens, 512)


@dataclass
class Feeder:
    architecture: Architecture
    head: Head
    most_tokens: int
    # Each token id's row in the engine's embedding table, when that table is a subset.
    embedding_rows: Ints | None = None

    def batches(self, windows: Sequence[Window]) -> Iterator[tuple[NDArray[np.intp], Batch]]:
        for places in portions(lengths_of(windows), self.most_tokens):
            rows = [windows[place] for place in places]
            batch = pack(
                [row.tokens for row in rows],
                [row.segments for row in rows],
                self.architecture.position_pad_id,
            )
            if self.architecture.segments == 1:  # a tokenizer may still mark a pair's second text
                batch = batch._replace(segments=np.zeros_like(batch.segments))
            if self.embedding_rows is not None:
                batch = batch._replace(tokens=self.embedding_rows[batch.tokens])
            yield places, batch

    def infer(
        self,
        engine: Engine,
        windows: Sequence[Window],
        on_progress: Callable[[int], None] = lambda _: None,
    ) -> list[Logits]:
        """Each window's logits, in the windows' own order."""
        logits: dict[int, Logits] = {}
        for places, batch in self.batches(windows):
            rows = by_window(engine.infer(batch), [windows[place] for place in places], self.head)
            logits.update(zip(places.tolist(), rows, strict=True))
            on_progress(len(batch.tokens))
        return [logits[place] for place in range(len(windows))]
