"""Extractive question answering, with windows that slide over long passages."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Encoding, Tokenizer

from bertsmith.data.examples import Example
from bertsmith.metrics.jackknife import Floats, Groups, means
from bertsmith.metrics.squad import score_answer
from bertsmith.models.families import Head
from bertsmith.models.inference_config import Settings
from bertsmith.objectives.base import (
    NO_WISHES,
    Logits,
    Loss,
    Objective,
    Prediction,
    Row,
    Wishes,
    abstaining,
    softmax,
    wished_fields,
)
from bertsmith.objectives.truncation import (
    MOST_SPECIAL_TOKENS,
    character_spans,
    checked_stride,
    owners_of,
    segments_of,
    sliding,
)
from bertsmith.objectives.windows import Ints, Window, ints
from bertsmith.recipe.schema import Tokenize

USUAL_LENGTH = 384
LONGEST_QUESTION = 64
LONGEST_ANSWER = 30


class QuestionAnswering(Objective):
    head: Head = "span"
    loss: Loss = "span"
    metrics = ("f1", "exact_match")

    def outputs(self, settings: Settings) -> int:
        return 2

    def lengths(self, tokenize: Tokenize, limit: int) -> tuple[int, int | None]:
        length = tokenize.max_length or min(USUAL_LENGTH, limit)
        room = length - _question_cap(length) - MOST_SPECIAL_TOKENS
        return length, checked_stride(length, room, tokenize.stride)

    def encode(
        self, examples: Sequence[Example], tokenizer: Tokenizer, settings: Settings
    ) -> list[Window]:
        pairs = [(example["question"].strip(), example["context"]) for example in examples]
        return [
            window
            for place, encoding in enumerate(tokenizer.encode_batch(pairs))
            for window in _windows(place, examples[place], encoding, settings)
        ]

    def decode(
        self,
        example: Example,
        windows: Sequence[Window],
        logits: Sequence[Logits],
        settings: Settings,
        wishes: Wishes = NO_WISHES,
    ) -> Prediction:
        count = wishes.top_k or 1
        found = [
            span
            for window, values in zip(windows, logits, strict=True)
            for span in _best_spans(window, values, count)
        ]
        found.sort(key=lambda span: -span.logit)
        by_place: dict[tuple[int, int], Prediction] = {}
        for _, score, start, end in found:  # overlapping windows find the same spans
            span = {"answer": example["context"][start:end], "score": score}
            by_place.setdefault((start, end), {**span, "start": start, "end": end})
        ranked = list(by_place.values())[:count]
        answer = dict(ranked[0]) if ranked else {"answer": "", "score": 0.0, "start": 0, "end": 0}
        if settings.null_threshold is not None and ranked:
            # Most windows of a long passage rightly say "not here", so the least sure one counts.
            margin = float(min(values[0].sum() for values in logits) - found[0].logit)
            if margin > settings.null_threshold:
                sureness = float(softmax(np.array([margin, settings.null_threshold]))[0])
                answer = {"answer": "", "score": sureness, "start": 0, "end": 0}
                ranked = [dict(answer), *ranked][:count]
            answer["null_margin"] = margin
        if wishes.top_k:
            answer["top"] = ranked
        return abstaining(answer, wishes, "answer", "start", "end")

    def fields(self, settings: Settings, wishes: Wishes) -> dict[str, Any]:
        fields = wished_fields({"answer": str, "score": float, "start": int, "end": int}, wishes)
        return fields if settings.null_threshold is None else fields | {"null_margin": float}

    def agree(self, first: Prediction, second: Prediction, settings: Settings) -> bool:
        return bool(first["answer"] == second["answer"])

    def tuned(
        self,
        examples: Sequence[Example],
        decode: Callable[[Settings, Wishes], list[Prediction]],
        settings: Settings,
        metric: str,
    ) -> Settings:
        if settings.null_threshold is None:
            return settings
        answers = decode(settings.model_copy(update={"null_threshold": np.inf}), NO_WISHES)
        return settings.model_copy(update={"null_threshold": best_threshold(examples, answers)})

    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> dict[str, float]:
        scores = [
            score_answer(prediction["answer"], example["answers"])
            for example, prediction in zip(examples, predictions, strict=True)
        ]
        return dict(zip(self.metrics, np.mean(scores, axis=0).tolist(), strict=True))

    def judge(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        f1, exact = score_answer(prediction["answer"], example["answers"])
        asked = {"id": example["id"], "question": example["question"]}
        verdict = {"f1": f1, "correct": bool(exact)}
        return {**asked, "expected": example["answers"], **prediction, **verdict}

    def mistake(self, row: dict[str, Any]) -> tuple[float, str, str]:
        given = f"{row['answer']} ({row['score']:.2f})"
        return row["score"] * (1 - row["f1"]), " / ".join(dict.fromkeys(row["expected"])), given

    def scores_without(self, rows: Sequence[Row], groups: Groups) -> dict[str, Floats]:
        f1, exact = (means(groups, [row[key] for row in rows]) for key in ("f1", "correct"))
        return {"f1": f1, "exact_match": exact}


def best_threshold(examples: Sequence[Example], answers: Sequence[Prediction]) -> float:
    """The null margin up to which giving these answers has the highest F1."""
    rows = sorted(
        (answer["null_margin"], score_answer(answer["answer"], truth)[0] - (not truth))
        for example, answer in zip(examples, answers, strict=True)
        if "null_margin" in answer
        for truth in [example["answers"]]
    )
    if not rows or all(example["answers"] for example in examples):
        return 0.0  # nothing to tune on, so the model's own odds decide
    margins, gains = np.array(rows).T
    cuts = np.concatenate([margins[:1] - 1, (margins[:-1] + margins[1:]) / 2, margins[-1:] + 1])
    totals = np.concatenate([[0], np.cumsum(gains)])
    totals[1:-1][margins[:-1] == margins[1:]] = -np.inf  # no cut runs between equal margins
    return float(cuts[totals.argmax()])


class _Span(NamedTuple):
    logit: float
    score: float
    start: int
    end: int


def _best_spans(window: Window, logits: Logits, count: int) -> Iterator[_Span]:
    allowed = np.flatnonzero(window.ends > window.starts)
    if not len(allowed):
        return
    lasts = np.arange(len(allowed))[:, None] + np.arange(LONGEST_ANSWER)
    ends = np.append(logits[allowed, 1], np.full(LONGEST_ANSWER, -np.inf, np.float32))
    sums = (logits[allowed, 0][:, None] + ends[lasts]).ravel()
    # The first token takes the probability of "not in this window".
    shares = [softmax(logits[[0, *allowed], side])[1:] for side in (0, 1)]
    for place in [sums.argmax()] if count == 1 else np.argsort(-sums, kind="stable")[:count]:
        first, last = place // LONGEST_ANSWER, lasts.flat[place]
        if last < len(allowed):
            start, end = int(window.starts[allowed[first]]), int(window.ends[allowed[last]])
            yield _Span(sums[place], float(shares[0][first] * shares[1][last]), start, end)


def _question_cap(max_length: int) -> int:
    return min(LONGEST_QUESTION, max_length // 4)


def _windows(
    place: int, example: Example, encoding: Encoding, settings: Settings
) -> Iterator[Window]:
    tokens, segments = ints(encoding.ids), segments_of(encoding, settings)
    owners = owners_of(encoding)
    passage = np.flatnonzero(owners == 1)
    starts, ends = character_spans(example["context"], encoding, passage)
    answer = _answer_tokens(example, starts, ends)

    surplus = np.flatnonzero(owners == 0)[_question_cap(settings.max_length) :]
    frame = np.setdiff1d(np.flatnonzero(owners != 1), surplus)
    for kept in sliding(frame, passage, settings.max_length, settings.stride or 0):
        # A window that holds only a part of the answer has none, and points at its first token.
        whole = len(answer) > 0 and bool(np.isin(answer, kept).all())
        targets = ints(np.searchsorted(kept, answer) if whole else [0, 0])
        yield Window(
            place, tokens[kept], segments[kept], targets, starts[kept], ends[kept], len(surplus) > 0
        )


def _answer_tokens(example: Example, starts: Ints, ends: Ints) -> Ints:
    """The first and last token of the first answer; empty when there is none."""
    begin = example.get("answer_start", -1)
    if begin < 0:
        return ints([])
    inside = np.flatnonzero(
        (ends > starts) & (ends > begin) & (starts < begin + len(example["answers"][0]))
    )
    return ints(inside[[0, -1]] if len(inside) else [])
