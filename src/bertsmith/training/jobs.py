"""What a worker process is asked to do, with every `auto` resolved, and what it sends back."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from pydantic import BaseModel

from bertsmith.engines.config import Runtime
from bertsmith.models.heads import HeadName
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.models.pooling import Pooling
from bertsmith.store.artifact import FileRef


class Hyperparameters(BaseModel):
    """All of these are in the fine-tune step's key."""

    epochs: float
    batch_size: int
    learning_rate: float
    warmup: float
    weight_decay: float
    optimizer: Literal["adamw", "lamb"]
    seed: int
    dropout: float | None = None
    patience: int | None = None
    profile: bool = False
    class_weights: Literal["balanced"] | dict[str, float] | None = None
    calibrate: bool = True
    fresh_dropout: bool = False


class FittedHead(BaseModel):
    """A head that was fitted on frozen features, for training to start from."""

    pooling: Pooling
    weights: FileRef
    # The validation rows are the training rows. They can only show that training has done harm,
    # so the calibration, and the thresholds in the job's config, come from cross-validation.
    cross_validated: bool = False
    # `logit_levels` of the calibrated head, on the training rows.
    levels: tuple[float, float] | None = None


class TrainJob(BaseModel):
    kind: Literal["train"] = "train"
    runtime: Runtime
    hyperparameters: Hyperparameters
    config: InferenceConfig
    metric: str
    base: FileRef
    train_windows: FileRef
    validation_windows: FileRef
    validation_examples: FileRef
    fitted_head: FittedHead | None = None
    resume: FileRef | None = None
    # There are too few validation rows to choose a checkpoint, stop early or calibrate on.
    keep_last: bool = False
    # Only the chief writes, to these three.
    target: Path
    checkpoints: str
    tensorboard: str
    checkpoint_steps: int | None = None
    checkpoint_seconds: float = 600
    # For TensorBoard to show.
    recipe: dict[str, Any] = {}

    def inputs(self) -> list[FileRef]:
        data = [self.train_windows, self.validation_windows, self.validation_examples]
        optional = self.fitted_head.weights if self.fitted_head else None, self.resume
        return [self.base, *data, *filter(None, optional)]

    @property
    def cross_validated(self) -> bool:
        return bool(self.fitted_head and self.fitted_head.cross_validated)


class History(TypedDict):
    """Of a finished run. It is stored in the fine-tune step's metadata, without `warnings`."""

    steps: int
    rows_per_second: float
    resumed_from_step: int | None
    workers: int
    best_step: int
    # The shift and scale of the saved head's logits.
    calibration: tuple[float, float] | None
    # (step, mean loss since the point before)
    losses: list[tuple[int, float]]
    # Each has the `step` and the objective's metrics.
    validations: list[dict[str, float]]
    warnings: NotRequired[list[str]]


class Aborted(TypedDict):
    """A run that diverged, or was `stopped` on request. `ending` is the message for the user."""

    ending: str
    stopped: bool


class ScoreJob(BaseModel):
    kind: Literal["score"] = "score"
    runtime: Runtime
    config: InferenceConfig
    checkpoint: Path
    windows: Path
    # Gets every window's logits, end to end, as a .npy file.
    target: Path


class EmbedJob(BaseModel):
    kind: Literal["embed"] = "embed"
    runtime: Runtime
    checkpoint: Path
    pooling: Pooling
    windows: Path
    # Gets a vector for each window, as a .npy file.
    target: Path


class OnnxJob(BaseModel):
    """For an encoder outside the four families, whose graph only PyTorch can write."""

    kind: Literal["onnx"] = "onnx"
    checkpoint: Path
    head: HeadName
    target: Path


class StageEvent(TypedDict):
    kind: Literal["joining", "joined", "training"]


class StepEvent(TypedDict):
    kind: Literal["step"]
    step: int
    steps: int
    loss: float
    # Rows a second: in total, and for each rank.
    speed: float
    speeds: list[float]


class ValidationEvent(TypedDict):
    kind: Literal["validation"]
    step: int
    metrics: dict[str, float]


class ScoringEvent(TypedDict):
    kind: Literal["scored", "embedded"]
    tokens: int
    total: int


class LogEvent(TypedDict):
    kind: Literal["note"]
    text: str


class DoneEvent(TypedDict):
    kind: Literal["done"]
    history: History | Aborted | None


WorkerEvent = StageEvent | StepEvent | ValidationEvent | ScoringEvent | LogEvent | DoneEvent
SendWorkerEvent = Callable[[WorkerEvent], None]
