"""One class for a text, or for a pair of texts."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

import numpy as np

from bertsmith.data.columns import Columns
from bertsmith.data.table import Table
from bertsmith.errors import InputError, format_list
from bertsmith.metrics.jackknife import Floats, Groups, LabelPair, count_confusions
from bertsmith.metrics.metric import Metric
from bertsmith.models.config import ModelConfig
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives import label_columns
from bertsmith.objectives.base import ModelOutput, Pairs, PredictOptions, apply_options, softmax
from bertsmith.objectives.baselines import linear_svm
from bertsmith.objectives.checkpoint_head import checkpoint_labels
from bertsmith.objectives.dataset import Dataset, Parsed, Schema
from bertsmith.objectives.examples import (
    Example,
    Examples,
    Prediction,
    ScoredRow,
    Span,
    count_classes,
)
from bertsmith.objectives.sequence import SequenceObjective, lazy_label_ids
from bertsmith.objectives.windows import IGNORED, Ints, ints
from bertsmith.recipe import Data


class Classification(SequenceObjective):
    name = "classification"
    metrics = (Metric("accuracy"), Metric("macro_f1"))
    target_key = prediction_key = "label"
    prediction_noun = "class"
    prediction_types: ClassVar = {"label": str, "score": float}
    recipe_keys = ("data.label", "data.label_names", "predict.min_score")
    detection_order = 100
    problem_type = "single_label_classification"
    min_format_version = 1
    constant_baseline = ("majority", "one class")
    has_classes = True

    def detect(self, table: Table, data: Data) -> tuple[str, Columns]:
        """The last resort. One pass over the label column tells classes from lists and scores."""
        columns = self.choose_columns(table, data, Schema(objective=self.name))
        return label_columns.infer_objective(table, columns, data), columns

    def parse_targets(self, table: Table, columns: Columns, data: Data) -> Iterator[Parsed]:
        cells = label_columns.label_cells(table, columns)
        class_name = label_columns.class_namer(table, columns, data)
        # A dash marks a row with no label, as in SNLI, unless it is the opposite of a plus.
        blanks = ("",) if "+" in cells else ("", "-")
        for row, cell in zip(table.row_numbers, cells, strict=True):
            if isinstance(cell, list) and len(cell) > 1:
                raise InputError(
                    f"{table.title}, row {row}: it has several labels, {format_list(cell)}, but a "
                    "classifier takes one. Keep one, or pass --objective multi_label."
                )
            label = class_name(next(iter(cell), None) if isinstance(cell, list) else cell)
            yield label_columns.EMPTY_LABEL if label.strip() in blanks else {"label": label}

    def fit_classes(self, dataset: Dataset, data: Data) -> list[str]:
        classes = dataset.fit_classes()
        if len(classes) == 1:
            raise InputError(
                f"Every label in {dataset.label_column} is {format_list(classes)}, and a "
                "classifier needs two classes. Add rows of another class, or name another column "
                "with --label."
            )
        if data.max_train_rows and data.max_train_rows < len(classes):
            raise InputError(
                f"data.max_train_rows is {data.max_train_rows}, fewer than the {len(classes)} "
                "classes. Raise it."
            )
        return classes

    def matches_checkpoint(self, model_config: ModelConfig, model: str) -> bool:
        other = model_config.get("problem_type") in ("multi_label_classification", "regression")
        return not other and len(checkpoint_labels(model_config)) > 1

    def can_reuse_single_logit(self, config: InferenceConfig) -> bool:
        return len(config.labels) == 2

    def target_encoder(self, config: InferenceConfig) -> Callable[[Example], Ints]:
        ids = lazy_label_ids(config)
        return lambda row: ints([ids().get(row["label"], IGNORED) if "label" in row else IGNORED])

    def decode(self, output: ModelOutput, options: PredictOptions) -> Prediction:
        logits, config = output.logits, output.config
        probs = softmax(logits[0] if len(logits) == 1 else np.mean(logits, axis=0))
        ranked: list[Span] = [
            {"label": config.labels[index], "score": float(probs[index])}
            for index in np.argsort(-probs, kind="stable")[: options.top_k or 1].tolist()
        ]
        return apply_options(ranked[0], ranked, options, "label")

    def compute_metrics(self, pairs: Pairs, groups: Groups | None) -> Iterable[Floats]:
        counts = count_confusions([((target, x["label"]),) for target, x in pairs], groups)
        return counts.micro_f1, counts.macro_f1  # with one class a row, micro F1 is accuracy

    def describe_mistake(self, row: ScoredRow) -> tuple[float, str, str]:
        return row["score"], row["expected"], f"{row['label']} ({row['score']:.2f})"

    def label_pairs(self, row: ScoredRow) -> list[LabelPair]:
        return [LabelPair(row["expected"], row["label"], row["score"])]

    def constant_prediction(self, train: Examples) -> Prediction:
        return {"label": count_classes(train).most_common(1)[0][0]}

    def fit_linear_baseline(self, train: Examples, x_train: Any, x_test: Any) -> list[Prediction]:
        model = linear_svm().fit(x_train, [example["label"] for example in train])
        return [{"label": label} for label in model.predict(x_test).tolist()]
