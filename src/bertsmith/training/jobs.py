"""What a worker process is asked to do. Every `auto` has been settled by now."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from bertsmith.engines.base import Precision
from bertsmith.models.families import Head
from bertsmith.models.inference_config import Settings
from bertsmith.store.file_ref import Place

Device = Literal["cpu", "cuda", "hpu"]
EngineName = Literal["tensorflow", "torch"]


class Runtime(BaseModel):
    """The engine, the precision and `fresh_dropout` are in a step's key. The rest is placement."""

    engine: EngineName
    device: Device
    precision: Precision
    # On each machine: one for each accelerator.
    processes: int = 1
    compiled: bool = False
    # Gaudi's older mode, which gathers operations into a graph until it is told to run them.
    lazy: bool = False
    pass_tokens: int | None = None
    fresh_dropout: bool = False

    @property
    def fixed_shapes(self) -> bool:
        return self.compiled or self.device == "hpu"

    @property
    def plain_processor(self) -> bool:
        """Shapes may vary and the host never waits, so loops and slices cost next to nothing."""
        return self.device == "cpu" and not self.compiled

    @property
    def taped_dropout(self) -> bool:
        return self.plain_processor and not self.fresh_dropout


class Seat(BaseModel):
    """One worker's place among all of them."""

    rank: int = 0
    local_rank: int = 0
    # Each worker's host and a port that is free there. Empty for a worker that is alone.
    addresses: list[tuple[str, int]] = []

    @property
    def workers(self) -> int:
        return len(self.addresses) or 1

    @property
    def on_loopback(self) -> bool:
        return all(host.startswith("127.") for host, _ in self.addresses)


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


class TrainJob(BaseModel):
    kind: Literal["train"] = "train"
    runtime: Runtime
    hyperparameters: Hyperparameters
    settings: Settings
    metric: str
    base: Place
    train_windows: Place
    validation_windows: Place
    validation_examples: Place
    resume: Place | None = None
    # There are too few validation rows to choose a checkpoint, stop early or calibrate on.
    keep_last: bool = False
    # Only the first worker writes, to these three.
    target: Path
    checkpoints: str
    tensorboard: str
    checkpoint_steps: int | None = None
    checkpoint_seconds: float = 600
    # For TensorBoard to show.
    recipe: dict[str, Any] = {}

    def inputs(self) -> list[Place]:
        data = [self.train_windows, self.validation_windows, self.validation_examples]
        return [self.base, *data, *([self.resume] if self.resume else [])]


class ScoreJob(BaseModel):
    kind: Literal["score"] = "score"
    runtime: Runtime
    settings: Settings
    checkpoint: Path
    windows: Path
    # Gets every window's logits, end to end, as a .npy file.
    target: Path


class OnnxJob(BaseModel):
    """For an encoder outside the four families, whose graph only PyTorch can write."""

    kind: Literal["onnx"] = "onnx"
    checkpoint: Path
    head: Head
    target: Path
