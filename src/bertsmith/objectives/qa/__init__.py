"""Extractive question answering, with windows that slide over long passages."""

import json
import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
from tokenizers import Tokenizer

from bertsmith.data.arrow import FieldTypes
from bertsmith.data.columns import Columns
from bertsmith.data.table import Table
from bertsmith.metrics.jackknife import Floats, Groups, means
from bertsmith.metrics.metric import Metric
from bertsmith.metrics.squad import score_answer
from bertsmith.models.config import ModelConfig
from bertsmith.models.heads import HeadName
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.models.losses import LossName
from bertsmith.objectives.base import (
    NO_OPTIONS,
    Annotation,
    Decode,
    Logits,
    Objective,
    PredictOptions,
    abstain,
    softmax,
    with_option_fields,
)
from bertsmith.objectives.chance import span_sampler
from bertsmith.objectives.dataset import Dataset, Parsed, Schema
from bertsmith.objectives.examples import Example, Prediction, ScoredRow, Span
from bertsmith.objectives.qa.reading import find_qa_columns, parse_questions
from bertsmith.objectives.qa.spans import best_spans, encode_example, max_question_tokens
from bertsmith.objectives.truncation import MAX_SPECIAL_TOKENS, check_stride
from bertsmith.objectives.windows import Window
from bertsmith.recipe.schema import Data, Tokenize

DEFAULT_QA_LENGTH = 384
# The input of SQuAD's own scoring script.
SQUAD_FILE = "squad_predictions.json"


class QuestionAnswering(Objective):
    name = "qa"
    head: HeadName = "span"
    loss: LossName = "span"
    metrics = (Metric("f1"), Metric("exact_match"))
    target_key, prediction_key = "answers", "answer"
    list_fields: ClassVar[FieldTypes] = {"answers": [str]}
    recipe_keys = ("data.label", "data.unanswerable", "predict.min_score")
    column_roles = ("passage", "question", "answer")
    detection_order = 10
    hub_task = "question-answering"
    min_format_version = 1
    takes_question = True

    def detect(self, table: Table, data: Data) -> tuple[str, Columns] | None:
        columns = None if table.is_token_tagged else find_qa_columns(table, data, stated=False)
        return (self.name, columns) if columns else None

    def choose_columns(
        self, table: Table, data: Data, train_columns: Columns | None, pairs: bool | None
    ) -> Columns:
        columns = None if table.is_token_tagged else find_qa_columns(table, data, stated=True)
        return columns or super().choose_columns(table, data, train_columns, pairs)

    def parse_rows(
        self, table: Table, columns: Columns, data: Data, for_training: bool
    ) -> list[Parsed]:
        return parse_questions(table, columns, data, for_training)

    def finish_reading(self, dataset: Dataset) -> None:
        examples = dataset.examples
        if moved := [example["row"] for example in examples if example.pop("moved")]:
            dataset.warnings.append(
                f"{len(moved):,} answers were not at their answer_start, and were found in the "
                f"passage instead (row {', '.join(map(str, moved[:5]))})."
            )
        ids = {example["id"] for example in examples}
        if len(ids) < len(examples) or "" in ids:
            if ids != {""}:
                dataset.warnings.append("question ids repeat or are missing, so rows are numbered.")
            for example in examples:
                example["id"] = f"{example['file']}-{example['row']}"

    def fit_schema(self, schema: Schema, train: Sequence[Example]) -> None:
        schema.unanswerable = not all(example["answers"] for example in train)

    def num_outputs(self, config: InferenceConfig) -> int:
        return 2

    def matches_checkpoint(self, model_config: ModelConfig, model: str) -> bool:
        return True

    def resolve_lengths(self, tokenize: Tokenize, limit: int) -> tuple[int, int | None]:
        length = tokenize.max_length or min(DEFAULT_QA_LENGTH, limit)
        room = length - max_question_tokens(length) - MAX_SPECIAL_TOKENS
        return length, check_stride(length, room, tokenize.stride)

    def sample_inputs(
        self, texts: Sequence[str], short_texts: Sequence[str], config: InferenceConfig
    ) -> list[Example]:
        return [{"context": text, "question": "What went wrong?"} for text in texts]

    def encode(
        self, examples: Sequence[Example], tokenizer: Tokenizer, config: InferenceConfig
    ) -> list[Window]:
        pairs = [(example["question"].strip(), example["context"]) for example in examples]
        return [
            window
            for index, encoding in enumerate(tokenizer.encode_batch(pairs))
            for window in encode_example(index, examples[index], encoding, config)
        ]

    def decode(
        self,
        example: Example,
        windows: Sequence[Window],
        logits: Sequence[Logits],
        config: InferenceConfig,
        options: PredictOptions,
    ) -> Prediction:
        count = options.top_k or 1
        found = [
            span
            for window, values in zip(windows, logits, strict=True)
            for span in best_spans(window, values, count)
        ]
        found.sort(key=lambda span: -span.logit)
        by_position: dict[tuple[int, int], Span] = {}
        for _, score, start, end in found:  # overlapping windows find the same spans
            span: Span = {"answer": example["context"][start:end], "score": score}
            by_position.setdefault((start, end), {**span, "start": start, "end": end})
        ranked = list(by_position.values())[:count]
        prediction = cast(Prediction, dict(ranked[0] if ranked else _no_answer(0.0)))
        if config.null_threshold is not None and ranked:
            # Most windows of a long passage rightly say "not here", so the least sure one counts.
            margin = float(min(values[0].sum() for values in logits) - found[0].logit)
            if margin > config.null_threshold:
                confidence = float(softmax(np.array([margin, config.null_threshold]))[0])
                ranked = [_no_answer(confidence), *ranked][:count]
                prediction = cast(Prediction, _no_answer(confidence))
            prediction["null_margin"] = margin
        if options.top_k:
            prediction["top"] = ranked
        return abstain(prediction, options, "answer", "start", "end")

    def prediction_fields(self, config: InferenceConfig, options: PredictOptions) -> dict[str, Any]:
        fields = with_option_fields(
            {"answer": str, "score": float, "start": int, "end": int}, options
        )
        return fields if config.null_threshold is None else fields | {"null_margin": float}

    def tune_thresholds(
        self, examples: Sequence[Example], decode: Decode, config: InferenceConfig, metric: str
    ) -> InferenceConfig:
        if config.null_threshold is None:
            return config
        answers = decode(config.model_copy(update={"null_threshold": np.inf}), NO_OPTIONS)
        return config.model_copy(update={"null_threshold": best_threshold(examples, answers)})

    def compute_metrics(
        self, targets: Sequence[list[str]], predictions: Sequence[Prediction], groups: Groups | None
    ) -> Iterable[Floats]:
        scores = [score_answer(x["answer"], y) for x, y in zip(predictions, targets, strict=True)]
        return (means(groups, column) for column in np.transpose(scores))

    def jackknife_scores(
        self, rows: Sequence[ScoredRow], groups: Groups | None
    ) -> dict[str, Floats]:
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

    def confidences(self, rows: Sequence[ScoredRow]) -> list[tuple[float, bool]]:
        return [(row["score"], row["correct"]) for row in rows]

    def finish_evaluation(
        self,
        folder: Path,
        examples: Sequence[Example],
        rows: Sequence[ScoredRow],
        config: InferenceConfig,
    ) -> list[str]:
        (folder / SQUAD_FILE).write_text(json.dumps({row["id"]: row["answer"] for row in rows}))
        unanswerable = sum(not example["answers"] for example in examples)
        if not unanswerable or config.null_threshold is not None:
            return []
        return [
            f"{unanswerable:,} questions have no answer, but the model has no threshold for saying "
            "so, and they count as wrong. Train it with such questions."
        ]

    def shuffle_predictions(
        self, examples: Sequence[Example], rows: Sequence[ScoredRow], rng: random.Random
    ) -> list[Prediction]:
        pairs = zip((x["context"] for x in examples), rng.sample(rows, len(rows)), strict=True)
        return [{"answer": x[slice(*span_sampler(x, rng)(row["answer"]))]} for x, row in pairs]

    def annotation(self, example: Example) -> Annotation:
        return Annotation(example["answers"][:1])


def _no_answer(score: float) -> Span:
    return {"answer": "", "score": score, "start": 0, "end": 0}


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
    thresholds = np.concatenate(
        [margins[:1] - 1, (margins[:-1] + margins[1:]) / 2, margins[-1:] + 1]
    )
    totals = np.concatenate([[0], np.cumsum(gains)])
    totals[1:-1][margins[:-1] == margins[1:]] = -np.inf  # no threshold separates equal margins
    return float(thresholds[totals.argmax()])
