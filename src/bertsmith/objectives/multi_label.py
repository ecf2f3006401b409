"""Any number of labels for a text, each predicted when its score passes its threshold."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

import numpy as np

from bertsmith.data.columns import Columns
from bertsmith.data.table import Table, cell_text
from bertsmith.metrics.jackknife import Floats, Groups, LabelPair, count_confusions
from bertsmith.metrics.metric import Metric
from bertsmith.models.config import ModelConfig
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives import label_columns
from bertsmith.objectives.base import Decode, ModelOutput, Pairs, PredictOptions, format_scores
from bertsmith.objectives.baselines import linear_svm
from bertsmith.objectives.dataset import Parsed
from bertsmith.objectives.examples import (
    Example,
    Examples,
    Prediction,
    ScoredRow,
    ScoredRows,
    count_classes,
)
from bertsmith.objectives.sequence import SequenceObjective, lazy_label_ids
from bertsmith.objectives.windows import Ints, ints
from bertsmith.recipe import Data

# With fewer rows of a label, a threshold of its own would overfit them.
_MIN_ROWS_TO_TUNE = 10


class MultiLabel(SequenceObjective):
    name = "multi_label"
    loss = "binary"
    metrics = (Metric("micro_f1"), Metric("macro_f1"))
    target_key = prediction_key = prediction_noun = "labels"
    prediction_types: ClassVar = {"labels": [str], "scores": [float]}
    list_fields: ClassVar = {"labels": [str]}
    recipe_keys = ("data.label", "data.label_names", "data.label_separator", "predict.min_score")
    column_roles = ("text", "second text", "labels")
    problem_type = "multi_label_classification"
    constant_baseline = ("majority", "one class")
    has_classes = True

    def parse_targets(self, table: Table, columns: Columns, data: Data) -> list[Parsed]:
        cells = label_columns.label_cells(table, columns)
        class_name = label_columns.class_namer(table, columns, data)
        texts = {cell.strip() for cell in cells if isinstance(cell, str)}
        separator = columns.label_separator or label_columns.find_separator(texts)
        columns.label_separator = separator

        def parse(cell: Any) -> Parsed:
            if not isinstance(cell, list):
                if not (text := cell_text(cell).strip()):
                    return label_columns.EMPTY_LABEL
                cell = label_columns.split_labels(text, separator, bool(data.label_separator))
            return {"labels": list(dict.fromkeys(x for x in map(class_name, cell) if x.strip()))}

        return list(map(parse, cells))

    def matches_checkpoint(self, model_config: ModelConfig, model: str) -> bool:
        return model_config.get("problem_type") == self.problem_type

    def target_encoder(self, config: InferenceConfig) -> Callable[[Example], Ints]:
        ids = lazy_label_ids(config)
        return lambda example: ints([ids()[x] for x in example.get("labels", ()) if x in ids()])

    def decode(self, output: ModelOutput, options: PredictOptions) -> Prediction:
        logits, config = output.logits, output.config
        # A label holds for a long text if it holds for any of its windows.
        scores = np.exp(-np.logaddexp(0, -np.max(logits, axis=0).astype(np.float64)))
        passing = scores >= np.maximum(config.thresholds or 0.5, options.min_score or 0)
        order = np.argsort(-scores, kind="stable")
        predicted = order[passing[order]].tolist()
        prediction: Prediction = {
            "labels": [config.labels[index] for index in predicted],
            "scores": scores[predicted].tolist(),
        }
        if options.top_k:
            prediction["top"] = [
                {"label": config.labels[index], "score": float(scores[index])}
                for index in order[: options.top_k].tolist()
            ]
        return prediction

    def prediction_fields(self, config: InferenceConfig, options: PredictOptions) -> dict[str, Any]:
        top = {"top": [{"label": str, "score": float}]} if options.top_k else {}
        return {**self.prediction_types, **top}

    def format_prediction(self, prediction: Prediction) -> str:
        if "top" in prediction:
            return format_scores((x["label"], x["score"]) for x in prediction["top"])
        return format_scores(zip(prediction["labels"], prediction["scores"], strict=True))

    def predictions_agree(
        self, first: Prediction, second: Prediction, config: InferenceConfig
    ) -> bool:
        return set(first["labels"]) == set(second["labels"])

    def tune_thresholds(
        self, examples: Examples, decode: Decode, config: InferenceConfig, metric: str
    ) -> InferenceConfig:
        """Micro F1 is at its best with one threshold for all labels; macro F1 with one each."""
        ids = {name: number for number, name in enumerate(config.labels)}
        scores, truth = np.zeros((2, len(examples), len(ids)))
        for row, prediction in enumerate(decode(config, PredictOptions(top_k=min(len(ids), 100)))):
            for each in prediction["top"]:
                scores[row, ids[each["label"]]] = each["score"]
            truth[row, [ids[name] for name in examples[row]["labels"] if name in ids]] = 1
        thresholds = np.full(len(ids), _best_threshold(scores.ravel(), truth.ravel()))
        if metric == "macro_f1":
            for label in np.flatnonzero(truth.sum(axis=0) >= _MIN_ROWS_TO_TUNE):
                thresholds[label] = _best_threshold(scores[:, label], truth[:, label])
        return config.model_copy(update={"thresholds": tuple(thresholds.tolist())})

    def compute_metrics(self, pairs: Pairs, groups: Groups | None) -> Iterable[Floats]:
        outcomes = [_pair_labels(target, prediction["labels"]) for target, prediction in pairs]
        counts = count_confusions(outcomes, groups)
        return counts.micro_f1, counts.macro_f1

    def grade(self, row: ScoredRow) -> ScoredRow:
        return {"correct": set(row["labels"]) == set(row["expected"])}

    def describe_mistake(self, row: ScoredRow) -> tuple[float, str, str]:
        predicted = dict(zip(row["labels"], row["scores"], strict=True))
        wrong = [score for name, score in predicted.items() if name not in row["expected"]]
        words = ", ".join(f"{name} ({score:.2f})" for name, score in predicted.items())
        return max(wrong, default=0), ", ".join(row["expected"]), words

    def label_pairs(self, row: ScoredRow) -> list[LabelPair]:
        pairs, scores = _pair_labels(row["expected"], row["labels"]), iter(row["scores"])
        return [LabelPair(*pair, next(scores, 0)) for pair in pairs]

    def undefined_metrics(self, rows: ScoredRows) -> dict[str, str]:
        if any(row["expected"] or row["labels"] for row in rows):
            return {}
        return {metric.name: "no label is expected or predicted" for metric in self.metrics}

    def apply_min_score(self, rows: ScoredRows, min_score: float) -> tuple[ScoredRows, float]:
        kept: list[ScoredRow] = []
        for row in rows:
            count = sum(score >= min_score for score in row["scores"])  # the highest come first
            kept.append({**row, "labels": row["labels"][:count], "scores": row["scores"][:count]})
        before, after = (sum(len(row["labels"]) for row in each) for each in (rows, kept))
        return kept, after / before if before else 1.0

    def constant_prediction(self, train: Examples) -> Prediction:
        return {"labels": [name for name, _ in count_classes(train).most_common(1)]}

    def fit_linear_baseline(self, train: Examples, x_train: Any, x_test: Any) -> list[Prediction]:
        from sklearn.multiclass import OneVsRestClassifier
        from sklearn.preprocessing import MultiLabelBinarizer

        binarizer = MultiLabelBinarizer()
        truth = binarizer.fit_transform([example["labels"] for example in train])
        model = OneVsRestClassifier(linear_svm()).fit(x_train, truth)
        predicted = binarizer.inverse_transform(model.predict(x_test))
        return [{"labels": list(names)} for names in predicted]


def _pair_labels(
    expected: list[str], predicted: list[str]
) -> Iterator[tuple[str | None, str | None]]:
    """The predicted labels first. A wrong one counts as a confusion with a missed one, if any."""
    missed = [name for name in expected if name not in predicted]
    for name in predicted:
        yield name if name in expected else missed.pop() if missed else None, name
    for name in missed:
        yield name, None


def _best_threshold(scores: Floats, truth: Floats) -> float:
    """The threshold with the highest F1, halfway between two scores."""
    if not truth.any():
        return 0.5
    order = np.argsort(-scores, kind="stable")
    descending = np.append(scores[order], 0)
    f1 = 2 * np.cumsum(truth[order]) / (np.arange(1, len(order) + 1) + truth.sum())
    f1[descending[:-1] == descending[1:]] = -1  # no threshold separates equal scores
    last = int(f1.argmax())
    return float(descending[last] + descending[last + 1]) / 2
