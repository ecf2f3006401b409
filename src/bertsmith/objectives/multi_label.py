"""Any number of labels for a text, each given when its score passes its threshold."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bertsmith.data.examples import Example
from bertsmith.metrics.jackknife import Floats, Groups, Mark, tally
from bertsmith.models.inference_config import Settings
from bertsmith.objectives.base import NO_WISHES, Logits, Loss, Prediction, Row, Wishes
from bertsmith.objectives.sequence import WholeText, texts_of
from bertsmith.objectives.windows import Ints, Window, ints

# With fewer rows of a label, a threshold of its own would fit only those rows.
_FEWEST_TO_TUNE = 10


class MultiLabel(WholeText):
    loss: Loss = "binary"
    metrics = ("micro_f1", "macro_f1")

    def targets(self, settings: Settings) -> Callable[[Example], Ints]:
        ids = {name: number for number, name in enumerate(settings.labels)}
        return lambda example: ints([ids[x] for x in example.get("labels", ()) if x in ids])

    def decode(
        self,
        example: Example,
        windows: Sequence[Window],
        logits: Sequence[Logits],
        settings: Settings,
        wishes: Wishes = NO_WISHES,
    ) -> Prediction:
        # A label holds for a long text if it holds for any of its windows.
        scores = np.exp(-np.logaddexp(0, -np.max(logits, axis=0).astype(np.float64)))
        passing = scores >= np.maximum(settings.thresholds or 0.5, wishes.min_score or 0)
        order = np.argsort(-scores, kind="stable")
        given = order[passing[order]].tolist()
        answer: Prediction = {
            "labels": [settings.labels[place] for place in given],
            "scores": scores[given].tolist(),
        }
        if wishes.top_k:
            answer["top"] = [
                {"label": settings.labels[place], "score": float(scores[place])}
                for place in order[: wishes.top_k].tolist()
            ]
        return answer

    def fields(self, settings: Settings, wishes: Wishes) -> dict[str, Any]:
        top = {"top": [{"label": str, "score": float}]} if wishes.top_k else {}
        return {"labels": [str], "scores": [float], **top}

    def agree(self, first: Prediction, second: Prediction, settings: Settings) -> bool:
        return set(first["labels"]) == set(second["labels"])

    def tuned(
        self,
        examples: Sequence[Example],
        decode: Callable[[Settings, Wishes], list[Prediction]],
        settings: Settings,
        metric: str,
    ) -> Settings:
        """Micro F1 is at its best with one threshold for all labels; macro F1 with one each."""
        ids = {name: number for number, name in enumerate(settings.labels)}
        scores, truth = np.zeros((2, len(examples), len(ids)))
        for row, answer in enumerate(decode(settings, Wishes(top_k=min(len(ids), 100)))):
            for each in answer["top"]:
                scores[row, ids[each["label"]]] = each["score"]
            truth[row, [ids[name] for name in examples[row]["labels"] if name in ids]] = 1
        thresholds = np.full(len(ids), best_cut(scores.ravel(), truth.ravel()))
        if metric == "macro_f1":
            for label in np.flatnonzero(truth.sum(axis=0) >= _FEWEST_TO_TUNE):
                thresholds[label] = best_cut(scores[:, label], truth[:, label])
        return settings.model_copy(update={"thresholds": tuple(thresholds.tolist())})

    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> dict[str, float]:
        right: Counter[str] = Counter()
        mentions: Counter[str] = Counter()
        for example, prediction in zip(examples, predictions, strict=True):
            right.update(set(example["labels"]) & set(prediction["labels"]))
            mentions.update([*example["labels"], *prediction["labels"]])
        each = [2 * right[name] / count for name, count in mentions.items()]
        return {
            "micro_f1": 2 * right.total() / max(mentions.total(), 1),
            "macro_f1": float(np.mean(each or 0)),
        }

    def judge(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        correct = set(prediction["labels"]) == set(example["labels"])
        return {
            **texts_of(example),
            "expected": example["labels"],
            **prediction,
            "correct": correct,
        }

    def mistake(self, row: dict[str, Any]) -> tuple[float, str, str]:
        given = dict(zip(row["labels"], row["scores"], strict=True))
        wrong = [score for name, score in given.items() if name not in row["expected"]]
        words = ", ".join(f"{name} ({score:.2f})" for name, score in given.items())
        return max(wrong, default=0), ", ".join(row["expected"]), words

    def marks(self, row: Row) -> list[Mark]:
        """A wrong label counts as given in place of a missed one, while there are any."""
        missed = [name for name in row["expected"] if name not in row["labels"]]
        marks = [
            Mark(name if name in row["expected"] else missed.pop() if missed else None, name, score)
            for name, score in zip(row["labels"], row["scores"], strict=True)
        ]
        return marks + [Mark(name, None) for name in missed]

    def undefined(self, rows: Sequence[Row]) -> dict[str, str]:
        empty = not any(row["expected"] or row["labels"] for row in rows)
        return dict.fromkeys(self.metrics * empty, "no label is expected or predicted")

    def above(self, rows: Sequence[Row], min_score: float) -> tuple[list[Row], float]:
        kept = []
        for row in rows:
            count = sum(score >= min_score for score in row["scores"])  # the highest come first
            kept.append(row | {key: row[key][:count] for key in ("labels", "scores")})
        before, after = (sum(len(row["labels"]) for row in each) for each in (rows, kept))
        return kept, after / before if before else 1.0

    def scores_without(self, rows: Sequence[Row], groups: Groups) -> dict[str, Floats]:
        counts = tally([self.marks(row) for row in rows], groups)
        return {"micro_f1": counts.micro_f1, "macro_f1": counts.macro_f1}


def best_cut(scores: NDArray[np.float64], truth: NDArray[np.float64]) -> float:
    """The threshold with the highest F1, halfway between two scores."""
    if not truth.any():
        return 0.5
    order = np.argsort(-scores, kind="stable")
    falling = np.append(scores[order], 0)
    f1 = 2 * np.cumsum(truth[order]) / (np.arange(1, len(order) + 1) + truth.sum())
    f1[falling[:-1] == falling[1:]] = -1  # no cut runs between equal scores
    last = int(f1.argmax())
    return float(falling[last] + falling[last + 1]) / 2
