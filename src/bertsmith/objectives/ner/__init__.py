"""Named entities. A word takes the tag of its first token, and long texts are read in windows."""

import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar
from unicodedata import category

import numpy as np
from tokenizers import Encoding, Tokenizer

from bertsmith.data.columns import Columns
from bertsmith.data.labels import canonical_label
from bertsmith.data.table import Table
from bertsmith.data.tags import decode_tags, split_tag
from bertsmith.errors import InputError, format_list
from bertsmith.metrics.jackknife import Floats, Groups, LabelPair, f1_score, ratio, sums
from bertsmith.metrics.metric import Metric
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives.base import (
    Annotation,
    ModelOutput,
    Objective,
    Pairs,
    PredictOptions,
    format_scores,
    softmax,
    span_sampler,
    warn_if_constant,
)
from bertsmith.objectives.dataset import Parsed, Schema
from bertsmith.objectives.examples import Example, Examples, Prediction, ScoredRow, ScoredRows, Span
from bertsmith.objectives.ner.reading import UNSPACED, find_entity_columns, parse_entities
from bertsmith.objectives.truncation import character_spans, sequence_ids, sliding_windows
from bertsmith.objectives.windows import IGNORED, Ints, Window, ints
from bertsmith.recipe.schema import Data


class NamedEntities(Objective):
    name = "ner"
    head = "token"
    metrics = (Metric("f1"), Metric("precision"), Metric("recall"))
    target_key = prediction_key = scored_items = "entities"
    prediction_types: ClassVar = {
        "entities": [{"text": str, "label": str, "score": float, "start": int, "end": int}]
    }
    refused_options = ("top_k",)
    list_fields: ClassVar = {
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

    def choose_columns(self, table: Table, data: Data, schema: Schema) -> Columns:
        if detected := self.detect(table, data):
            return detected[1]
        raise InputError(
            f"None of the columns of {table.title} ({format_list(table.columns)}) holds entities. "
            "Give a tag for each token, or a list of [start, end, label] spans."
        )

    def parse_rows(
        self, table: Table, columns: Columns, data: Data, for_training: bool
    ) -> list[Parsed]:
        return parse_entities(table, columns, data)

    def output_labels(self, classes: Sequence[str]) -> tuple[str, ...]:
        return ("O", *(f"{prefix}-{name}" for name in classes for prefix in "BI"))

    def class_names(self, labels: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(name for _, name in map(split_tag, labels) if name))

    def encode(
        self, examples: Examples, tokenizer: Tokenizer, config: InferenceConfig
    ) -> list[Window]:
        windows, ids = [], {name: number for number, name in enumerate(config.labels)}
        stride = config.stride or 0
        for index, encoding in enumerate(tokenizer.encode_batch([x["text"] for x in examples])):
            example = examples[index]
            text, file_words = example["text"], example.get("words") or []
            if dropped := _dropped_words(file_words, encoding):
                # Such as a zero-width space. A placeholder keeps its position, and so its tag.
                for start, end in dropped:
                    text = text[:start] + "?" * (end - start) + text[end:]
                encoding = tokenizer.encode(text)
            sequences = sequence_ids(encoding)
            inner, special = np.flatnonzero(sequences == 0), np.flatnonzero(sequences < 0)
            token_starts, token_ends = character_spans(text, encoding, inner)
            starts, ends = _find_words(text, token_starts, token_ends)
            # Every word of the plain text gets a target, since prediction sees plain text.
            targets = _tag_targets(example.get("entities", ()), starts, ends, ids)
            if file_words:
                starts, ends = _align_file_words(ints(file_words), token_starts, token_ends)
            tokens, segments = ints(encoding.ids), ints(encoding.type_ids)
            whole = Window(index, tokens, segments, targets, starts, ends)
            for kept in sliding_windows(special, inner, config.max_length, stride):
                windows.append(whole.select(kept))
        return windows

    def decode(self, output: ModelOutput, options: PredictOptions) -> Prediction:
        example, windows, logits, config = output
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

    def format_prediction(self, prediction: Prediction) -> str:
        return format_scores((_describe(x), x["score"]) for x in prediction["entities"])

    def predictions_agree(
        self, first: Prediction, second: Prediction, config: InferenceConfig
    ) -> bool:
        return _as_set(first["entities"]) == _as_set(second["entities"])

    def compute_metrics(self, pairs: Pairs, groups: Groups | None) -> Iterable[Floats]:
        counts: list[int] = []  # flat, since NumPy converts a list of tuples slowly
        for target, prediction in pairs:
            truth, found = _as_set(target), _as_set(prediction["entities"])
            counts += len(truth & found), len(truth), len(found)
        correct, expected, predicted = (sums(groups, counts[column::3]) for column in range(3))
        f1 = f1_score(correct, expected, predicted)
        return f1, ratio(correct, predicted), ratio(correct, expected)

    def score_row(self, example: Example, prediction: Prediction) -> ScoredRow:
        text, entities = example["text"], example["entities"]
        expected = [{"text": text[x["start"] : x["end"]], **x} for x in entities]
        correct = _as_set(entities) == _as_set(prediction["entities"])
        row: ScoredRow = {"text": text, "expected": expected}
        return {**row, **prediction, "correct": correct}

    def describe_mistake(self, row: ScoredRow) -> tuple[float, str, str]:
        truth = _as_set(row["expected"])
        wrong = [x["score"] for x in row["entities"] if not _as_set([x]) <= truth]
        expected, predicted = (map(_describe, x) for x in (row["expected"], row["entities"]))
        return max(wrong, default=0), "; ".join(expected), "; ".join(predicted)

    def label_pairs(self, row: ScoredRow) -> list[LabelPair]:
        missed = {(x["start"], x["end"]): x["label"] for x in row["expected"]}
        outcomes = [
            LabelPair(missed.pop((x["start"], x["end"]), None), x["label"], x["score"])
            for x in row["entities"]
        ]
        return outcomes + [LabelPair(name, None) for name in missed.values()]

    def undefined_metrics(self, rows: ScoredRows) -> dict[str, str]:
        reasons = {}
        if not any(row["entities"] for row in rows):
            reasons["precision"] = "the model finds no entity"
        if not any(row["expected"] for row in rows):
            reasons |= dict.fromkeys(("f1", "recall"), "these rows hold no entity")
        return reasons

    def apply_min_score(self, rows: ScoredRows, min_score: float) -> tuple[ScoredRows, float]:
        kept: list[ScoredRow] = [
            {**row, "entities": [x for x in row["entities"] if x["score"] >= min_score]}
            for row in rows
        ]
        before, after = (sum(len(row["entities"]) for row in each) for each in (rows, kept))
        return kept, after / before if before else 1.0

    def finish_evaluation(
        self, folder: Path, rows: ScoredRows, config: InferenceConfig
    ) -> list[str]:
        targets = (sorted(_as_set(row["expected"])) for row in rows)
        return warn_if_constant(targets, (row["entities"] for row in rows), "finds no entities")

    def shuffle_predictions(
        self, examples: Examples, rows: ScoredRows, rng: random.Random
    ) -> list[Prediction]:
        shuffled: list[Prediction] = []
        for example, row in zip(examples, rng.sample(rows, len(rows)), strict=True):
            sample = span_sampler(example["text"], rng)
            moved = ((x["label"], *sample(x["text"])) for x in row["entities"])
            shuffled.append({"entities": [{"label": x, "start": a, "end": b} for x, a, b in moved]})
        return shuffled

    def annotation(self, example: Example) -> Annotation:
        text, entities = example["text"], example["entities"]
        spans = [(canonical_label(text[x["start"] : x["end"]]), x["label"]) for x in entities]
        return Annotation(["\0".join(span) for span in spans], spans=spans)


def _describe(entity: Span) -> str:
    return f"{entity['text']} ({entity['label']})"


def _as_set(entities: Sequence[Span]) -> set[tuple[int, int, str]]:
    return {(entity["start"], entity["end"], entity["label"]) for entity in entities}


def _dropped_words(words: Sequence[Sequence[int]], encoding: Encoding) -> list[Sequence[int]]:
    covered = {at for start, end in encoding.offsets for at in range(start, end)} if words else ()
    return [word for word in words if not any(at in covered for at in range(*word))]


def _find_words(text: str, token_starts: Ints, token_ends: Ints) -> tuple[Ints, Ints]:
    """At each word's first token, the word's characters. The rule is the same for any tokenizer."""

    def is_word_character(character: str) -> bool:
        return category(character)[0] in "LMN" and not UNSPACED.match(character)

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


def _align_file_words(spans: Ints, token_starts: Ints, token_ends: Ints) -> tuple[Ints, Ints]:
    starts, ends = np.full((2, len(token_starts)), -1, np.int32)
    real = np.flatnonzero(token_ends > token_starts)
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
