"""One class for a text, or for a pair of texts."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from tokenizers import Encoding, Tokenizer

from bertsmith.checkpoint.families import Head
from bertsmith.checkpoint.settings import Settings
from bertsmith.data.examples import Example
from bertsmith.objectives.interface import (
    NO_WISHES,
    Logits,
    Prediction,
    Wishes,
    abstaining,
    softmax,
    wished_fields,
)
from bertsmith.objectives.windows import Window, ints

UNKNOWN_CLASS = -1
_LONGEST_DEFAULT = 512


class Classification:
    head: Head = "sequence"
    metrics: tuple[str, ...] = ("accuracy", "macro_f1")

    def outputs(self, settings: Settings) -> int:
        return len(settings.labels)

    def lengths(self, max_length: int | None, stride: int, limit: int) -> tuple[int, int | None]:
        # Nothing is padded, so a generous limit costs short texts nothing.
        return max_length or min(limit, _LONGEST_DEFAULT), None

    def encode(
        self, examples: Sequence[Example], tokenizer: Tokenizer, settings: Settings
    ) -> list[Window]:
        ids = {name: number for number, name in enumerate(settings.labels)}
        texts = [
            (row["text"], row["text_pair"]) if row.get("text_pair") is not None else row["text"]
            for row in examples
        ]
        windows = []
        for place, encoding in enumerate(tokenizer.encode_batch(texts)):
            tokens, segments = ints(encoding.ids), ints(encoding.type_ids)
            if cut := len(tokens) > settings.max_length:
                kept = _kept(encoding, settings.max_length)
                tokens, segments = tokens[kept], segments[kept]
            target = ints([ids.get(examples[place].get("label", ""), UNKNOWN_CLASS)])
            windows.append(Window(place, tokens, segments, target, cut=cut))
        return windows

    def decode(
        self,
        example: Example,
        windows: Sequence[Window],
        logits: Sequence[Logits],
        settings: Settings,
        wishes: Wishes = NO_WISHES,
    ) -> Prediction:
        shares = softmax(logits[0])
        ranked = [
            {"label": settings.labels[place], "score": float(shares[place])}
            for place in np.argsort(-shares, kind="stable")[: wishes.top_k or 1].tolist()
        ]
        return abstaining(ranked[0] | ({"top": ranked} if wishes.top_k else {}), wishes, "label")

    def fields(self, settings: Settings, wishes: Wishes) -> dict[str, Any]:
        return wished_fields({"label": str, "score": float}, wishes)

    def agree(self, first: Prediction, second: Prediction) -> bool:
        return bool(first["label"] == second["label"])

    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> dict[str, float]:
        pairs = [(a["label"], b["label"]) for a, b in zip(examples, predictions, strict=True)]
        right = Counter(expected for expected, given in pairs if expected == given)
        mentions = Counter(name for pair in pairs for name in pair)
        return {
            "accuracy": right.total() / len(pairs),
            "macro_f1": float(np.mean([2 * right[name] / n for name, n in mentions.items()])),
        }

    def judge(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        texts = {key: example[key] for key in ("text", "text_pair") if example.get(key)}
        correct = prediction["label"] == example["label"]
        return {**texts, "expected": example["label"], **prediction, "correct": correct}


def _kept(encoding: Encoding, max_length: int) -> list[int]:
    """The tokens that fit, as transformers chooses them: the longer text gives way first."""
    owners = encoding.sequence_ids
    room = max_length - owners.count(None)
    sizes = [owners.count(0), owners.count(1)]
    shorter = int(sizes[1] < sizes[0])
    sizes[shorter] = min(sizes[shorter], room // 2)
    sizes[1 - shorter] = room - sizes[shorter]
    kept = []
    for place, owner in enumerate(owners):
        if owner is None or sizes[owner] > 0:
            kept.append(place)
        if owner is not None:
            sizes[owner] -= 1
    return kept
