"""What training, evaluation, export checks and prediction all ask of an objective."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from bertsmith.checkpoint.families import Head
from bertsmith.checkpoint.settings import Settings
from bertsmith.data.examples import Example
from bertsmith.objectives.windows import Window

Logits = NDArray[np.float32]
Prediction = dict[str, Any]


class Wishes(NamedTuple):
    """What a caller of `Predictor` asks for beyond the best answer."""

    top_k: int | None = None
    min_score: float | None = None


NO_WISHES = Wishes()


class Objective(Protocol):
    # Names the head, and with it the loss: cross-entropy over classes, or over a row's tokens.
    head: Head
    # The main one first. Higher is better.
    metrics: tuple[str, ...]

    def outputs(self, settings: Settings) -> int:
        """The size of the head."""

    def lengths(self, max_length: int | None, stride: int, limit: int) -> tuple[int, int | None]:
        """The length and stride to use, given the recipe's. Refuses impossible ones."""

    def encode(
        self, examples: Sequence[Example], tokenizer: Tokenizer, settings: Settings
    ) -> list[Window]:
        """One window or more for each example, in order."""

    def decode(
        self,
        example: Example,
        windows: Sequence[Window],
        logits: Sequence[Logits],
        settings: Settings,
        wishes: Wishes = NO_WISHES,
    ) -> Prediction:
        """One example's answer, from the logits of its windows."""

    def fields(self, settings: Settings, wishes: Wishes) -> dict[str, Any]:
        """The keys of such an answer, with their types. Refuses wishes that it cannot meet."""

    def agree(self, first: Prediction, second: Prediction) -> bool:
        """Whether these are the same answer, whatever their scores."""

    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> dict[str, float]: ...

    def judge(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        """A row of predictions.jsonl: the input, what was `expected`, and whether `correct`."""


def abstaining(answer: Prediction, wishes: Wishes, *keys: str) -> Prediction:
    """With None for `keys`, if the answer's score is too low."""
    if wishes.min_score is None:
        return answer
    unsure = answer["score"] < wishes.min_score
    return answer | dict.fromkeys(keys if unsure else ()) | {"abstained": unsure}


def wished_fields(answer: dict[str, Any], wishes: Wishes) -> dict[str, Any]:
    top = {"top": [answer]} if wishes.top_k else {}
    return answer | top | ({} if wishes.min_score is None else {"abstained": bool})


def softmax(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    shares = np.exp(logits.astype(np.float64) - logits.max())
    return np.asarray(shares / shares.sum())
