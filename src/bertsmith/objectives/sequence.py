"""The base of objectives that make one prediction for a whole text, or for a pair."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import cast

import numpy as np
from tokenizers import Tokenizer

from bertsmith.data.columns import Columns
from bertsmith.data.table import Table, UnusableRowError
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives.base import Objective, warn_if_constant
from bertsmith.objectives.dataset import EMPTY_TEXT, Parsed, join_texts
from bertsmith.objectives.examples import Example, Examples, Prediction, ScoredRow, ScoredRows
from bertsmith.objectives.truncation import sequence_ids, sliding_windows, token_type_ids
from bertsmith.objectives.windows import Ints, Positions, Window, ints
from bertsmith.recipe.schema import Data

# No window reaches this far into a text, so a book need not be tokenized for its first page.
_MAX_CHARACTERS_PER_TOKEN = 200
_TOTAL = re.compile(r"(?i)((grand )?totale?s?|sum(me|a)?|gesamt|average|итого|合计|合計):?")


class SequenceObjective(Objective):
    head = "sequence"
    hub_task = "text-classification"
    # What a warning calls a prediction.
    prediction_noun = "prediction"

    @abstractmethod
    def parse_targets(self, table: Table, columns: Columns, data: Data) -> Iterable[Parsed]:
        """For each row, `{target_key: ...}` or the reason to drop it."""

    @abstractmethod
    def target_encoder(self, config: InferenceConfig) -> Callable[[Example], Ints]:
        """Gives an example's targets for the loss. An input to predict on has no `target_key`."""

    def parse_rows(
        self, table: Table, columns: Columns, data: Data, for_training: bool
    ) -> Iterator[Parsed]:
        texts, targets = join_texts(table, columns.text), self.parse_targets(table, columns, data)
        no_pairs = repeat(None, len(table.row_numbers))
        pairs = join_texts(table, [columns.text_pair]) if columns.text_pair else no_pairs
        rows = zip(table.row_numbers, texts, pairs, targets, strict=True)
        for number, text, pair, target in rows:
            if not text.strip() or (pair is not None and not pair.strip()):
                yield EMPTY_TEXT
            elif number == table.row_numbers[-1] and _TOTAL.fullmatch(text.strip()):
                yield UnusableRowError("the sheet's total")
            elif isinstance(target, UnusableRowError):
                yield target
            else:
                yield {"text": text, "text_pair": pair, **target}

    def encode(
        self, examples: Examples, tokenizer: Tokenizer, config: InferenceConfig
    ) -> list[Window]:
        limit = _MAX_CHARACTERS_PER_TOKEN * config.max_length
        part = {"head": slice(limit), "tail": slice(-limit, None)}.get(config.keep, slice(None))
        pairs = ((example["text"][part], example.get("text_pair")) for example in examples)
        texts = [text if pair is None else (text, pair[part]) for text, pair in pairs]
        windows, encode_target = [], self.target_encoder(config)
        for index, encoding in enumerate(tokenizer.encode_batch_fast(texts)):
            tokens, segments = ints(encoding.ids), token_type_ids(encoding, config)
            targets = encode_target(examples[index])
            if len(tokens) <= config.max_length:
                windows.append(Window(index, tokens, segments, targets))
                continue
            for kept in _kept_positions(sequence_ids(encoding), config):
                window = Window(index, tokens[kept], segments[kept], targets)
                windows.append(window._replace(truncated=config.keep != "windows"))
        return windows

    def score_row(self, example: Example, prediction: Prediction) -> ScoredRow:
        texts = {key: text for key in ("text", "text_pair") if (text := example.get(key))}
        row = cast(ScoredRow, {**texts, "expected": example.get(self.target_key), **prediction})
        return row | self.grade(row)

    def grade(self, row: ScoredRow) -> ScoredRow:
        """The fields that say how good the row's prediction is."""
        return {"correct": row.get(self.prediction_key) == row["expected"]}

    def finish_evaluation(
        self, folder: Path, rows: ScoredRows, config: InferenceConfig
    ) -> list[str]:
        predictions = [row.get(self.prediction_key) for row in rows]
        symptom = f"gives every row the same {self.prediction_noun}, {predictions[0]!r}"
        return warn_if_constant((row["expected"] for row in rows), predictions, symptom)


def _kept_positions(sequences: Ints, config: InferenceConfig) -> Iterator[Positions]:
    """As in transformers, the longer text of a pair is truncated first."""
    special, *texts = (np.flatnonzero(sequences == sequence) for sequence in (-1, 0, 1))
    short, long = sorted(texts, key=len)
    room = config.max_length - len(special)
    short_size = min(len(short), room // 2)
    if config.keep == "windows":
        stride = config.stride or 0
        stride = min(stride, (room - short_size) // 2) if short_size else stride
        fixed = np.union1d(special, short[:short_size])
        yield from sliding_windows(fixed, long, config.max_length, stride)
        return
    parts = [_truncate(short, short_size, config), _truncate(long, room - short_size, config)]
    yield np.sort(np.concatenate([special, *parts]))


def _truncate(positions: Positions, size: int, config: InferenceConfig) -> Positions:
    if config.keep == "head" or len(positions) <= size:
        return positions[:size]
    if config.keep == "tail":
        return positions[len(positions) - size :]
    # The end gets more, since that is where a review or a thread concludes.
    return np.concatenate([positions[: size // 4], positions[size // 4 - size :]])


def lazy_label_ids(config: InferenceConfig) -> Callable[[], dict[str, int]]:
    """Built on first use: a server encodes each row alone, and its rows have no labels."""
    return cache(lambda: {name: number for number, name in enumerate(config.labels)})
