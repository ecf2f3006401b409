"""Continued pre-training: predict the masked tokens of plain text."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar, cast

import numpy as np
from tokenizers import Tokenizer

from bertsmith.data.columns import Columns, choose_columns
from bertsmith.data.table import Table
from bertsmith.errors import InputError
from bertsmith.metrics.jackknife import Floats, Groups, ratio, sums
from bertsmith.metrics.metric import Metric
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives.base import (
    Augment,
    Logits,
    ModelOutput,
    Objective,
    Pairs,
    PredictOptions,
    apply_options,
    softmax,
)
from bertsmith.objectives.dataset import EMPTY_TEXT, Parsed, Schema, join_texts
from bertsmith.objectives.examples import Example, Examples, Prediction, ScoredRow, ScoredRows, Span
from bertsmith.objectives.truncation import character_spans, sequence_ids, sliding_windows
from bertsmith.objectives.windows import IGNORED, Positions, Window, ints
from bertsmith.recipe import Data

MASK_RATE = 0.15
_MASK_TOKENS = ("[MASK]", "<mask>")
# The target of a mask that a caller wants filled in.
_TO_FILL = -2


class MaskedLanguage(Objective):
    name = "masked_lm"
    head = "masked"
    metrics = (
        Metric("loss", greater_is_better=False, range=(0, math.inf)),
        Metric("perplexity", greater_is_better=False, range=(1, math.inf)),
    )
    target_key, prediction_key = "text", "answer"
    prediction_types: ClassVar = {"answer": str, "score": float, "start": int, "end": int}
    recipe_keys = ()
    hub_task = "fill-mask"
    scores_depend_on_tokenizer = True

    def choose_columns(self, table: Table, data: Data, schema: Schema) -> Columns:
        if table.is_token_tagged:
            table.columns = {"text": [" ".join(tokens) for tokens in table.columns["tokens"]]}
        return choose_columns(table, data, schema.columns, labelled=False, pairs=False)

    def parse_rows(
        self, table: Table, columns: Columns, data: Data, for_training: bool
    ) -> Iterator[Parsed]:
        for text in join_texts(table, columns.text):
            yield {"text": text} if text.strip() else EMPTY_TEXT

    def num_outputs(self, config: InferenceConfig) -> int:
        return 2  # what `condense_logits` leaves of the vocabulary

    def placeholder_input(
        self, config: InferenceConfig, load_tokenizer: Callable[[], Tokenizer]
    ) -> Example:
        return {"text": f"Your {_mask_token(load_tokenizer())} here"}

    def check_input(self, example: Example, tokenizer: Tokenizer) -> Example:
        mask = _mask_token(tokenizer)
        if example["text"].count(mask) != 1:
            raise InputError(f"the text should hold {mask} once, where a word is to be filled in.")
        return {"text": example["text"], "mask": mask}

    def encode(
        self, examples: Examples, tokenizer: Tokenizer, config: InferenceConfig
    ) -> list[Window]:
        mask_tokens, windows = self.augmenter(tokenizer), []
        for index, encoding in enumerate(tokenizer.encode_batch([x["text"] for x in examples])):
            example, sequences = examples[index], sequence_ids(encoding)
            tokens, inner = ints(encoding.ids), np.flatnonzero(sequences == 0)
            starts, ends = character_spans(example["text"], encoding, inner)
            targets = np.full_like(tokens, IGNORED)
            whole = Window(index, tokens, ints(encoding.type_ids), targets, starts, ends)
            special = np.flatnonzero(sequences < 0)
            if "mask" in example:
                to_fill = np.flatnonzero(tokens == tokenizer.token_to_id(example["mask"]))[:1]
                targets[to_fill] = _TO_FILL
                nearest = np.argsort(abs(inner - to_fill), kind="stable")
                kept = np.union1d(special, inner[nearest[: config.max_length - len(special)]])
                windows.append(whole.select(kept))
                continue
            # Seeded by the text, so that every model is scored on the same masks.
            rng = np.random.default_rng(zlib.crc32(example["text"].encode()))
            for kept in sliding_windows(special, inner, config.max_length, 0):
                windows.append(mask_tokens(whole.select(kept), rng))
        return windows

    def augmenter(self, tokenizer: Tokenizer) -> Augment:
        mask, size = tokenizer.token_to_id(_mask_token(tokenizer)), tokenizer.get_vocab_size(False)

        def mask_tokens(window: Window, rng: np.random.Generator) -> Window:
            """As in BERT: of the chosen tokens 80% become the mask, 10% a random one, 10% stay."""
            tokens = np.where(window.targets >= 0, window.targets, window.tokens)
            real = np.flatnonzero(window.starts >= 0)
            masked = rng.permutation(real)[: max(1, round(MASK_RATE * len(real)))]
            targets, draws = np.full_like(tokens, IGNORED), rng.random(len(masked))
            targets[masked] = tokens[masked]
            tokens[masked[draws < 0.9]] = rng.integers(size, size=int((draws < 0.9).sum()))
            tokens[masked[draws < 0.8]] = mask
            return window._replace(tokens=tokens, targets=targets)

        return mask_tokens

    def decode(self, output: ModelOutput, options: PredictOptions) -> Prediction:
        example, windows, logits, _ = output
        if "mask" not in example:
            rows = np.vstack([x[w.targets >= 0] for w, x in zip(windows, logits, strict=True)])
            loss = -float(rows[:, 0].sum()) / max(len(rows), 1)
            return {"loss": loss, "hidden": len(rows), "right": int(sum(rows[:, 0] == rows[:, 1]))}
        start, probs = example["text"].index(example["mask"]), softmax(logits[0][0])
        span: Span = {"start": start, "end": start + len(example["mask"])}
        ranked: list[Span] = [
            {"answer": options.detokenize([token]).strip(), "score": float(probs[token]), **span}
            for token in np.argsort(-probs, kind="stable")[: options.top_k or 1].tolist()
        ]
        return apply_options(ranked[0], ranked, options, "answer")

    def predictions_agree(
        self, first: Prediction, second: Prediction, config: InferenceConfig
    ) -> bool:
        return first["right"] == second["right"]

    def compute_metrics(self, pairs: Pairs, groups: Groups | None) -> Iterable[Floats]:
        total = sums(groups, [each["loss"] * each["hidden"] for _, each in pairs])
        loss = ratio(total, sums(groups, [each["hidden"] for _, each in pairs]))
        return loss, np.exp(np.minimum(loss, 700))

    def score_row(self, example: Example, prediction: Prediction) -> ScoredRow:
        correct = prediction["right"] == prediction["hidden"]
        return cast(ScoredRow, {"text": example["text"], **prediction, "correct": correct})

    def row_loss(self, row: ScoredRow) -> float:
        return row["hidden"] - row["right"]

    def describe_mistake(self, row: ScoredRow) -> tuple[float, str, str]:
        predicted = f"{row['right']} correct, loss {row['loss']:.2f}"
        return row["loss"], f"{row['hidden']} masked tokens", predicted

    def why_at_chance(
        self, metric: str, examples: Examples, rows: ScoredRows, unigram_loss: Callable[[], float]
    ) -> str | None:
        guessing = self.score(examples, rows)["loss"] >= unigram_loss()
        return "no better than a unigram model" if guessing else None


def masked_positions(window: Window) -> Positions:
    return np.flatnonzero(window.targets != IGNORED)


def condense_logits(window: Window, logits: Logits) -> Logits:
    """A vocabulary of logits for every masked token would not fit in memory.

    So each token keeps two log-probabilities: its own, and the top prediction's.
    """
    if (window.targets == _TO_FILL).any():
        return logits.copy()
    positions, top = masked_positions(window), logits.max(axis=1, initial=-np.inf)
    total = top + np.log(np.exp(logits - top[:, None]).sum(axis=1))
    kept = np.zeros((len(window.tokens), 2), np.float32)
    kept[positions, 0] = logits[np.arange(len(positions)), window.targets[positions]] - total
    kept[positions, 1] = top - total
    return kept


def _mask_token(tokenizer: Tokenizer) -> str:
    for mask in _MASK_TOKENS:
        if tokenizer.token_to_id(mask) is not None:
            return mask
    raise InputError("The model's tokenizer has no mask token. Choose another for masked_lm.")
