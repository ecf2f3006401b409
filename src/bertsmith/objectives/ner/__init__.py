"""Named entities. A word takes the tag of its first token, and long texts are read in windows."""

import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
from tokenizers import Tokenizer

from bertsmith.data.arrow import FieldTypes
from bertsmith.data.columns import Columns
from bertsmith.data.labels import canonical_label
from bertsmith.data.table import Table
from bertsmith.data.tags import decode_tags, split_tag
from bertsmith.errors import InputError, format_list
from bertsmith.metrics.jackknife import Floats, Groups, LabelPair, f1_score, ratio, sums
from bertsmith.metrics.metric import Metric
from bertsmith.models.config import ModelConfig
from bertsmith.models.heads import HeadName
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives.base import (
    Annotation,
    Logits,
    Objective,
    PredictOptions,
    format_scores,
    softmax,
)
from bertsmith.objectives.chance import span_sampler
from bertsmith.objectives.dataset import Parsed
from bertsmith.objectives.examples import Example, Prediction, ScoredRow, Span
from bertsmith.objectives.ner.alignment import encode_example
from bertsmith.objectives.ner.reading import find_entity_columns, parse_entities
from bertsmith.objectives.truncation import resolve_stride
from bertsmith.objectives.windows import Window
from bertsmith.recipe.schema import Data, Tokenize


class NamedEntities(Objective):
    name = "ner"
    head: HeadName = "token"
    metrics = (Metric("f1"), Metric("precision"), Metric("recall"))
    target_key = prediction_key = scored_items = "entities"
    list_fields: ClassVar[FieldTypes] = {
        "words": [[int]],
        "entities": [{"start": int, "end": int, "label": str}],
    }
    recipe_keys = ("data.label", "data.label_names", "predict.min_score")
    column_roles = ("text", "second text", "entities")
    detection_order = 20
    hub_task = "token-classification"
    has_classes = reads_tokens = True

    def detect(self, table: Table, data: Data) -> tuple[str, Columns] | None:
        columns = find_entity_columns(table, data)
        return (self.name, columns) if columns else None

    def choose_columns(
        self, table: Table, data: Data, train_columns: Columns | None, pairs: bool | None
    ) -> Columns:
        if detected := self.detect(table, data):
            return detected[1]
        raise InputError(
            f"None of the columns of {table.title} ({format_list(table.columns)}) holds entities. Give "
            "a tag for each token, or a list of [start, end, label] spans."
        )

    def parse_rows(
        self, table: Table, columns: Columns, data: Data, for_training: bool
    ) -> list[Parsed]:
        return parse_entities(table, columns, data)

    def output_labels(self, classes: Sequence[str]) -> tuple[str, ...]:
        return ("O", *(f"{prefix}-{name}" for name in classes for prefix in "BI"))

    def class_names(self, labels: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(name for _, name in map(split_tag, labels) if name))

    def matches_checkpoint(self, model_config: ModelConfig, model: str) -> bool:
        return True

    def resolve_lengths(self, tokenize: Tokenize, limit: int) -> tuple[int, int | None]:
        length, _ = super().resolve_lengths(tokenize, limit)
        return length, resolve_stride(length, tokenize)

    def encode(
        self, examples: Sequence[Example], tokenizer: Tokenizer, config: InferenceConfig
    ) -> list[Window]:
        ids = {name: number for number, name in enumerate(config.labels)}
        encodings = tokenizer.encode_batch([example["text"] for example in examples])
        return [
            window
            for index, (example, encoding) in enumerate(zip(examples, encodings, strict=True))
            for window in encode_example(index, example, encoding, tokenizer, ids, config)
        ]

    def decode(
        self,
        example: Example,
        windows: Sequence[Window],
        logits: Sequence[Logits],
        config: InferenceConfig,
        options: PredictOptions,
    ) -> Prediction:
        # Where windows overlap, a word is read in the one that shows most on both of its sides.
        words: dict[tuple[int, int], tuple[int, str, float]] = {}
        for window, values in zip(windows, logits, strict=True):
            tokens = np.flatnonzero(window.starts >= 0)
            for token, probs in zip(tokens.tolist(), softmax(values[tokens]), strict=True):
                span = int(window.starts[token]), int(window.ends[token])
                context = min(token, len(values) - token), config.labels[probs.argmax()]
                words[span] = max(words.get(span, (-1, "", 0.0)), (*context, float(probs.max())))
        spans = sorted(words)
        entities: list[Span] = []
        for first, last, name in decode_tags([words[span][1] for span in spans]):
            start, end = spans[first][0], spans[last][1]
            score = float(np.mean([words[span][2] for span in spans[first : last + 1]]))
            if score >= (options.min_score or 0):
                found: Span = {"text": example["text"][start:end], "label": name, "score": score}
                entities.append({**found, "start": start, "end": end})
        return {"entities": entities}

    def prediction_fields(self, config: InferenceConfig, options: PredictOptions) -> dict[str, Any]:
        self.refuse_options(top_k=options.top_k)
        return {"entities": [{"text": str, "label": str, "score": float, "start": int, "end": int}]}

    def format_prediction(self, prediction: Prediction) -> str:
        entities = prediction["entities"]
        return format_scores((f"{x['text']} ({x['label']})", x["score"]) for x in entities)

    def predictions_agree(
        self, first: Prediction, second: Prediction, config: InferenceConfig
    ) -> bool:
        return _as_set(first["entities"]) == _as_set(second["entities"])

    def compute_metrics(
        self, targets: Sequence[Any], predictions: Sequence[Prediction], groups: Groups | None
    ) -> Iterable[Floats]:
        counts: list[int] = []  # flat, since NumPy converts a list of tuples slowly
        for target, prediction in zip(targets, predictions, strict=True):
            truth, found = _as_set(target), _as_set(prediction["entities"])
            counts += len(truth & found), len(truth), len(found)
        correct, expected, predicted = (sums(groups, counts[column::3]) for column in range(3))
        f1 = f1_score(correct, expected, predicted)
        return f1, ratio(correct, predicted), ratio(correct, expected)

    def score_row(self, example: Example, prediction: Prediction) -> ScoredRow:
        text = example["text"]
        expected: list[Span] = [
            {"text": text[x["start"] : x["end"]], **x} for x in example["entities"]
        ]
        correct = _as_set(expected) == _as_set(prediction["entities"])
        return cast(
            ScoredRow, {"text": text, "expected": expected, **prediction, "correct": correct}
        )

    def describe_mistake(self, row: ScoredRow) -> tuple[float, str, str]:
        truth = _as_set(row["expected"])
        wrong = [x["score"] for x in row["entities"] if not _as_set([x]) <= truth]
        expected, predicted = (
            "; ".join(f"{x['text']} ({x['label']})" for x in entities)
            for entities in (row["expected"], row["entities"])
        )
        return max(wrong, default=0), expected, predicted

    def label_pairs(self, row: ScoredRow) -> list[LabelPair]:
        missed = {(x["start"], x["end"]): x["label"] for x in row["expected"]}
        outcomes = [
            LabelPair(missed.pop((x["start"], x["end"]), None), x["label"], x["score"])
            for x in row["entities"]
        ]
        return outcomes + [LabelPair(name, None) for name in missed.values()]

    def undefined_metrics(self, rows: Sequence[ScoredRow]) -> dict[str, str]:
        reasons = {}
        if not any(row["entities"] for row in rows):
            reasons["precision"] = "the model finds no entity"
        if not any(row["expected"] for row in rows):
            reasons |= dict.fromkeys(("f1", "recall"), "these rows hold no entity")
        return reasons

    def apply_min_score(
        self, rows: Sequence[ScoredRow], min_score: float
    ) -> tuple[list[ScoredRow], float]:
        kept: list[ScoredRow] = [
            {**row, "entities": [x for x in row["entities"] if x["score"] >= min_score]}
            for row in rows
        ]
        before, after = (sum(len(row["entities"]) for row in each) for each in (rows, kept))
        return kept, after / before if before else 1.0

    def finish_evaluation(
        self,
        folder: Path,
        examples: Sequence[Example],
        rows: Sequence[ScoredRow],
        config: InferenceConfig,
    ) -> list[str]:
        return self.constant_warnings(examples, rows, "finds no entities")

    def shuffle_predictions(
        self, examples: Sequence[Example], rows: Sequence[ScoredRow], rng: random.Random
    ) -> list[Prediction]:
        shuffled: list[Prediction] = []
        for example, row in zip(examples, rng.sample(rows, len(rows)), strict=True):
            sample = span_sampler(example["text"], rng)
            moved = ((x["label"], *sample(x["text"])) for x in row["entities"])
            shuffled.append({"entities": [{"label": x, "start": a, "end": b} for x, a, b in moved]})
        return shuffled

    def annotation(self, example: Example) -> Annotation:
        text = example["text"]
        spans = [
            (canonical_label(text[x["start"] : x["end"]]), x["label"]) for x in example["entities"]
        ]
        return Annotation(["\0".join(span) for span in spans], spans=spans)


def _as_set(entities: Sequence[Span]) -> set[tuple[int, int, str]]:
    return {(entity["start"], entity["end"], entity["label"]) for entity in entities}
