"""A number for a text, or for a pair of texts."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any, ClassVar

import numpy as np

from bertsmith.data.cells import infer_decimal_marks, parse_number
from bertsmith.data.columns import Columns
from bertsmith.data.table import Table, UnusableRowError, cell_text
from bertsmith.errors import InputError
from bertsmith.metrics.jackknife import Floats, Groups
from bertsmith.metrics.metric import Metric
from bertsmith.models.config import ModelConfig
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives.base import Annotation, ModelOutput, Pairs, PredictOptions
from bertsmith.objectives.checkpoint_head import checkpoint_labels
from bertsmith.objectives.dataset import Dataset, Parsed, Schema
from bertsmith.objectives.examples import Example, Examples, Prediction, ScoredRow, ScoredRows
from bertsmith.objectives.label_columns import EMPTY_LABEL, label_cells
from bertsmith.objectives.sequence import SequenceObjective
from bertsmith.objectives.windows import Ints, float_targets
from bertsmith.recipe import Data

# Two values agree when they are within this many standard deviations of the training values.
_TOLERANCE = 0.1
_INVERTED_PEARSON = -0.5


class Regression(SequenceObjective):
    name = "regression"
    loss = "squared"
    metrics = (
        Metric("spearman", range=(-1, 1)),
        Metric("pearson", range=(-1, 1)),
        Metric("rmse", greater_is_better=False, range=(0, math.inf)),
    )
    target_key = prediction_key = prediction_noun = "value"
    prediction_types: ClassVar = {"value": float}
    refused_options = ("top_k", "min_score")
    recipe_keys = ("data.label", "data.decimal")
    column_roles = ("text", "second text", "score")
    problem_type = "regression"
    constant_baseline = ("mean", "the mean")

    def parse_targets(self, table: Table, columns: Columns, data: Data) -> Iterator[Parsed]:
        cells = label_cells(table, columns, parse_lists=False)
        texts = {cell for cell in cells if isinstance(cell, str)}
        marks = [data.decimal] if data.decimal else infer_decimal_marks(texts)
        # 1.234 is what most programs write for a fraction. 1,234 is as likely a thousand.
        if len(marks) > 1 and (unclear := [text for text in sorted(texts) if "," in text]):
            raise InputError(
                f"In {columns.label!r} of {table.title}, the comma of {unclear[0]!r} could mark "
                "decimals or thousands. Say which with --set data.decimal=, or "
                "--set data.decimal=. (the decimal mark)."
            )
        not_a_number = UnusableRowError("a score that is not a number")
        for cell in cells:
            if (value := parse_number(cell, marks[0])) is not None:
                yield {"value": value}
            else:
                yield not_a_number if cell_text(cell).strip() else EMPTY_LABEL

    def fit_classes(self, dataset: Dataset, data: Data) -> list[str]:
        if len({example["value"] for example in dataset.examples}) == 1:
            raise InputError(
                f"Every score in {dataset.label_column} is the same. Name another column with "
                "--label."
            )
        return []

    def fit_schema(self, schema: Schema, train: Examples) -> None:
        mean = fmean(example["value"] for example in train)
        deviation = fmean((example["value"] - mean) ** 2 for example in train) ** 0.5
        schema.scale = mean, deviation or 1.0

    def output_labels(self, classes: Sequence[str]) -> tuple[str, ...]:
        return ("value",)

    def matches_checkpoint(self, model_config: ModelConfig, model: str) -> bool:
        problem_type = model_config.get("problem_type")
        if problem_type == "multi_label_classification":
            return False
        outputs = len(checkpoint_labels(model_config))
        if problem_type == self.problem_type and outputs > 1:
            raise InputError(
                f"{model} is a regression with {outputs} outputs, and bertsmith gives one value a "
                "row. If they are classes, correct problem_type in its config.json."
            )
        return outputs == 1

    def adapt_to_checkpoint(
        self, config: InferenceConfig, model_config: ModelConfig
    ) -> InferenceConfig:
        is_logit = model_config.get("problem_type") != self.problem_type
        return config.model_copy(update={"sigmoid": is_logit})

    def can_reuse_single_logit(self, config: InferenceConfig) -> bool:
        return True

    def target_encoder(self, config: InferenceConfig) -> Callable[[Example], Ints]:
        """Standardized, whatever the data's units."""
        mean, deviation = config.scale or (0, 1)
        return lambda example: float_targets([(example.get("value", 0) - mean) / deviation])

    def decode(self, output: ModelOutput, options: PredictOptions) -> Prediction:
        value, is_logit = float(np.mean(output.logits)), output.config.sigmoid
        return {"value": float(np.exp(-np.logaddexp(0, -value))) if is_logit else value}

    def format_prediction(self, prediction: Prediction) -> str:
        return f"{prediction['value']:.6g}"

    def predictions_agree(
        self, first: Prediction, second: Prediction, config: InferenceConfig
    ) -> bool:
        return abs(first["value"] - second["value"]) <= _TOLERANCE * (config.scale or (0, 1))[1]

    def compute_metrics(self, pairs: Pairs, groups: Groups | None) -> Iterable[Floats]:
        """Ranks do not add up, so every subset is scored."""
        expected = np.array([target for target, _ in pairs])
        predicted = np.array([prediction["value"] for _, prediction in pairs])
        if groups is None:
            return np.array([_scores(expected, predicted)]).T
        subsets = (groups != group for group in range(groups.max() + 2))
        return np.array([_scores(expected[kept], predicted[kept]) for kept in subsets]).T

    def grade(self, row: ScoredRow) -> ScoredRow:
        return {"error": row["value"] - row["expected"]}

    def row_loss(self, row: ScoredRow) -> float:
        return float(abs(row["value"] - row["expected"]))

    def describe_mistake(self, row: ScoredRow) -> tuple[float, str, str]:
        return self.row_loss(row), f"{row['expected']:g}", f"{row['value']:g}"

    def undefined_metrics(self, rows: ScoredRows) -> dict[str, str]:
        for key, noun in {"expected": "expected value", "value": "prediction"}.items():
            if len({row.get(key) for row in rows}) == 1:
                return dict.fromkeys(("spearman", "pearson"), f"every {noun} is the same")
        return {}

    def constant_prediction(self, train: Examples) -> Prediction:
        return {"value": fmean(example["value"] for example in train)}

    def fit_linear_baseline(self, train: Examples, x_train: Any, x_test: Any) -> list[Prediction]:
        from sklearn.linear_model import Ridge

        model = Ridge().fit(x_train, [example["value"] for example in train])
        return [{"value": value} for value in model.predict(x_test).tolist()]

    def annotation(self, example: Example) -> Annotation:
        return Annotation(values=[example["value"]])

    def why_inverted(self, champion_rows: ScoredRows) -> str | None:
        pearson = self.jackknife_scores(champion_rows, None)["pearson"][-1]
        if pearson < _INVERTED_PEARSON:
            return (
                f"The champion's predictions are anticorrelated with these values (pearson "
                f"{pearson:.2f}), as when a scale is inverted"
            )
        return None


def _scores(expected: Floats, predicted: Floats) -> tuple[float, float, float]:
    rmse = float(np.sqrt(np.mean((expected - predicted) ** 2)))
    return _pearson(_ranks(expected), _ranks(predicted)), _pearson(expected, predicted), rmse


def _ranks(values: Floats) -> Floats:
    """Ties share their mean rank. SciPy has this, but takes a second to import."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - (counts - 1) / 2)[inverse])


def _pearson(first: Floats, second: Floats) -> float:
    varied = np.ptp(first) > 0 and np.ptp(second) > 0
    return float(np.corrcoef(first, second)[0, 1]) if varied else 0.0
