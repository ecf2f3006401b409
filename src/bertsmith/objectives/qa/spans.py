"""From an answer's characters to a window's tokens, and from logits back to spans."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from tokenizers import Encoding

from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives.base import Logits, softmax
from bertsmith.objectives.examples import Example
from bertsmith.objectives.truncation import (
    character_spans,
    sequence_ids,
    sliding_windows,
    token_type_ids,
)
from bertsmith.objectives.windows import Ints, Window, ints

_MAX_QUESTION_TOKENS = 64
_MAX_ANSWER_TOKENS = 30


class Candidate(NamedTuple):
    logit: float
    score: float
    start: int
    end: int


def best_spans(window: Window, logits: Logits, count: int) -> Iterator[Candidate]:
    allowed = np.flatnonzero(window.ends > window.starts)
    if not len(allowed):
        return
    lasts = np.arange(len(allowed))[:, None] + np.arange(_MAX_ANSWER_TOKENS)
    ends = np.append(logits[allowed, 1], np.full(_MAX_ANSWER_TOKENS, -np.inf, np.float32))
    sums = (logits[allowed, 0][:, None] + ends[lasts]).ravel()
    # The first token takes the probability of "not in this window".
    probs = [softmax(logits[[0, *allowed], side])[1:] for side in (0, 1)]
    for flat in [sums.argmax()] if count == 1 else np.argsort(-sums, kind="stable")[:count]:
        first, last = flat // _MAX_ANSWER_TOKENS, lasts.flat[flat]
        if last < len(allowed):
            start, end = int(window.starts[allowed[first]]), int(window.ends[allowed[last]])
            yield Candidate(sums[flat], float(probs[0][first] * probs[1][last]), start, end)


def max_question_tokens(max_length: int) -> int:
    return min(_MAX_QUESTION_TOKENS, max_length // 4)


def encode_example(
    index: int, example: Example, encoding: Encoding, config: InferenceConfig
) -> Iterator[Window]:
    tokens, segments = ints(encoding.ids), token_type_ids(encoding, config)
    sequences = sequence_ids(encoding)
    passage = np.flatnonzero(sequences == 1)
    starts, ends = character_spans(example["context"], encoding, passage)
    answer = _answer_tokens(example, starts, ends)

    truncated = np.flatnonzero(sequences == 0)[max_question_tokens(config.max_length) :]
    fixed = np.setdiff1d(np.flatnonzero(sequences != 1), truncated)
    for kept in sliding_windows(fixed, passage, config.max_length, config.stride or 0):
        # A window that holds only a part of the answer has none, and points at its first token.
        whole = len(answer) > 0 and bool(np.isin(answer, kept).all())
        targets = ints(np.searchsorted(kept, answer) if whole else [0, 0])
        window = Window(index, tokens[kept], segments[kept], targets, starts[kept], ends[kept])
        yield window._replace(truncated=len(truncated) > 0)


def _answer_tokens(example: Example, starts: Ints, ends: Ints) -> Ints:
    """The first and last token of the first answer; empty when there is none."""
    begin = example.get("answer_start", -1)
    if begin < 0:
        return ints([])
    inside = np.flatnonzero(
        (ends > starts) & (ends > begin) & (starts < begin + len(example["answers"][0]))
    )
    return ints(inside[[0, -1]] if len(inside) else [])
