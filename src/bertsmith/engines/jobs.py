"""What a worker process is asked to do. Every `auto` has been settled by now."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from bertsmith.checkpoint.settings import Settings
from bertsmith.engines.interface import Precision

Device = Literal["cpu", "cuda"]


class Runtime(BaseModel):
    engine: Literal["tensorflow"]
    device: Device
    precision: Precision


class Hyperparameters(BaseModel):
    """All of these are in the fine-tune step's key."""

    epochs: float
    batch_size: int
    learning_rate: float
    warmup: float
    weight_decay: float
    optimizer: Literal["adamw", "lamb"]
    seed: int


class TrainJob(BaseModel):
    kind: Literal["train"] = "train"
    runtime: Runtime
    hyperparameters: Hyperparameters
    settings: Settings
    metric: str
    base: Path
    train_windows: Path
    validation_windows: Path
    validation_examples: Path
    target: Path


class ScoreJob(BaseModel):
    kind: Literal["score"] = "score"
    runtime: Runtime
    settings: Settings
    checkpoint: Path
    windows: Path
    # Gets every window's logits, end to end, as a .npy file.
    target: Path
