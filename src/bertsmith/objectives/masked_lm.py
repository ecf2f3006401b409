"""Continued pre-training: guess the hidden tokens of plain text."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from bertsmith.data.examples import Example
from bertsmith.errors import InputError
from bertsmith.metrics.jackknife import Floats, Groups, ratio, sums
from bertsmith.models.families import Head
from bertsmith.models.inference_config import Settings
from bertsmith.objectives.base import (
    LONGEST_DEFAULT,
    NO_WISHES,
    Logits,
    Objective,
    Prediction,
    Row,
    Vary,
    Wishes,
    abstaining,
    softmax,
    wished_fields,
)
from bertsmith.objectives.truncation import character_spans, owners_of, sliding
from bertsmith.objectives.windows import IGNORED, Window, ints
from bertsmith.recipe.schema import Tokenize

HIDDEN_SHARE = 0.15
_MASKS = ("[MASK]", "<mask>")
# The target of a mask that a caller wants filled in.
_ASKED = -2


class MaskedLanguage(Objective):
    head: Head = "masked"
    metrics = ("loss", "perplexity")

    def outputs(self, settings: Settings) -> int:
        return 2  # what `condensed` leaves of the vocabulary

    def lengths(self, tokenize: Tokenize, limit: int) -> tuple[int, int | None]:
        return tokenize.max_length or min(limit, LONGEST_DEFAULT), None

    def check_input(self, example: Example, tokenizer: Tokenizer) -> Example:
        mask = _mask(tokenizer)
        if example["text"].count(mask) != 1:
            raise InputError(f"the text should hold {mask} once, where a word is to be filled in.")
        return {"text": example["text"], "mask": mask}

    def encode(
        self, examples: Sequence[Example], tokenizer: Tokenizer, settings: Settings
    ) -> list[Window]:
        hide, windows = self.varying(tokenizer), []
        for place, encoding in enumerate(tokenizer.encode_batch([x["text"] for x in examples])):
            example, owners = examples[place], owners_of(encoding)
            tokens, inner = ints(encoding.ids), np.flatnonzero(owners == 0)
            starts, ends = character_spans(example["text"], encoding, inner)
            targets = np.full_like(tokens, IGNORED)
            whole = Window(place, tokens, ints(encoding.type_ids), targets, starts, ends)
            special = np.flatnonzero(owners < 0)
            if "mask" in example:
                asked = np.flatnonzero(tokens == tokenizer.token_to_id(example["mask"]))[:1]
                targets[asked] = _ASKED
                nearest = np.argsort(abs(inner - asked), kind="stable")
                kept = np.union1d(special, inner[nearest[: settings.max_length - len(special)]])
                windows.append(whole.part(kept))
                continue
            # Seeded by the text, so that every model is scored on the same masks.
            random = np.random.default_rng(zlib.crc32(example["text"].encode()))
            for kept in sliding(special, inner, settings.max_length, 0):
                windows.append(hide(whole.part(kept), random))
        return windows

    def varying(self, tokenizer: Tokenizer) -> Vary:
        mask, size = tokenizer.token_to_id(_mask(tokenizer)), tokenizer.get_vocab_size(False)

        def hide(window: Window, random: np.random.Generator) -> Window:
            """As BERT was taught: eight in ten become the mask, one any token, and one stays."""
            tokens = np.where(window.targets >= 0, window.targets, window.tokens)
            real = np.flatnonzero(window.starts >= 0)
            hidden = random.permutation(real)[: max(1, round(HIDDEN_SHARE * len(real)))]
            targets, draws = np.full_like(tokens, IGNORED), random.random(len(hidden))
            targets[hidden] = tokens[hidden]
            tokens[hidden[draws < 0.9]] = random.integers(size, size=int((draws < 0.9).sum()))
            tokens[hidden[draws < 0.8]] = mask
            return window._replace(tokens=tokens, targets=targets)

        return hide

    def decode(
        self,
        example: Example,
        windows: Sequence[Window],
        logits: Sequence[Logits],
        settings: Settings,
        wishes: Wishes = NO_WISHES,
    ) -> Prediction:
        if "mask" not in example:
            rows = np.vstack([x[w.targets >= 0] for w, x in zip(windows, logits, strict=True)])
            loss = -float(rows[:, 0].sum()) / max(len(rows), 1)
            return {"loss": loss, "hidden": len(rows), "right": int(sum(rows[:, 0] == rows[:, 1]))}
        start, shares = example["text"].index(example["mask"]), softmax(logits[0][0])
        where = {"start": start, "end": start + len(example["mask"])}
        ranked = [
            {"answer": wishes.spell([token]).strip(), "score": float(shares[token]), **where}
            for token in np.argsort(-shares, kind="stable")[: wishes.top_k or 1].tolist()
        ]
        return abstaining(ranked[0] | ({"top": ranked} if wishes.top_k else {}), wishes, "answer")

    def fields(self, settings: Settings, wishes: Wishes) -> dict[str, Any]:
        return wished_fields({"answer": str, "score": float, "start": int, "end": int}, wishes)

    def agree(self, first: Prediction, second: Prediction, settings: Settings) -> bool:
        return bool(first["right"] == second["right"])

    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> dict[str, float]:
        total = sum(each["loss"] * each["hidden"] for each in predictions)
        loss = total / max(sum(each["hidden"] for each in predictions), 1)
        return {"loss": loss, "perplexity": math.exp(min(loss, 700))}

    def judge(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        correct = prediction["right"] == prediction["hidden"]
        return {"text": example["text"], **prediction, "correct": correct}

    def mistake(self, row: dict[str, Any]) -> tuple[float, str, str]:
        given = f"{row['right']} right, loss {row['loss']:.2f}"
        return row["loss"], f"{row['hidden']} hidden tokens", given

    def scores_without(self, rows: Sequence[Row], groups: Groups) -> dict[str, Floats]:
        total = sums(groups, [row["loss"] * row["hidden"] for row in rows])
        loss = ratio(total, sums(groups, [row["hidden"] for row in rows]))
        return {"loss": loss, "perplexity": np.exp(np.minimum(loss, 700))}


def hidden_places(window: Window) -> Any:
    return np.flatnonzero(window.targets != IGNORED)


def condensed(window: Window, hidden: Logits) -> Logits:
    """A vocabulary of logits for every hidden token would not fit in memory.

    So each token keeps two log-probabilities: its own, and the best guess's.
    """
    if (window.targets == _ASKED).any():
        return hidden.copy()
    places, top = hidden_places(window), hidden.max(axis=1, initial=-np.inf)
    total = top + np.log(np.exp(hidden - top[:, None]).sum(axis=1))
    kept = np.zeros((len(window.tokens), 2), np.float32)
    kept[places, 0] = hidden[np.arange(len(places)), window.targets[places]] - total
    kept[places, 1] = top - total
    return kept


def _mask(tokenizer: Tokenizer) -> str:
    for mask in _MASKS:
        if tokenizer.token_to_id(mask) is not None:
            return mask
    raise InputError("The model's tokenizer has no mask token. Choose another for masked_lm.")
