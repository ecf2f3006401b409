"""What the training loop needs from a framework."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, SupportsFloat

from bertsmith.engines.packing import PackedBatch
from bertsmith.errors import BertsmithError
from bertsmith.models.config import Architecture
from bertsmith.models.heads import HeadName, Weights
from bertsmith.models.losses import Floats, Targets

# The device may still be computing it: `float` of it waits for that.
Scalar = SupportsFloat
# All that an engine needs to resume. A checkpoint's files have these names.
StateName = Literal["weights", "first_moments", "second_moments"]

# A save or a slow step may keep the others waiting. Dead workers are found long before this.
COLLECTIVE_TIMEOUT_SECONDS = 3600


class OutOfMemoryError(BertsmithError):
    def __init__(self) -> None:
        super().__init__(
            "The device ran out of memory, even with one row at a time. Lower "
            "tokenize.max_length, or use a smaller model or a larger device."
        )


class PeerLostError(Exception):
    """An all-reduce failed, most likely because another worker has died."""


class ModelSpec(NamedTuple):
    """A model for an engine's own encoder."""

    architecture: Architecture
    head: HeadName
    weights: Weights
    # A CPU attends to long rows faster one at a time.
    long_rows: bool = False


@dataclass(frozen=True)
class OptimizerConfig:
    """Only dense layers' matrices decay. LAMB rescales the steps of matrices and embeddings."""

    weight_decay: float
    max_gradient_norm: float
    algorithm: Literal["adamw", "lamb"] = "adamw"
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8


class Engine(Protocol):
    """Each method may raise OutOfMemoryError."""

    def infer(self, batch: PackedBatch) -> Floats:
        """Logits without dropout, at the head's level."""

    def accumulate(self, batch: PackedBatch, targets: Targets, scale: float, seed: int) -> Scalar:
        """Add the gradient of `scale` times the summed loss, and return that product."""

    def zero_grad(self) -> None: ...

    def update(self, step: int, lr: float, loss_scale: float = 1.0, skip: bool = False) -> Scalar:
        """All-reduce the gradients, unscale, clip and apply them. `step` counts from 1.

        Returns their norm. If that is not finite, nothing has changed. One worker's `skip` makes
        it NaN for all.
        """

    def get_state(self, name: StateName, only: Sequence[str] = ()) -> Weights:
        """Float32 arrays, all or `only` some. Valid until the next update."""

    def set_state(self, name: StateName, values: Weights) -> None: ...


class Framework(Protocol):
    """One worker's framework, built from a Runtime and a Rank, and joined to the other workers."""

    def all_reduce(self, values: Floats) -> Floats:
        """The sum over all workers, each of which must call this at the same point."""

    def build_engine(self, model: Any, optimizer: OptimizerConfig | None) -> Engine:
        """For a ModelSpec. PyTorch also takes a TransformersModel."""

    def profile(self, folder: Path) -> AbstractContextManager[dict[str, float]]:
        """Trace into `folder`. On exit the dict holds the seconds of each kind of operation."""
