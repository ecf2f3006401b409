"""What the flows return, and what `--json` prints. Scores are fractions of 1."""

import math
from typing import Any, Literal

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer


class _OmitEmpty(BaseModel):
    """Leaves its empty fields out when serialized."""

    @model_serializer(mode="wrap")
    def _omit_empty(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: x for key, x in serialize(self).items() if x not in (None, "", {})}


class StepResult(BaseModel):
    cached: bool
    seconds: float


class SplitResult(_OmitEmpty):
    rows: int
    dropped: int
    also_in_train: int | None = None


class TokenLengths(BaseModel):
    sampled_rows: int
    median: int
    p95: int
    longest: int
    max_length: int
    # Fractions: of the rows over max_length, and of all tokens that truncation drops.
    rows_over: float
    tokens_cut: float


class Findings(BaseModel):
    """Statistics of a whole data file."""

    read_as: str
    labels: dict[str, int]
    repeats: int  # duplicate rows
    conflicts: int  # rows with conflicting labels
    tokens: TokenLengths | None = None


class Inspection(Findings):
    objective: str
    columns: dict[str, str | list[str] | None]
    rows: int
    dropped: int
    # The validation and test files.
    data: dict[str, SplitResult]
    warnings: list[str]


class TrainingResult(BaseModel):
    steps: int
    rows_per_second: float
    resumed_from_step: int | None = None
    best_step: int
    engine: str
    precision: str
    workers: int = 1
    tensorboard: str | None = None
    epochs: float
    learning_rate: float
    # After a fitted head: the rows that it was fitted on, and its cross-validated main metric.
    learning_curve: list[tuple[int, float]] = []


class Candidate(_OmitEmpty):
    """A base model that `model: auto` considered."""

    id: str
    # The cross-validated score of a linear head on its frozen features, if it was probed.
    score: float | None = None
    # Why it was passed over.
    note: str | None = None


class BaseModelChoice(BaseModel):
    id: str
    reason: str
    candidates: list[Candidate]


class ExportResult(_OmitEmpty):
    # `compared`: there were no labelled rows, so it was verified on its outputs alone.
    status: Literal["verified", "compared", "rejected", "skipped", "failed"]
    uri: str | None = None
    reason: str | None = None
    rows: int | None = None
    metrics: dict[str, float] | None = None
    checkpoint_metrics: dict[str, float] | None = None
    agreement: float | None = None
    largest_logit_difference: float | None = None
    precision: str | None = None
    size_bytes: int | None = None
    # On the machine that verified it, without tokenizing: for one row alone, and in batches.
    latency_ms: float | None = None
    rows_per_second: float | None = None
    triton: str | None = None


class Slice(BaseModel):
    """The scores of the rows that have one value in a column of data.slices."""

    rows: int
    metrics: dict[str, float]
    # Of the main metric. None if the rows are too few.
    interval: tuple[float, float] | None = None


class Difference(BaseModel):
    """Two models' scores on the same rows."""

    champion: float
    challenger: float
    difference: float
    interval: tuple[float, float]
    rows: int


class Comparison(BaseModel):
    metric: str
    overall: Difference
    # Validation rows that either model was trained or selected on.
    left_out: int = 0
    # Against the benchmark (the last version with a significant gain), unless it is the champion.
    benchmark: Difference | None = None
    benchmark_version: int | None = None
    # Each class whose F1 fell, the largest drop first.
    worse: dict[str, Difference] = {}
    # By column, each value whose main metric got worse, the largest loss first.
    worse_slices: dict[str, dict[str, Difference]] = {}
    # New classes with their F1, and the difference on the rows that have none of them.
    added: dict[str, float | None] = {}
    old_classes: Difference | None = None
    removed: list[str] = []


class ChampionScore(_OmitEmpty):
    """The champion's score on its own validation rows, from when it was trained."""

    model: str
    metric: str
    score: float | None = None
    rows: int | None = None

    def __str__(self) -> str:
        score = "undefined" if self.score is None else f"{self.score:.4f}"
        rows = f"{self.rows:,} validation" if self.rows else "validation"
        return f"{self.model}, with {self.metric} {score} on its own {rows} rows"


class Answered(BaseModel):
    """Scores on the rows where the model did not abstain under `predict.min_score`."""

    min_score: float
    coverage: float  # of rows; for multi_label and ner, of labels or entities
    rows: int
    metrics: dict[str, float]

    def __str__(self) -> str:
        scores = f": {format_scores(self.metrics)} on {self.rows:,} rows" if self.rows else ""
        return f"coverage {self.coverage:.1%} at a min_score of {self.min_score:g}{scores}"


def format_score(value: float) -> str:
    return "undefined" if math.isnan(value) else f"{value:.4f}"


def format_interval(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.4f} to {interval[1]:.4f}"


def format_scores(metrics: dict[str, float]) -> str:
    return ", ".join(f"{name} {format_score(value)}" for name, value in metrics.items())


class Promotion(_OmitEmpty):
    decision: Literal["promoted", "kept", "unchanged"]
    # The champion, after this decision. None if there is none yet.
    version: int | None = None
    reason: str
    # The version that this run's model was registered as, and the one that it was compared with.
    challenger: int | None = None
    previous: int | None = None
    comparison: Comparison | None = None
    # The registered name. Not the recipe's, if that is a default which another project has taken.
    name: str = ""
    # The champion, when that is not the scored model.
    in_service: ChampionScore | None = None

    @property
    def challenger_serves(self) -> bool:
        return self.version is not None and self.in_service is None

    @model_serializer(mode="wrap")
    def _omit_empty(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: x for key, x in serialize(self).items() if x or key == "version"}


class Result(_OmitEmpty):
    steps: dict[str, StepResult]
    objective: str
    # These, the predictions and the report are empty for an export without labelled rows.
    data: dict[str, SplitResult] = {}
    split: str = ""
    # With few labels: the validation rows are the training rows, each predicted out of fold.
    folds: int | None = None
    # NaN, and null in JSON, where a metric is undefined on these rows.
    metrics: dict[str, float] = {}
    # The scored model: a registered version, a hub id at a commit, or a checkpoint's digest.
    scored_model: str = ""
    answered: Answered | None = None
    # The main metric, and its 95% interval.
    metric: str = ""
    interval: tuple[float, float] | None = None
    baselines: dict[str, dict[str, float]] = {}
    # By column and value, the worst first.
    slices: dict[str, dict[str, Slice]] = {}
    findings: Findings | None = None
    # For `model: auto`.
    base_model: BaseModelChoice | None = None
    training: TrainingResult | None = None
    model: str
    exports: dict[str, ExportResult] | None = None
    predictions: str = ""
    squad_predictions: str | None = None
    report: str = ""
    output: str | None = None
    promotion: Promotion | None = None
    mlflow: str | None = None
    # For a browser: `report`, `model_page` and `tensorboard`.
    links: dict[str, str] = {}
    warnings: list[str]

    @property
    def _scored_rows(self) -> str:
        kind = (
            f"rows, by {self.folds}-fold cross-validation" if self.folds else f"{self.split} rows"
        )
        return f"{self.data[self.split].rows:,} {kind}"

    @property
    def _scored_model_label(self) -> str:
        serving = self.promotion is None or self.promotion.challenger_serves
        return self.scored_model + ("" if serving else ", which is NOT in service")


class Trial(_OmitEmpty):
    number: int
    settings: dict[str, Any]
    status: Literal["completed", "failed"]
    error: str | None = None
    rank: int | None = None
    metrics: dict[str, float] = {}
    interval: tuple[float, float] | None = None
    model: str | None = None
    steps: dict[str, StepResult] = {}
    mlflow: str | None = None

    @property
    def summary(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.settings.items())


class SweepResult(BaseModel):
    metric: str
    split: str = "validation"
    rows: int | None = None
    # The best first.
    trials: list[Trial]
    best_recipe: dict[str, Any]
    # With `output`: the best trial's run, exported and copied there.
    best: Result | None = None
    output: str | None = None
    warnings: list[str]


class Drift(BaseModel):
    """New rows beside the model's held-out ones. A figure is None where it has no meaning."""

    # None if the rows are too few for a verdict.
    detected: bool | None = None
    reasons: list[str] = []
    rows: int
    estimated_accuracy: float | None = None
    outlier_share: float | None = None
    # The mean score.
    confidence: float | None = None
    # The total variation distance between the mixes of predicted classes, less sampling noise.
    class_shift: float | None = None


class PredictResult(_OmitEmpty):
    steps: dict[str, StepResult]
    objective: str
    model: str
    # The export that made the predictions.
    format: str
    rows: int
    errors: int
    abstained: int
    # What predict.target_accuracy gives on the held-out rows.
    expected: Answered | None = None
    # None for a model without held-out scores.
    drift: Drift | None = None
    predictions: str
    output: str | None = None
    warnings: list[str]


class ComparedModel(BaseModel):
    model: str
    metrics: dict[str, float]


class ChangedRows(BaseModel):
    """Rows whose predictions differ, by how good the second model's is beside the first's."""

    better: int
    worse: int
    other: int


class ComparisonResult(BaseModel):
    a: ComparedModel
    b: ComparedModel
    metric: str
    source: str
    rows: int
    # Rows that either model has seen.
    left_out: int
    # B's score less A's, its paired 95% interval, and the model that this shows to be better.
    difference: float
    interval: tuple[float, float]
    better: Literal["a", "b"] | None
    changed: ChangedRows
    # What differs: A's value and B's.
    recipe: dict[str, tuple[Any, Any]]
    data: dict[str, tuple[Any, Any]]
    changes: str = ""
    report: str = ""
    warnings: list[str]

    @property
    def verdict(self) -> str:
        winner = f"{self.better.upper()} is better" if self.better else "No significant difference"
        change, (low, high) = f"{self.metric} changes by {self.difference:+.4f}", self.interval
        return f"{winner}: {change} from A to B (95% interval {low:+.4f} to {high:+.4f})"


class NextRow(_OmitEmpty):
    # As in a spreadsheet, where the header is row 1. `source` is given if there are several.
    row: int
    source: str | None = None
    text: str
    suggested: str
    score: float


class SuspectRow(NextRow):
    label: str


class ConfusedPair(BaseModel):
    classes: tuple[str, str]
    # Those of either class that are predicted as the other, and their share of both classes' rows.
    rows: int
    share: float


class LabelCheck(BaseModel):
    # The most suspect first.
    rows: list[SuspectRow]
    estimated_errors: int
    checked: int
    confused: list[ConfusedPair]
    model: str
    output: str | None
    warnings: list[str]


class NextLabels(BaseModel):
    # The most worth labelling first.
    rows: list[NextRow]
    # The distinct texts without a label that were ranked.
    candidates: int
    model: str
    output: str | None
    warnings: list[str]


def describe_format(format: str) -> str:
    return "the checkpoint, on the GPU" if format == "checkpoint" else f"the {format} export"
