"""What training, evaluation, export checks and prediction all ask of an objective."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from bertsmith.data.examples import Example
from bertsmith.errors import InputError
from bertsmith.metrics.jackknife import Floats, Groups, Mark
from bertsmith.models.families import Head
from bertsmith.models.inference_config import Settings
from bertsmith.objectives.windows import Window
from bertsmith.recipe.schema import Tokenize

Logits = NDArray[np.float32]
Prediction = dict[str, Any]
# A line of predictions.jsonl.
Row = dict[str, Any]
# Cross-entropy over classes, for each label by itself, or over a row's tokens; or squared error.
Loss = Literal["class", "binary", "span", "squared"]
Vary = Callable[[Window, np.random.Generator], Window]

LONGEST_DEFAULT = 512


class Wishes(NamedTuple):
    """What a caller of `Predictor` asks for beyond the best answer."""

    top_k: int | None = None
    min_score: float | None = None
    # Turns token ids into text.
    spell: Callable[[list[int]], str] = str


NO_WISHES = Wishes()


class Objective(ABC):
    head: Head
    loss: Loss = "class"
    # The main one first.
    metrics: tuple[str, ...]

    def outputs(self, settings: Settings) -> int:
        """How many logits a row, or a token, has."""
        return len(settings.labels)

    def labels(self, classes: Sequence[str]) -> tuple[str, ...]:
        """The names of the head's outputs, given the data's classes."""
        return tuple(classes)

    def classes(self, labels: Sequence[str]) -> list[str]:
        """The reverse."""
        return list(labels)

    @abstractmethod
    def lengths(self, tokenize: Tokenize, limit: int) -> tuple[int, int | None]:
        """The length and stride to use, given the recipe's. Refuses impossible ones."""

    def check_input(self, example: Example, tokenizer: Tokenizer) -> Example:
        """An example to predict on, as `encode` takes it. Refuses one that has no answer."""
        return example

    @abstractmethod
    def encode(
        self, examples: Sequence[Example], tokenizer: Tokenizer, settings: Settings
    ) -> list[Window]:
        """One window or more for each example, in order."""

    def varying(self, tokenizer: Tokenizer) -> Vary | None:
        """What changes a training window each time that it is used."""
        return None

    @abstractmethod
    def decode(
        self,
        example: Example,
        windows: Sequence[Window],
        logits: Sequence[Logits],
        settings: Settings,
        wishes: Wishes = NO_WISHES,
    ) -> Prediction:
        """One example's answer, from the logits of its windows."""

    @abstractmethod
    def fields(self, settings: Settings, wishes: Wishes) -> dict[str, Any]:
        """The keys of such an answer, with their types. Refuses wishes that it cannot meet."""

    @abstractmethod
    def agree(self, first: Prediction, second: Prediction, settings: Settings) -> bool:
        """Whether these are the same answer, whatever their scores."""

    def tuned(
        self,
        examples: Sequence[Example],
        decode: Callable[[Settings, Wishes], list[Prediction]],
        settings: Settings,
        metric: str,
    ) -> Settings:
        """With the thresholds that suit these examples, which `decode` answers."""
        return settings

    @abstractmethod
    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> dict[str, float]: ...

    @abstractmethod
    def judge(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        """A row of predictions.jsonl: the input, what was `expected`, and whether `correct`."""

    @abstractmethod
    def mistake(self, row: dict[str, Any]) -> tuple[float, str, str]:
        """How bad such a row is, and its expected and given answers in words."""

    def marks(self, row: Row) -> list[Mark]:
        """Such a row's classes, for an objective that has any."""
        return []

    def undefined(self, rows: Sequence[Row]) -> dict[str, str]:
        """The metrics that have no value on such rows, each with why. `score` gives 0 for them."""
        return {}

    def above(self, rows: Sequence[Row], min_score: float) -> tuple[list[Row], float]:
        """What is left of such rows when the model abstains below a score, and the coverage."""
        kept = [row for row in rows if row["score"] >= min_score]
        return kept, len(kept) / len(rows)

    @abstractmethod
    def scores_without(self, rows: Sequence[Row], groups: Groups) -> dict[str, Floats]:
        """What `score` gives without each group of such rows in turn, and last with all."""


def abstaining(answer: Prediction, wishes: Wishes, *keys: str) -> Prediction:
    """With None for `keys`, if the answer's score is too low."""
    if wishes.min_score is None:
        return answer
    unsure = answer["score"] < wishes.min_score
    return answer | dict.fromkeys(keys if unsure else ()) | {"abstained": unsure}


def wished_fields(answer: dict[str, Any], wishes: Wishes) -> dict[str, Any]:
    top = {"top": [answer]} if wishes.top_k else {}
    return answer | top | ({} if wishes.min_score is None else {"abstained": bool})


def refuse_wishes(objective: str, **wishes: object) -> None:
    for name, value in wishes.items():
        if value is not None:
            raise InputError(f"{name} has no meaning for {objective}. Leave it out.")


def softmax(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    shares = np.exp(logits.astype(np.float64) - logits.max(axis=-1, keepdims=True))
    return np.asarray(shares / shares.sum(axis=-1, keepdims=True))
