"""Run an export on windows: batched by length, padded little, and returned in order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bertsmith.models.heads import HEADS, HeadName
from bertsmith.objectives.base import Logits
from bertsmith.objectives.masked_lm import condense_logits, masked_positions
from bertsmith.objectives.windows import Ints, Window, window_lengths

MAX_BATCH_SIZE = 32
# A row shorter than this fraction of its batch's longest starts the next batch.
_MIN_FILL = 0.8
# Each token has a whole vocabulary of logits.
_MAX_MASKED_LM_TOKENS = 1024

Feed = Mapping[str, NDArray[np.int64]]
Outputs = Mapping[str, Logits]
# An output beside the head's, which only some runners have: a late layer's state of each token.
HIDDEN_STATES = "hidden_states"


class WindowOutput(NamedTuple):
    logits: Logits
    # The sum of its tokens' hidden states.
    embedding: Logits | None = None


class Runner:
    # The names that the model takes. A feed may hold others.
    inputs: Sequence[str] = ()
    # Padding included. On a CPU, larger batches only spill out of its caches.
    max_batch_tokens = 384
    # The number of optimization profiles, which Triton must be told.
    profiles = 0
    has_hidden_states = False

    def run(self, feed: Feed) -> Outputs:
        """The outputs, under the head's `output_names`. Threads may share it."""
        raise NotImplementedError

    def run_all(
        self, batches: Sequence[Sequence[Window]], head: HeadName, one_core: bool = False
    ) -> list[WindowOutput]:
        """`one_core` leaves a CPU's other cores to other callers."""
        return [output for rows in batches for output in infer_batch(self.run, head, rows)]

    def warm_up(self) -> None:
        """Load now whatever a long run of batches would load first."""


def max_batch_tokens(runner: Runner, head: HeadName) -> int:
    limit = runner.max_batch_tokens
    return min(limit, _MAX_MASKED_LM_TOKENS) if HEADS[head].tied else limit


def infer_windows(runner: Runner, windows: Sequence[Window], head: HeadName) -> list[WindowOutput]:
    batches = list(_batch_by_length(window_lengths(windows), max_batch_tokens(runner, head)))
    outputs = runner.run_all([[windows[index] for index in batch] for batch in batches], head)
    by_index = dict(zip(chain(*batches), outputs, strict=True))
    return [by_index[index] for index in range(len(windows))]


def run_windows(runner: Runner, windows: Sequence[Window], head: HeadName) -> list[Logits]:
    return [output.logits for output in infer_windows(runner, windows, head)]


def pad_batch(rows: Sequence[Window]) -> Feed:
    # Padding is masked and comes last, so its id changes no real token, in any family.
    width = max(len(row.tokens) for row in rows)
    tokens, mask, segments = np.zeros((3, len(rows), width), np.int64)
    for index, row in enumerate(rows):
        real = slice(len(row.tokens))
        tokens[index, real], mask[index, real], segments[index, real] = row.tokens, 1, row.segments
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": segments}


def infer_batch(
    run: Callable[[Feed], Outputs], head: HeadName, rows: Sequence[Window]
) -> list[WindowOutput]:
    """The rows' outputs, from one padded batch."""
    outputs = run(feed := pad_batch(rows))
    logits, states = _split_logits(outputs, head, rows), outputs.get(HIDDEN_STATES)
    if states is None or states.shape[:-1] != feed["attention_mask"].shape:
        return list(map(WindowOutput, logits))
    sums = np.einsum("bt,bth->bh", feed["attention_mask"].astype(np.float32), states)
    return list(map(WindowOutput, logits, sums))


def _split_logits(outputs: Outputs, head: HeadName, rows: Sequence[Window]) -> list[Logits]:
    level = HEADS[head].level
    columns = [outputs[name] for name in HEADS[head].output_names]
    pairs = zip(np.stack(columns, axis=-1) if len(columns) > 1 else columns[0], rows, strict=True)
    if level == "masked_token":
        return [condense_logits(row, logits[masked_positions(row)]) for logits, row in pairs]
    return [logits if level == "row" else logits[: len(row.tokens)] for logits, row in pairs]


def _batch_by_length(lengths: Ints, max_tokens: int) -> Iterator[list[int]]:
    remaining = np.argsort(-lengths, kind="stable")
    while len(remaining):
        width = int(lengths[remaining[0]])
        batch = remaining[: min(MAX_BATCH_SIZE, max_tokens // max(width, 1)) or 1]
        batch = batch[lengths[batch] >= _MIN_FILL * width]
        yield batch.tolist()
        remaining = remaining[len(batch) :]
