"""Align words and their entities with a tokenizer's tokens."""

import re
from collections.abc import Iterator, Sequence
from unicodedata import category

import numpy as np
from tokenizers import Encoding, Tokenizer

from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives.examples import Example, Span
from bertsmith.objectives.truncation import character_spans, sequence_ids, sliding_windows
from bertsmith.objectives.windows import IGNORED, Ints, Window, ints

# Thai, Lao, Burmese, Khmer, kana, Chinese and Korean: a name may end within a run of these.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af]")


def encode_example(
    index: int,
    example: Example,
    encoding: Encoding,
    tokenizer: Tokenizer,
    ids: dict[str, int],
    config: InferenceConfig,
) -> Iterator[Window]:
    text, file_words = example["text"], example.get("words") or []
    if dropped := _dropped_words(file_words, encoding):
        # Such as a zero-width space. A placeholder keeps its position, and so its tag.
        for start, end in dropped:
            text = text[:start] + "?" * (end - start) + text[end:]
        encoding = tokenizer.encode(text)
    sequences = sequence_ids(encoding)
    inner = np.flatnonzero(sequences == 0)
    token_starts, token_ends = character_spans(text, encoding, inner)
    starts, ends = _find_words(text, token_starts, token_ends)
    # Every word of the plain text gets a target, since prediction sees plain text.
    targets = _tag_targets(example.get("entities", ()), starts, ends, ids)
    if file_words:
        starts, ends = _align_file_words(file_words, token_starts, token_ends)
    whole = Window(index, ints(encoding.ids), ints(encoding.type_ids), targets, starts, ends)
    special = np.flatnonzero(sequences < 0)
    for kept in sliding_windows(special, inner, config.max_length, config.stride or 0):
        yield whole.select(kept)


def _dropped_words(words: Sequence[Sequence[int]], encoding: Encoding) -> list[Sequence[int]]:
    covered = {at for start, end in encoding.offsets for at in range(start, end)} if words else ()
    return [word for word in words if not any(at in covered for at in range(*word))]


def _find_words(text: str, token_starts: Ints, token_ends: Ints) -> tuple[Ints, Ints]:
    """At each word's first token, the word's characters. The rule is the same for any tokenizer."""

    def is_word_character(character: str) -> bool:
        return category(character)[0] in "LMN" and not _UNSPACED.match(character)

    starts, ends = np.full((2, len(token_starts)), -1, np.int32)
    first, reached = -1, -1
    for token in np.flatnonzero(token_ends > token_starts).tolist():
        start = int(token_starts[token])
        within = start < reached or (
            start == reached and all(map(is_word_character, text[start - 1 : start + 1]))
        )
        if not within:
            first, starts[token] = token, start
        reached = ends[first] = max(reached, int(token_ends[token]))
    return starts, ends


def _align_file_words(
    words: Sequence[Sequence[int]], token_starts: Ints, token_ends: Ints
) -> tuple[Ints, Ints]:
    starts, ends = np.full((2, len(token_starts)), -1, np.int32)
    real, spans = np.flatnonzero(token_ends > token_starts), ints(words)
    indices = np.searchsorted(token_ends[real], spans[:, 0], side="right")
    found = indices < len(real)
    starts[real[indices[found]]], ends[real[indices[found]]] = spans[found].T
    return starts, ends


def _tag_targets(entities: Sequence[Span], starts: Ints, ends: Ints, ids: dict[str, int]) -> Ints:
    targets = ints(np.where(starts >= 0, ids.get("O", IGNORED), IGNORED))
    for entity in entities:
        inside = np.flatnonzero((starts >= 0) & (starts < entity["end"]) & (ends > entity["start"]))
        targets[inside] = ids.get(f"I-{entity['label']}", IGNORED)
        targets[inside[:1]] = ids.get(f"B-{entity['label']}", IGNORED)
    return targets
