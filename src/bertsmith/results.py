"""What the flows return, and what `--json` prints. Scores are fractions of 1."""

import math
from typing import Any, Literal

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer


class _Sparse(BaseModel):
    """Prints only the parts that it has."""

    @model_serializer(mode="wrap")
    def _without_nulls(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: x for key, x in serialize(self).items() if x not in (None, "", {})}


class StepResult(BaseModel):
    cached: bool
    seconds: float


class SplitResult(_Sparse):
    rows: int
    dropped: int
    also_in_train: int | None = None


class TokenLengths(BaseModel):
    sampled_rows: int
    median: int
    p95: int
    longest: int
    max_length: int
    # Shares: of the rows that are longer than that, and of all tokens that are never read.
    rows_over: float
    tokens_cut: float


class Findings(BaseModel):
    """About a whole file."""

    read_as: str
    labels: dict[str, int]
    repeats: int
    conflicts: int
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


class ExportResult(_Sparse):
    # `compared`: there were no labelled rows, so only its outputs were checked.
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
    # On the machine that checked it, without tokenizing: for one row alone, and in batches.
    latency_ms: float | None = None
    rows_per_second: float | None = None
    triton: str | None = None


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
    # Validation rows that either model had trained on or been picked on.
    left_out: int = 0
    # Against the last version that proved itself, when that is not the champion.
    benchmark: Difference | None = None
    benchmark_version: int | None = None
    # Each class whose F1 fell, the largest loss first.
    worse: dict[str, Difference] = {}
    # New classes with their F1, and the difference on the rows that have none of them.
    added: dict[str, float | None] = {}
    old_classes: Difference | None = None
    removed: list[str] = []


class ChampionScore(_Sparse):
    """On its own validation rows, when it was trained."""

    model: str
    metric: str
    score: float | None = None
    rows: int | None = None

    def __str__(self) -> str:
        score = "undefined" if self.score is None else f"{self.score:.4f}"
        rows = f"{self.rows:,} validation" if self.rows else "validation"
        return f"{self.model}, with {self.metric} {score} on its own {rows} rows"


class Answered(BaseModel):
    """With `predict.min_score`. For multi_label and ner, `coverage` counts labels or entities."""

    min_score: float
    coverage: float
    rows: int
    metrics: dict[str, float]

    def __str__(self) -> str:
        scores = f": {scores_in_words(self.metrics)} on {self.rows:,} rows" if self.rows else ""
        return f"coverage {self.coverage:.1%} at a min_score of {self.min_score:g}{scores}"


def score_in_words(value: float) -> str:
    return "undefined" if math.isnan(value) else f"{value:.4f}"


def scores_in_words(metrics: dict[str, float]) -> str:
    return ", ".join(f"{name} {score_in_words(value)}" for name, value in metrics.items())


class Promotion(_Sparse):
    decision: Literal["promoted", "kept", "unchanged"]
    # The champion, after this decision. None if there is none yet.
    version: int | None = None
    reason: str
    # The version that this run's model was registered as, and the one that it was held against.
    challenger: int | None = None
    previous: int | None = None
    comparison: Comparison | None = None
    # In the registry. Not the recipe's, if that is a file's name which another project has taken.
    name: str = ""
    # The champion, when the scored model is not it.
    in_service: ChampionScore | None = None

    @property
    def challenger_serves(self) -> bool:
        return self.version is not None and self.in_service is None

    @model_serializer(mode="wrap")
    def _without_nulls(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: x for key, x in serialize(self).items() if x or key == "version"}


class Result(_Sparse):
    steps: dict[str, StepResult]
    objective: str
    # These, the predictions and the report are empty for an export without labelled rows.
    data: dict[str, SplitResult] = {}
    split: str = ""
    # NaN, and null in JSON, where a metric is undefined on these rows.
    metrics: dict[str, float] = {}
    # Whose scores they are: a registered version, a hub id at a commit, or a checkpoint's digest.
    scored_model: str = ""
    answered: Answered | None = None
    # The main metric, and its 95% interval.
    metric: str = ""
    interval: tuple[float, float] | None = None
    baselines: dict[str, dict[str, float]] = {}
    findings: Findings | None = None
    training: TrainingResult | None = None
    model: str
    exports: dict[str, ExportResult] | None = None
    predictions: str = ""
    squad_predictions: str | None = None
    report: str = ""
    output: str | None = None
    promotion: Promotion | None = None
    mlflow: str | None = None
    warnings: list[str]

    @property
    def _scored_in_words(self) -> str:
        serving = self.promotion is None or self.promotion.challenger_serves
        return self.scored_model + ("" if serving else ", which is NOT in service")


class Trial(_Sparse):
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
    # With `output`: the best trial's run, which has been exported and delivered there.
    best: Result | None = None
    output: str | None = None
    warnings: list[str]


class PredictResult(_Sparse):
    steps: dict[str, StepResult]
    objective: str
    model: str
    # The export that answered.
    format: str
    rows: int
    errors: int
    abstained: int
    predictions: str
    output: str | None = None
    warnings: list[str]


def runtime_in_words(format: str) -> str:
    return "the checkpoint, on the GPU" if format == "checkpoint" else f"the {format} export"
