"""Fit a tokenized text into windows, and find its tokens in the text."""

from collections.abc import Iterator
from unicodedata import combining

import numpy as np
from tokenizers import Encoding

from bertsmith.errors import InputError
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives.windows import Ints, Positions, ints
from bertsmith.recipe.schema import DEFAULT_STRIDE, Tokenize

# RoBERTa's <s> A </s></s> B </s>; BERT has one fewer.
MAX_SPECIAL_TOKENS = 4
_MIN_STEP = 8


def check_stride(length: int, room: int, stride: int) -> int:
    """`room` is what a window of `length` tokens leaves for the text that slides."""
    if room < _MIN_STEP:
        raise InputError(f"tokenize.max_length: {length} leaves no room for a passage. Raise it.")
    if stride > room - _MIN_STEP:
        raise InputError(
            f"tokenize.stride: windows of {length} tokens leave {room} for the passage, so they "
            f"cannot overlap by {stride}. Set it to at most {room - _MIN_STEP} "
            f"({length // 3} is usual), or raise tokenize.max_length."
        )
    return stride


def resolve_stride(length: int, tokenize: Tokenize) -> int:
    """For one text. The default shrinks with the window."""
    chosen = tokenize._explicit_stride
    stride = min(DEFAULT_STRIDE, length // 4) if chosen is None else chosen
    return check_stride(length, length - MAX_SPECIAL_TOKENS, stride)


def sequence_ids(encoding: Encoding) -> Ints:
    """For each token, its text: 0 or 1, or -1 for a special token."""
    return ints([-1 if sequence is None else sequence for sequence in encoding.sequence_ids])


def token_type_ids(encoding: Encoding, config: InferenceConfig) -> Ints:
    return ints(encoding.type_ids) * config.token_type_ids


def sliding_windows(
    fixed: Positions, passage: Positions, max_length: int, stride: int
) -> Iterator[Positions]:
    """Each window's tokens: all of `fixed`, and the next part of `passage`."""
    room = max_length - len(fixed)
    stride = min(stride, room - 1)
    for first in range(0, max(len(passage) - stride, 1), room - stride):
        yield np.union1d(fixed, passage[first : first + room])


def character_spans(text: str, encoding: Encoding, positions: Positions) -> tuple[Ints, Ints]:
    """Those tokens' characters, without a space before and with the accents after. Others: -1."""
    offsets, is_ascii = encoding.offsets, text.isascii()
    starts, ends = [-1] * len(offsets), [-1] * len(offsets)
    for token in positions.tolist():
        start, end = offsets[token]
        while start < end and text[start].isspace():
            start += 1
        while not is_ascii and start < end < len(text) and combining(text[end]):
            end += 1  # an uncased tokenizer strips them, and its offsets stop short
        starts[token], ends[token] = start, end
    return ints(starts), ints(ends)
