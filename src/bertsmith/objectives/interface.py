"""What training, evaluation, export checks and prediction all ask of an objective."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from bertsmith.checkpoint.families import Head
from bertsmith.checkpoint.settings import Settings
from bertsmith.data.examples import Example
from bertsmith.objectives.windows import Window

Logits = NDArray[np.float32]
Prediction = dict[str, Any]


class Objective(Protocol):
    # Names the head, and with it the loss: cross-entropy over classes, or over a row's tokens.
    head: Head
    # The main one first. Higher is better.
    metrics: tuple[str, ...]
    # The key of a prediction that holds its answer.
    answer: str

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
    ) -> Prediction:
        """One example's answer, from the logits of its windows."""

    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> dict[str, float]: ...

    def judge(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        """A row of predictions.jsonl: the input, what was `expected`, and whether `correct`."""


def softmax(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    shares = np.exp(logits.astype(np.float64) - logits.max())
    return np.asarray(shares / shares.sum())
