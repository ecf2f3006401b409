"""The interface of an objective: all that reading, training, scoring and prediction ask of it.

For one prediction a text, subclass `sequence.SequenceObjective`, which fills in most of this.
"""

import random
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from bertsmith.data.arrow import FieldTypes
from bertsmith.data.columns import Columns, choose_columns
from bertsmith.data.table import Table
from bertsmith.errors import InputError
from bertsmith.metrics.intervals import MIN_ROWS
from bertsmith.metrics.jackknife import Floats, Groups, LabelPair
from bertsmith.metrics.metric import Metric
from bertsmith.models.config import ModelConfig
from bertsmith.models.heads import HeadName
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.models.losses import LossName
from bertsmith.objectives import get_metric, signed_score
from bertsmith.objectives.dataset import Dataset, Parsed, Schema
from bertsmith.objectives.examples import (
    Example,
    Examples,
    Prediction,
    ScoredRow,
    ScoredRows,
    Span,
    example_classes,
)
from bertsmith.objectives.truncation import resolve_stride
from bertsmith.objectives.windows import Window
from bertsmith.recipe.schema import Data, Tokenize

Logits = NDArray[np.float32]
Augment = Callable[[Window, np.random.Generator], Window]

DEFAULT_MAX_LENGTH = 512
# The recipe keys that only some objectives use.
OPTIONAL_KEYS = (
    *("predict.min_score", "data.unanswerable", "data.decimal"),
    *("data.label_separator", "data.label_names", "data.label"),
)
# A test at the 5% level. A thousand rows are plenty to see any real skill.
_PERMUTATIONS, _MAX_AS_GOOD, _MAX_ROWS = 99, 4, 1000
_WORD = re.compile(r"\w+|[^\w\s]")


class PredictOptions(NamedTuple):
    """What a caller of `Predictor` asks for beyond the best prediction."""

    top_k: int | None = None
    min_score: float | None = None
    detokenize: Callable[[list[int]], str] = str
    max_outlier_score: float | None = None


class ModelOutput(NamedTuple):
    """The logits for each of one example's windows, and the config of the model that gave them."""

    example: Example
    windows: Sequence[Window]
    logits: Sequence[Logits]
    config: InferenceConfig


class Annotation(NamedTuple):
    """An example's target, as the gate compares it between two versions of the data."""

    labels: Sequence[str] = ()
    values: Sequence[float] = ()
    # Each labelled span's text and type.
    spans: Sequence[tuple[str, str]] = ()


Decode = Callable[[InferenceConfig, PredictOptions], list[Prediction]]
# Each row's target and its prediction.
Pairs = Sequence[tuple[Any, Prediction]]
NO_OPTIONS = PredictOptions()


class Objective(ABC):
    # Its key in `components.OBJECTIVES`.
    name: str
    head: HeadName
    loss: LossName = "class"
    # The main one first.
    metrics: tuple[Metric, ...]
    # The field of an example that holds its target, and of a prediction that holds the result.
    target_key: str
    prediction_key: str
    # The keys and types of a prediction, without those that `PredictOptions` add.
    prediction_types: ClassVar[FieldTypes]
    # The `PredictOptions` that have no meaning for it.
    refused_options: tuple[str, ...] = ()
    # The target's fields that are lists, whose type Arrow cannot infer when they are empty.
    list_fields: ClassVar[FieldTypes] = {}
    # Those of `OPTIONAL_KEYS` that it uses. The others are ignored with a warning.
    recipe_keys: tuple[str, ...] = ("data.label",)
    # What messages call the columns `text`, `text_pair` and `label`.
    column_roles = ("text", "second text", "label")
    # When no objective is named, `detect` is tried in this order.
    detection_order = 0
    # `pipeline_tag` on the Hugging Face hub, and `problem_type` in config.json.
    hub_task: str
    problem_type: str | None = None
    # The oldest version of bertsmith.json that can hold it.
    min_format_version = 2
    # The name of the baseline that always predicts `constant_prediction`, and that in words.
    constant_baseline: tuple[str, str] | None = None
    # Its targets are named classes, whose spellings are merged and matched to a model's.
    has_classes = False
    # Its input is a `question` and a `context`, in place of `text` and `text_pair`.
    takes_question = False
    # Its text column may hold lists of tokens.
    reads_tokens = False
    # What its metrics count, where that is not rows.
    scored_items: str | None = None
    scores_depend_on_tokenizer = False

    @property
    def is_supervised(self) -> bool:
        return "data.label" in self.recipe_keys

    @property
    def classifies_texts(self) -> bool:
        """Whether its classes belong to whole texts, and so can be weighted."""
        return self.has_classes and self.head == "sequence"

    # Reading

    def detect(self, table: Table, data: Data) -> tuple[str, Columns] | None:
        """The objective's name and columns, if the table is clearly for it."""
        return None

    def choose_columns(self, table: Table, data: Data, schema: Schema) -> Columns:
        """When the objective is known. `schema` has what is known of the columns so far."""
        if table.is_token_tagged:
            raise InputError(
                f"{table.title} has a tag for each token, which is for ner and not {self.name}. "
                "If it is a plain table, pass --set data.format=delimited."
            )
        return choose_columns(table, data, schema.columns, pairs=schema.pairs)

    @abstractmethod
    def parse_rows(
        self, table: Table, columns: Columns, data: Data, for_training: bool
    ) -> Iterable[Parsed]: ...

    def used_columns(self, table: Table, columns: Columns) -> list[str]:
        """Those that `parse_rows` reads. The others are copied into predictions.jsonl."""
        return columns.names

    def finish_reading(self, dataset: Dataset) -> None:  # noqa: B027
        """Check or change the examples, once all files of a split are read."""

    def fit_classes(self, dataset: Dataset, data: Data) -> list[str]:
        """From the whole training file. Refuses one from which nothing can be learned."""
        return dataset.fit_classes() if self.has_classes else []

    def fit_schema(self, schema: Schema, train: Examples) -> None:  # noqa: B027
        """Add what must be fitted without the validation rows."""

    # The head and the checkpoint

    def num_outputs(self, config: InferenceConfig) -> int:
        """How many logits a row, or a token, has."""
        return len(config.labels)

    def output_labels(self, classes: Sequence[str]) -> tuple[str, ...]:
        """The names of the head's outputs, given the data's classes."""
        return tuple(classes)

    def class_names(self, labels: Sequence[str]) -> list[str]:
        """The inverse of `output_labels`."""
        return list(labels) if self.has_classes else []

    def matches_checkpoint(self, model_config: ModelConfig, model: str) -> bool:
        """Whether a checkpoint with our head and no bertsmith.json is for this objective."""
        return self.head in ("token", "span")

    def adapt_to_checkpoint(
        self, config: InferenceConfig, model_config: ModelConfig
    ) -> InferenceConfig:
        """Make such a checkpoint predict as it does in transformers."""
        return config

    def can_reuse_single_logit(self, config: InferenceConfig) -> bool:
        """Whether training can start from a head with one logit, such as a cross-encoder's."""
        return False

    # Encoding and decoding

    def resolve_lengths(self, tokenize: Tokenize, limit: int) -> tuple[int, int | None]:
        """The length and stride to use, given the recipe's. Refuses impossible ones."""
        # Nothing is padded, so a generous limit costs short texts nothing.
        length = tokenize.max_length or min(limit, DEFAULT_MAX_LENGTH)
        overlaps = self.head == "token" or (self.head == "sequence" and tokenize.keep == "windows")
        return length, resolve_stride(length, tokenize) if overlaps else None

    def check_input(self, example: Example, tokenizer: Tokenizer) -> Example:
        """An input to predict on, as `encode` takes it. Refuses an invalid one."""
        return example

    def sample_inputs(
        self, texts: Sequence[str], short_texts: Sequence[str], config: InferenceConfig
    ) -> list[Example]:
        """Inputs to verify an export on, when the user gives none."""
        # A model from elsewhere may or may not read pairs, so it gets both.
        every = {True: 1, None: 2, False: 0}[config.pairs]
        return [
            {"text": text, "text_pair": short_texts[index] if every and not index % every else None}
            for index, text in enumerate(texts)
        ]

    @abstractmethod
    def encode(
        self, examples: Examples, tokenizer: Tokenizer, config: InferenceConfig
    ) -> list[Window]:
        """One window or more for each example, in order."""

    def augmenter(self, tokenizer: Tokenizer) -> Augment | None:
        """What changes a training window each time that it is used."""
        return None

    @abstractmethod
    def decode(self, output: ModelOutput, options: PredictOptions) -> Prediction: ...

    def prediction_fields(self, config: InferenceConfig, options: PredictOptions) -> dict[str, Any]:
        """A prediction's `FieldTypes`. Refuses options that have no meaning here."""
        for name in self.refused_options:
            if getattr(options, name) is not None:
                raise InputError(f"{name} has no meaning for {self.name}. Leave it out.")
        fields = dict(self.prediction_types)
        if options.top_k:
            fields["top"] = [self.prediction_types]
        if options.min_score is not None and "score" in fields:
            fields["abstained"] = bool
        return fields

    def abstain(self, prediction: Prediction) -> Prediction:
        """The prediction with no answer. Its score, if it has one, stays."""
        answer = {key: kind for key, kind in self.prediction_types.items() if key != "score"}
        blank: dict[str, Any] = {
            key: [] if isinstance(kind, list) else None for key, kind in answer.items()
        }
        return cast(Prediction, {**prediction, **blank, "abstained": True})

    def placeholder_input(
        self, config: InferenceConfig, load_tokenizer: Callable[[], Tokenizer]
    ) -> Example:
        """An input to show how the model is called. Few objectives need the tokenizer for it."""
        if self.takes_question:
            return {"question": "Your question?", "context": "Your passage."}
        if config.pairs:
            return {"text": "Your text", "text_pair": "Its pair"}
        return {"text": "Your text"}

    def format_prediction(self, prediction: Prediction) -> str:
        """One line for the terminal."""
        ranked: Sequence[Span] = prediction.get("top") or [prediction]
        return format_scores((x.get(self.prediction_key), x.get("score")) for x in ranked)

    def predictions_agree(
        self, first: Prediction, second: Prediction, config: InferenceConfig
    ) -> bool:
        """Whether these are the same prediction, whatever their scores."""
        return first.get(self.prediction_key) == second.get(self.prediction_key)

    def tune_thresholds(
        self, examples: Examples, decode: Decode, config: InferenceConfig, metric: str
    ) -> InferenceConfig:
        """The config with the thresholds that suit these examples, which `decode` predicts."""
        return config

    # Scoring

    @abstractmethod
    def compute_metrics(self, pairs: Pairs, groups: Groups | None) -> Iterable[Floats]:
        """Jackknife scores for each of `metrics`, in order: see `metrics.jackknife`."""

    def score(self, examples: Examples, predictions: Sequence[Prediction]) -> dict[str, float]:
        targets = [example.get(self.target_key) for example in examples]
        scores = self.compute_metrics(list(zip(targets, predictions, strict=True)), None)
        return {metric.name: float(x[-1]) for metric, x in zip(self.metrics, scores, strict=True)}

    def jackknife_scores(self, rows: ScoredRows, groups: Groups | None) -> dict[str, Floats]:
        """Each metric with each group of rows left out in turn, and last on all rows."""
        scores = self.compute_metrics([(row.get("expected"), row) for row in rows], groups)
        return {metric.name: x for metric, x in zip(self.metrics, scores, strict=True)}

    @abstractmethod
    def score_row(self, example: Example, prediction: Prediction) -> ScoredRow:
        """The input, the target as `expected`, the prediction, and whether it is `correct`."""

    def row_loss(self, row: ScoredRow) -> float:
        """How wrong the row's prediction is, to tell which of two is better."""
        if outcomes := self.label_pairs(row):
            return sum(pair.expected != pair.predicted for pair in outcomes)
        return 1 - row.get("f1", row.get("correct", False))

    def describe_mistake(self, row: ScoredRow) -> tuple[float, str, str]:
        """How bad a wrong row is, and its target and its prediction in words."""
        return row.get("score", 0), str(row["expected"]), str(row.get(self.prediction_key))

    def label_pairs(self, row: ScoredRow) -> list[LabelPair]:
        """The row's expected and predicted classes, for scores by class and confusions."""
        return []

    def confidences(self, rows: ScoredRows) -> list[tuple[float, bool]]:
        """Each prediction's score and whether it is correct, for the calibration chart."""
        outcomes = (outcome for row in rows for outcome in self.label_pairs(row))
        return [(x.score, x.predicted == x.expected) for x in outcomes if x.predicted is not None]

    def undefined_metrics(self, rows: ScoredRows) -> dict[str, str]:
        """The metrics that have no value on these rows, each with why. `score` gives 0 for them."""
        return {}

    def apply_min_score(self, rows: ScoredRows, min_score: float) -> tuple[ScoredRows, float]:
        """What is left of the rows when the model abstains below a score, and the coverage."""
        kept = [row for row in rows if row["score"] >= min_score]
        return kept, len(kept) / len(rows)

    def finish_evaluation(
        self, folder: Path, rows: ScoredRows, config: InferenceConfig
    ) -> list[str]:
        """Write any files of its own beside predictions.jsonl, and return warnings."""
        return []

    # Baselines, and the promotion gate's checks

    def constant_prediction(self, train: Examples) -> Prediction:
        """Only asked of an objective that has a `constant_baseline`."""
        raise NotImplementedError

    def fit_linear_baseline(self, train: Examples, x_train: Any, x_test: Any) -> list[Prediction]:
        """A linear model's predictions, from sparse TF-IDF features. Empty if it has none."""
        return []

    def why_at_chance(
        self, metric: str, examples: Examples, rows: ScoredRows, unigram_loss: Callable[[], float]
    ) -> str | None:
        """What completes "its score is ...", if it loses to a constant or to a permutation test."""
        score = self.score(examples, rows)[metric]
        if self.constant_baseline:
            constant = [self.constant_prediction(examples)] * len(examples)
            baseline = self.score(examples, constant)[metric]
            if signed_score(metric, score) <= signed_score(metric, baseline):
                _, description = self.constant_baseline
                return f"no better than always predicting {description} ({baseline:.4f})"
        elif not score and get_metric(metric).greater_is_better:
            return "the lowest possible"
        if len(rows) < MIN_ROWS:
            return None
        rng = random.Random(0)
        indices = rng.sample(range(len(rows)), min(len(rows), _MAX_ROWS))
        examples, rows = [examples[i] for i in indices], [rows[i] for i in indices]
        observed = signed_score(metric, self.score(examples, rows)[metric])
        shuffles = (self.shuffle_predictions(examples, rows, rng) for _ in range(_PERMUTATIONS))
        scores = (signed_score(metric, self.score(examples, x)[metric]) for x in shuffles)
        as_good = sum(shuffled >= observed for shuffled in scores)
        return "no better than chance" if as_good > _MAX_AS_GOOD else None

    def shuffle_predictions(
        self, examples: Examples, rows: ScoredRows, rng: random.Random
    ) -> Sequence[Prediction]:
        """One draw of the permutation test."""
        return rng.sample(rows, len(rows))

    def annotation(self, example: Example) -> Annotation:
        if self.has_classes or not self.is_supervised:
            return Annotation(example_classes(example))
        return Annotation([str(example.get(self.target_key))])

    def why_inverted(self, champion_rows: ScoredRows) -> str | None:
        """Whether the champion's predictions show that the targets' scale has been inverted."""
        return None


def apply_options(
    best: Span, ranked: list[Span], options: PredictOptions, *keys: str
) -> Prediction:
    """Add `top` and `abstained` as the options ask. An abstention has None for `keys`."""
    prediction: dict[str, Any] = {**best, "top": ranked} if options.top_k else {**best}
    if options.min_score is not None:
        prediction["abstained"] = best["score"] < options.min_score
        if prediction["abstained"]:
            prediction |= dict.fromkeys(keys)
    return cast(Prediction, prediction)


def warn_if_constant(targets: Iterable[Any], predictions: Iterable[Any], symptom: str) -> list[str]:
    """A warning if the predictions are all the same, although the targets vary."""
    if len(set(map(str, predictions))) > 1 or len(set(map(str, targets))) == 1:
        return []
    return [
        f"The model {symptom}, so it has not learned the task. Check the labels, train longer, or "
        "change train.learning_rate."
    ]


def span_sampler(text: str, rng: random.Random) -> Callable[[str], tuple[int, int]]:
    """Draws a span of `text` with as many words as its argument.

    A span means nothing in another text, so a shuffled one is put at a random position.
    """
    words = [word.span() for word in _WORD.finditer(text)] or [(0, 0)]

    def sample(original: str) -> tuple[int, int]:
        count = min(len(_WORD.findall(original)), len(words))
        first = rng.randrange(len(words) - count + 1)
        return (words[first][0], words[first + count - 1][1]) if count else (0, 0)

    return sample


def format_scores(scores: Iterable[tuple[object, float | None]]) -> str:
    return "\t".join(
        " ".join(str(name).split()) + ("" if score is None else f"\t{score:.4f}")
        for name, score in scores
    )


def softmax(logits: NDArray[np.floating]) -> Floats:
    exps = np.exp(logits.astype(np.float64) - logits.max(axis=-1, keepdims=True))
    return np.asarray(exps / exps.sum(axis=-1, keepdims=True))
