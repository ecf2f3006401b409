"""Named entities. A word takes the tag of its first token, and long texts are read in windows."""

import re
from collections.abc import Iterator, Sequence
from typing import Any
from unicodedata import category

import numpy as np
from tokenizers import Encoding, Tokenizer

from bertsmith.data.examples import Example
from bertsmith.data.tags import entities_in, parts_of
from bertsmith.metrics.jackknife import Floats, Groups, Mark, ratio, tally
from bertsmith.models.families import Head
from bertsmith.models.inference_config import Settings
from bertsmith.objectives.base import (
    LONGEST_DEFAULT,
    NO_WISHES,
    Logits,
    Objective,
    Prediction,
    Row,
    Wishes,
    refuse_wishes,
    softmax,
)
from bertsmith.objectives.truncation import character_spans, fitted_stride, owners_of, sliding
from bertsmith.objectives.windows import IGNORED, Ints, Window, ints
from bertsmith.recipe.schema import Tokenize

# Thai, Lao, Burmese, Khmer, kana, Chinese and Korean: a name may end within a run of these.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af]")


class NamedEntities(Objective):
    head: Head = "token"
    metrics = ("f1", "precision", "recall")

    def labels(self, classes: Sequence[str]) -> tuple[str, ...]:
        return ("O", *(f"{prefix}-{name}" for name in classes for prefix in "BI"))

    def classes(self, labels: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(name for _, name in map(parts_of, labels) if name))

    def lengths(self, tokenize: Tokenize, limit: int) -> tuple[int, int | None]:
        length = tokenize.max_length or min(limit, LONGEST_DEFAULT)
        return length, fitted_stride(length, tokenize)

    def encode(
        self, examples: Sequence[Example], tokenizer: Tokenizer, settings: Settings
    ) -> list[Window]:
        ids = {name: number for number, name in enumerate(settings.labels)}
        encodings = tokenizer.encode_batch([example["text"] for example in examples])
        return [
            window
            for place, (example, encoding) in enumerate(zip(examples, encodings, strict=True))
            for window in _windows(place, example, encoding, tokenizer, ids, settings)
        ]

    def decode(
        self,
        example: Example,
        windows: Sequence[Window],
        logits: Sequence[Logits],
        settings: Settings,
        wishes: Wishes = NO_WISHES,
    ) -> Prediction:
        # Where windows overlap, a word is read in the one that shows most on both of its sides.
        words: dict[tuple[int, int], tuple[int, str, float]] = {}
        for window, values in zip(windows, logits, strict=True):
            firsts = np.flatnonzero(window.starts >= 0)
            for token, shares in zip(firsts.tolist(), softmax(values[firsts]), strict=True):
                span = int(window.starts[token]), int(window.ends[token])
                seen = min(token, len(values) - token), settings.labels[shares.argmax()]
                words[span] = max(words.get(span, (-1, "", 0.0)), (*seen, float(shares.max())))
        spans, entities = sorted(words), []
        for first, last, name in entities_in([words[span][1] for span in spans]):
            start, end = spans[first][0], spans[last][1]
            score = float(np.mean([words[span][2] for span in spans[first : last + 1]]))
            if score >= (wishes.min_score or 0):
                found = {"text": example["text"][start:end], "label": name, "score": score}
                entities.append({**found, "start": start, "end": end})
        return {"entities": entities}

    def fields(self, settings: Settings, wishes: Wishes) -> dict[str, Any]:
        refuse_wishes("ner", top_k=wishes.top_k)
        return {"entities": [{"text": str, "label": str, "score": float, "start": int, "end": int}]}

    def agree(self, first: Prediction, second: Prediction, settings: Settings) -> bool:
        return _as_set(first["entities"]) == _as_set(second["entities"])

    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> dict[str, float]:
        right = expected = given = 0
        for example, prediction in zip(examples, predictions, strict=True):
            truth, found = _as_set(example["entities"]), _as_set(prediction["entities"])
            right += len(truth & found)
            expected, given = expected + len(truth), given + len(found)
        return {
            "f1": 2 * right / max(expected + given, 1),
            "precision": right / max(given, 1),
            "recall": right / max(expected, 1),
        }

    def judge(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        text = example["text"]
        expected = [{"text": text[x["start"] : x["end"]], **x} for x in example["entities"]]
        correct = _as_set(expected) == _as_set(prediction["entities"])
        return {"text": text, "expected": expected, **prediction, "correct": correct}

    def mistake(self, row: dict[str, Any]) -> tuple[float, str, str]:
        truth = _as_set(row["expected"])
        wrong = [x["score"] for x in row["entities"] if not _as_set([x]) <= truth]
        expected, given = (
            "; ".join(f"{x['text']} ({x['label']})" for x in row[key])
            for key in ("expected", "entities")
        )
        return max(wrong, default=0), expected, given

    def marks(self, row: Row) -> list[Mark]:
        missed = {(x["start"], x["end"]): x["label"] for x in row["expected"]}
        marks = [
            Mark(missed.pop((x["start"], x["end"]), None), x["label"], x["score"])
            for x in row["entities"]
        ]
        return marks + [Mark(name, None) for name in missed.values()]

    def undefined(self, rows: Sequence[Row]) -> dict[str, str]:
        reasons = {}
        if not any(row["entities"] for row in rows):
            reasons["precision"] = "the model finds no entity"
        if not any(row["expected"] for row in rows):
            reasons |= dict.fromkeys(("f1", "recall"), "these rows hold no entity")
        return reasons

    def above(self, rows: Sequence[Row], min_score: float) -> tuple[list[Row], float]:
        kept = [
            row | {"entities": [x for x in row["entities"] if x["score"] >= min_score]}
            for row in rows
        ]
        before, after = (sum(len(row["entities"]) for row in each) for each in (rows, kept))
        return kept, after / before if before else 1.0

    def scores_without(self, rows: Sequence[Row], groups: Groups) -> dict[str, Floats]:
        counts = tally([self.marks(row) for row in rows], groups)
        return {
            "f1": counts.micro_f1,
            "precision": ratio(counts.right.sum(1), counts.given.sum(1)),
            "recall": ratio(counts.right.sum(1), counts.expected.sum(1)),
        }


def _as_set(entities: Sequence[dict[str, Any]]) -> set[tuple[int, int, str]]:
    return {(entity["start"], entity["end"], entity["label"]) for entity in entities}


def _windows(
    place: int,
    example: Example,
    encoding: Encoding,
    tokenizer: Tokenizer,
    ids: dict[str, int],
    settings: Settings,
) -> Iterator[Window]:
    text, given = example["text"], example.get("words") or []
    if dropped := _dropped_words(given, encoding):
        # Such as a zero-width space. A mark keeps its place, and so its tag.
        for start, end in dropped:
            text = text[:start] + "?" * (end - start) + text[end:]
        encoding = tokenizer.encode(text)
    owners = owners_of(encoding)
    inner = np.flatnonzero(owners == 0)
    token_starts, token_ends = character_spans(text, encoding, inner)
    starts, ends = _words(text, token_starts, token_ends)
    # Every word of the plain text is taught, since that is what the model will meet.
    targets = _targets(example.get("entities", ()), starts, ends, ids)
    if given:
        starts, ends = _given_words(given, token_starts, token_ends)
    whole = Window(place, ints(encoding.ids), ints(encoding.type_ids), targets, starts, ends)
    special = np.flatnonzero(owners < 0)
    for kept in sliding(special, inner, settings.max_length, settings.stride or 0):
        yield whole.part(kept)


def _dropped_words(words: Sequence[Sequence[int]], encoding: Encoding) -> list[Sequence[int]]:
    covered = {at for start, end in encoding.offsets for at in range(start, end)} if words else ()
    return [word for word in words if not any(at in covered for at in range(*word))]


def _words(text: str, token_starts: Ints, token_ends: Ints) -> tuple[Ints, Ints]:
    """At each word's first token, the word's characters. The rule is the same for any tokenizer."""

    def joins(character: str) -> bool:
        return category(character)[0] in "LMN" and not _UNSPACED.match(character)

    starts, ends = np.full((2, len(token_starts)), -1, np.int32)
    first, reached = -1, -1
    for token in np.flatnonzero(token_ends > token_starts).tolist():
        start = int(token_starts[token])
        within = start < reached or (
            start == reached and all(map(joins, text[start - 1 : start + 1]))
        )
        if not within:
            first, starts[token] = token, start
        reached = ends[first] = max(reached, int(token_ends[token]))
    return starts, ends


def _given_words(
    words: Sequence[Sequence[int]], token_starts: Ints, token_ends: Ints
) -> tuple[Ints, Ints]:
    starts, ends = np.full((2, len(token_starts)), -1, np.int32)
    real, spans = np.flatnonzero(token_ends > token_starts), ints(words)
    places = np.searchsorted(token_ends[real], spans[:, 0], side="right")
    found = places < len(real)
    starts[real[places[found]]], ends[real[places[found]]] = spans[found].T
    return starts, ends


def _targets(
    entities: Sequence[dict[str, Any]], starts: Ints, ends: Ints, ids: dict[str, int]
) -> Ints:
    targets = ints(np.where(starts >= 0, ids.get("O", IGNORED), IGNORED))
    for entity in entities:
        inside = np.flatnonzero((starts >= 0) & (starts < entity["end"]) & (ends > entity["start"]))
        targets[inside] = ids.get(f"I-{entity['label']}", IGNORED)
        targets[inside[:1]] = ids.get(f"B-{entity['label']}", IGNORED)
    return targets
