"""Extractive question answering, with windows that slide over long passages."""

import json
import random
import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
from tokenizers import Tokenizer

from bertsmith.data.columns import Columns
from bertsmith.data.table import Table
from bertsmith.metrics.jackknife import Floats, Groups, means
from bertsmith.metrics.metric import Metric
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives import truncation
from bertsmith.objectives.base import (
    NO_OPTIONS,
    Annotation,
    Decode,
    Logits,
    ModelOutput,
    Objective,
    Pairs,
    PredictOptions,
    apply_options,
    softmax,
    span_sampler,
)
from bertsmith.objectives.dataset import Dataset, Parsed, Schema
from bertsmith.objectives.examples import Example, Examples, Prediction, ScoredRow, ScoredRows, Span
from bertsmith.objectives.qa.reading import annotation_columns, find_qa_columns, parse_questions
from bertsmith.objectives.windows import Ints, Window, ints
from bertsmith.recipe.schema import Data, Tokenize

DEFAULT_QA_LENGTH = 384
# The input of SQuAD's own scoring script.
SQUAD_FILE = "squad_predictions.json"
_MAX_QUESTION_TOKENS = 64
_MAX_ANSWER_TOKENS = 30
# The sum of a span's start and end logits, and the span.
Candidate = tuple[float, Span]
_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


class QuestionAnswering(Objective):
    name = "qa"
    head = "span"
    loss = "span"
    metrics = (Metric("f1"), Metric("exact_match"))
    target_key, prediction_key = "answers", "answer"
    prediction_types: ClassVar = {"answer": str, "score": float, "start": int, "end": int}
    list_fields: ClassVar = {"answers": [str]}
    recipe_keys = ("data.label", "data.unanswerable", "predict.min_score")
    column_roles = ("passage", "question", "answer")
    detection_order = 10
    hub_task = "question-answering"
    min_format_version = 1
    takes_question = True

    def detect(self, table: Table, data: Data) -> tuple[str, Columns] | None:
        columns = find_qa_columns(table, data, stated=False)
        return (self.name, columns) if columns else None

    def choose_columns(self, table: Table, data: Data, schema: Schema) -> Columns:
        columns = find_qa_columns(table, data, stated=True)
        return columns or super().choose_columns(table, data, schema)

    def parse_rows(
        self, table: Table, columns: Columns, data: Data, for_training: bool
    ) -> list[Parsed]:
        return parse_questions(table, columns, data, for_training)

    def used_columns(self, table: Table, columns: Columns) -> list[str]:
        return columns.names + annotation_columns(table)

    def finish_reading(self, dataset: Dataset) -> None:
        examples = dataset.examples
        if moved := [dataset.row_name(x) for x in examples if x.pop("moved")]:
            dataset.warnings.append(
                f"{len(moved):,} answers were not at their answer_start, and were found in the "
                f"passage instead (row {', '.join(moved[:5])})."
            )
        ids = {example["id"] for example in examples}
        if len(ids) < len(examples) or "" in ids:
            if ids != {""}:
                dataset.warnings.append("question ids repeat or are missing, so rows are numbered.")
            for example in examples:
                example["id"] = f"{example['file']}-{example['row']}"

    def fit_schema(self, schema: Schema, train: Examples) -> None:
        schema.unanswerable = not all(example["answers"] for example in train)

    def num_outputs(self, config: InferenceConfig) -> int:
        return 2

    def resolve_lengths(self, tokenize: Tokenize, limit: int) -> tuple[int, int | None]:
        length = tokenize.max_length or min(DEFAULT_QA_LENGTH, limit)
        room = length - _max_question_tokens(length) - truncation.MAX_SPECIAL_TOKENS
        return length, truncation.check_stride(length, room, tokenize.stride)

    def sample_inputs(
        self, texts: Sequence[str], short_texts: Sequence[str], config: InferenceConfig
    ) -> list[Example]:
        return [{"context": text, "question": "What went wrong?"} for text in texts]

    def encode(
        self, examples: Examples, tokenizer: Tokenizer, config: InferenceConfig
    ) -> list[Window]:
        pairs = [(example["question"].strip(), example["context"]) for example in examples]
        windows, stride = [], config.stride or 0
        for index, encoding in enumerate(tokenizer.encode_batch(pairs)):
            tokens, segments = ints(encoding.ids), truncation.token_type_ids(encoding, config)
            sequences = truncation.sequence_ids(encoding)
            question, passage = np.flatnonzero(sequences == 0), np.flatnonzero(sequences == 1)
            starts, ends = truncation.character_spans(examples[index]["context"], encoding, passage)
            answer = _answer_tokens(examples[index], starts, ends)
            truncated = question[_max_question_tokens(config.max_length) :]
            fixed = np.setdiff1d(np.flatnonzero(sequences != 1), truncated)
            for kept in truncation.sliding_windows(fixed, passage, config.max_length, stride):
                # A window with only a part of the answer has none, and points at its first token.
                whole = len(answer) > 0 and bool(np.isin(answer, kept).all())
                targets = ints(np.searchsorted(kept, answer) if whole else [0, 0])
                arrays = tokens[kept], segments[kept], targets, starts[kept], ends[kept]
                windows.append(Window(index, *arrays, truncated=len(truncated) > 0))
        return windows

    def decode(self, output: ModelOutput, options: PredictOptions) -> Prediction:
        example, windows, logits, config = output
        count = options.top_k or 1
        found: list[Candidate] = []
        for window, values in zip(windows, logits, strict=True):
            found += _best_spans(example["context"], window, values, count)
        found.sort(key=lambda candidate: -candidate[0])
        by_position: dict[tuple[int, int], Span] = {}
        for _, span in found:  # overlapping windows find the same spans
            by_position.setdefault((span["start"], span["end"]), span)
        ranked = list(by_position.values())[:count]
        best = ranked[0] if ranked else _no_answer(0.0)
        if config.null_threshold is not None and ranked:
            # Most windows of a long passage rightly say "not here", so the least sure one counts.
            margin = float(min(values[0].sum() for values in logits) - found[0][0])
            if margin > config.null_threshold:
                confidence = float(softmax(np.array([margin, config.null_threshold]))[0])
                ranked = [_no_answer(confidence), *ranked][:count]
            best = cast(Prediction, {**ranked[0], "null_margin": margin})
        return apply_options(best, ranked, options, "answer", "start", "end")

    def prediction_fields(self, config: InferenceConfig, options: PredictOptions) -> dict[str, Any]:
        fields = super().prediction_fields(config, options)
        return fields if config.null_threshold is None else fields | {"null_margin": float}

    def tune_thresholds(
        self, examples: Examples, decode: Decode, config: InferenceConfig, metric: str
    ) -> InferenceConfig:
        if config.null_threshold is None:
            return config
        answers = decode(config.model_copy(update={"null_threshold": np.inf}), NO_OPTIONS)
        return config.model_copy(update={"null_threshold": best_threshold(examples, answers)})

    def compute_metrics(self, pairs: Pairs, groups: Groups | None) -> Iterable[Floats]:
        scores = [score_answer(x["answer"], target) for target, x in pairs]
        return (means(groups, column) for column in np.transpose(scores))

    def jackknife_scores(self, rows: ScoredRows, groups: Groups | None) -> dict[str, Floats]:
        """The rows hold their scores, so no answer is normalized again."""
        f1, exact = np.transpose([(row["f1"], row["correct"]) for row in rows])
        return {"f1": means(groups, f1), "exact_match": means(groups, exact)}

    def score_row(self, example: Example, prediction: Prediction) -> ScoredRow:
        f1, exact = score_answer(prediction["answer"], example["answers"])
        row: ScoredRow = {"id": example["id"], "question": example["question"]}
        return {**row, "expected": example["answers"], **prediction, "f1": f1, "correct": exact > 0}

    def describe_mistake(self, row: ScoredRow) -> tuple[float, str, str]:
        expected = " / ".join(dict.fromkeys(row["expected"]))
        return row["score"] * (1 - row["f1"]), expected, f"{row['answer']} ({row['score']:.2f})"

    def confidences(self, rows: ScoredRows) -> list[tuple[float, bool]]:
        return [(row["score"], row["correct"]) for row in rows]

    def finish_evaluation(
        self, folder: Path, rows: ScoredRows, config: InferenceConfig
    ) -> list[str]:
        (folder / SQUAD_FILE).write_text(json.dumps({row["id"]: row["answer"] for row in rows}))
        unanswerable = sum(not row["expected"] for row in rows)
        if not unanswerable or config.null_threshold is not None:
            return []
        return [
            f"{unanswerable:,} questions have no answer, but the model has no threshold for saying "
            "so, and they count as wrong. Train it with such questions."
        ]

    def shuffle_predictions(
        self, examples: Examples, rows: ScoredRows, rng: random.Random
    ) -> list[Prediction]:
        pairs = zip((x["context"] for x in examples), rng.sample(rows, len(rows)), strict=True)
        return [{"answer": x[slice(*span_sampler(x, rng)(row["answer"]))]} for x, row in pairs]

    def annotation(self, example: Example) -> Annotation:
        return Annotation(example["answers"][:1])


def _no_answer(score: float) -> Span:
    return {"answer": "", "score": score, "start": 0, "end": 0}


def best_threshold(examples: Examples, answers: Sequence[Prediction]) -> float:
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
    midpoints = (margins[:-1] + margins[1:]) / 2
    thresholds = np.concatenate([margins[:1] - 1, midpoints, margins[-1:] + 1])
    totals = np.concatenate([[0], np.cumsum(gains)])
    totals[1:-1][margins[:-1] == margins[1:]] = -np.inf  # no threshold separates equal margins
    return float(thresholds[totals.argmax()])


def _best_spans(context: str, window: Window, logits: Logits, count: int) -> Iterator[Candidate]:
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
            score = float(probs[0][first] * probs[1][last])
            yield sums[flat], Span(answer=context[start:end], score=score, start=start, end=end)


def _max_question_tokens(max_length: int) -> int:
    return min(_MAX_QUESTION_TOKENS, max_length // 4)


def _answer_tokens(example: Example, starts: Ints, ends: Ints) -> Ints:
    """The first and last token of the first answer; empty when there is none."""
    begin = example.get("answer_start", -1)
    if begin < 0:
        return ints([])
    stop = begin + len(example["answers"][0])
    inside = np.flatnonzero((ends > starts) & (ends > begin) & (starts < stop))
    return ints(inside[[0, -1]] if len(inside) else [])


def score_answer(predicted: str, answers: Sequence[str]) -> tuple[float, float]:
    """SQuAD's (F1, exact match) against the best of `answers`. With none, it is unanswerable."""
    words = _normalized_words(predicted)
    accepted = [expected for answer in answers if (expected := _normalized_words(answer))] or [[]]
    return max(_f1(words, expected) for expected in accepted), float(words in accepted)


def _normalized_words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_PUNCTUATION)).split()


def _f1(predicted: list[str], expected: list[str]) -> float:
    if not predicted or not expected:
        return float(predicted == expected)
    return 2 * (Counter(predicted) & Counter(expected)).total() / (len(predicted) + len(expected))
