"""One class for a text, or for a pair of texts."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bertsmith.data.examples import Example
from bertsmith.metrics.jackknife import Floats, Groups, Mark, tally
from bertsmith.models.inference_config import Settings
from bertsmith.objectives.base import (
    NO_WISHES,
    Logits,
    Prediction,
    Row,
    Wishes,
    abstaining,
    softmax,
    wished_fields,
)
from bertsmith.objectives.sequence import WholeText, texts_of
from bertsmith.objectives.windows import IGNORED, Ints, Window, ints


class Classification(WholeText):
    metrics = ("accuracy", "macro_f1")

    def targets(self, settings: Settings) -> Callable[[Example], Ints]:
        ids = {name: ints([number]) for number, name in enumerate(settings.labels)}
        unknown = ints([IGNORED])
        return lambda example: ids.get(example.get("label", ""), unknown)

    def decode(
        self,
        example: Example,
        windows: Sequence[Window],
        logits: Sequence[Logits],
        settings: Settings,
        wishes: Wishes = NO_WISHES,
    ) -> Prediction:
        shares = softmax(logits[0] if len(logits) == 1 else np.mean(logits, axis=0))
        ranked = [
            {"label": settings.labels[place], "score": float(shares[place])}
            for place in np.argsort(-shares, kind="stable")[: wishes.top_k or 1].tolist()
        ]
        return abstaining(ranked[0] | ({"top": ranked} if wishes.top_k else {}), wishes, "label")

    def fields(self, settings: Settings, wishes: Wishes) -> dict[str, Any]:
        return wished_fields({"label": str, "score": float}, wishes)

    def agree(self, first: Prediction, second: Prediction, settings: Settings) -> bool:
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
        correct = prediction["label"] == example["label"]
        return {**texts_of(example), "expected": example["label"], **prediction, "correct": correct}

    def mistake(self, row: dict[str, Any]) -> tuple[float, str, str]:
        return row["score"], row["expected"], f"{row['label']} ({row['score']:.2f})"

    def marks(self, row: Row) -> list[Mark]:
        return [Mark(row["expected"], row["label"], row["score"])]

    def scores_without(self, rows: Sequence[Row], groups: Groups) -> dict[str, Floats]:
        counts = tally([self.marks(row) for row in rows], groups)
        return {"accuracy": counts.micro_f1, "macro_f1": counts.macro_f1}
