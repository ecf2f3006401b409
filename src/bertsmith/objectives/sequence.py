"""What the objectives with one answer for a whole text, or a pair, have in common."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from bertsmith.data.examples import Example
from bertsmith.models.families import Head
from bertsmith.models.inference_config import Settings
from bertsmith.objectives.base import LONGEST_DEFAULT, Objective
from bertsmith.objectives.truncation import Places, fitted_stride, owners_of, segments_of, sliding
from bertsmith.objectives.windows import Ints, Window, ints
from bertsmith.recipe.schema import Tokenize

# No window reaches this far into a text, so a book need not be tokenized for its first page.
_MOST_CHARACTERS_A_TOKEN = 200


class WholeText(Objective):
    head: Head = "sequence"

    @abstractmethod
    def targets(self, settings: Settings) -> Callable[[Example], Ints]: ...

    def lengths(self, tokenize: Tokenize, limit: int) -> tuple[int, int | None]:
        # Nothing is padded, so a generous limit costs short texts nothing.
        length = tokenize.max_length or min(limit, LONGEST_DEFAULT)
        return length, fitted_stride(length, tokenize) if tokenize.keep == "windows" else None

    def encode(
        self, examples: Sequence[Example], tokenizer: Tokenizer, settings: Settings
    ) -> list[Window]:
        reach = _MOST_CHARACTERS_A_TOKEN * settings.max_length
        part = {"head": slice(reach), "tail": slice(-reach, None)}.get(settings.keep, slice(None))
        texts = [
            row["text"][part]
            if row.get("text_pair") is None
            else (row["text"][part], row["text_pair"][part])
            for row in examples
        ]
        windows, targets_of = [], self.targets(settings)
        for place, encoding in enumerate(tokenizer.encode_batch_fast(texts)):
            tokens, segments = ints(encoding.ids), segments_of(encoding, settings)
            targets = targets_of(examples[place])
            if len(tokens) <= settings.max_length:
                windows.append(Window(place, tokens, segments, targets))
                continue
            cut = settings.keep != "windows"
            for kept in _kept(owners_of(encoding), settings):
                windows.append(Window(place, tokens[kept], segments[kept], targets, cut=cut))
        return windows


def texts_of(example: Example) -> dict[str, Any]:
    return {key: example[key] for key in ("text", "text_pair") if example.get(key)}


def _kept(owners: Ints, settings: Settings) -> Iterator[Places]:
    """As in transformers, the longer text of a pair gives way first."""
    special, *texts = (np.flatnonzero(owners == owner) for owner in (-1, 0, 1))
    short, long = sorted(texts, key=len)
    room = settings.max_length - len(special)
    share = min(len(short), room // 2)
    if settings.keep == "windows":
        frame = np.union1d(special, short[:share])
        stride = min(settings.stride or 0, (room - share) // 2) if share else settings.stride or 0
        yield from sliding(frame, long, settings.max_length, stride)
        return
    parts = [_shortened(short, share, settings), _shortened(long, room - share, settings)]
    yield np.sort(np.concatenate([special, *parts]))


def _shortened(places: Places, size: int, settings: Settings) -> Places:
    if settings.keep == "head" or len(places) <= size:
        return places[:size]
    if settings.keep == "tail":
        return places[len(places) - size :]
    # The end gets more, since that is where a review or a thread concludes.
    return np.concatenate([places[: size // 4], places[size // 4 - size :]])
