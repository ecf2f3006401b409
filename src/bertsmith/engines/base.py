"""What the training loop asks of a framework."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from bertsmith.engines.packing import Batch
from bertsmith.errors import BertsmithError
from bertsmith.models.config import Architecture
from bertsmith.models.families import Head
from bertsmith.models.weights import Weights
from bertsmith.training.targets import Targets

Precision = Literal["float32", "bfloat16", "float16"]
Floats = NDArray[np.float32]
# All that an engine must keep to go on: the weights and the optimizer's two running means.
Part = Literal["weights", "first_moments", "second_moments"]

# A save or a slow step may keep the others waiting. Dead workers are found long before this.
COLLECTIVE_SECONDS = 3600


class OutOfMemoryError(BertsmithError):
    def __init__(self) -> None:
        super().__init__(
            "The device ran out of memory, even with one row at a time. Lower "
            "tokenize.max_length, or use a smaller model or a larger device."
        )


class PeerLostError(Exception):
    """A sum over the workers failed, most likely because another one has died."""


@dataclass(frozen=True)
class Optimizer:
    """Only dense layers' matrices decay. LAMB rescales the steps of matrices and embeddings."""

    weight_decay: float
    max_gradient_norm: float
    rule: Literal["adamw", "lamb"] = "adamw"
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8


class Engine(Protocol):
    """Each method may raise OutOfMemoryError.

    A SupportsFloat may still be in the making on the device: `float` of it waits for that.
    """

    def infer(self, batch: Batch) -> Floats:
        """Logits without dropout: for each row, each pick or each token, as the head has it."""

    def accumulate(self, batch: Batch, targets: Targets, weight: float, seed: int) -> SupportsFloat:
        """Add the gradient of `weight` times the summed loss, and return that product."""

    def discard(self) -> None:
        """Forget what was accumulated."""

    def update(
        self, step: int, learning_rate: float, loss_scale: float = 1.0, veto: bool = False
    ) -> SupportsFloat:
        """Sum the workers' gradients, unscale, clip and apply them, as update `step` from 1.

        Returns their norm. If that is not finite, nothing has changed. One worker's `veto` makes
        it so for all.
        """

    def read(self, part: Part) -> Weights:
        """Float32 arrays, good until the next update."""

    def write(self, part: Part, values: Weights) -> None: ...


class Framework(Protocol):
    """One worker's framework, set up on its device and joined to the other workers."""

    def sum(self, values: Floats) -> Floats:
        """The sum over all workers, each of which must call this at the same point."""

    def engine(
        self,
        architecture: Architecture,
        head: Head,
        weights: Weights,
        optimizer: Optimizer | None,
        long_rows: bool,
    ) -> Engine: ...

    def profile(self, folder: Path) -> AbstractContextManager[dict[str, float]]:
        """Trace into `folder`. On exit the dict holds the seconds of each kind of operation."""
