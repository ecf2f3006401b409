"""What the training loop asks of a framework."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from bertsmith.checkpoint.weights import Weights, is_matrix
from bertsmith.engines.layout import Batch, Ints

Precision = Literal["float32", "bfloat16", "float16"]


@dataclass(frozen=True)
class Optimizer:
    weight_decay: float
    max_gradient_norm: float
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def decay_of(self, name: str) -> float:
        """Only dense layers' matrices decay: no bias, LayerNorm or embedding."""
        return self.weight_decay if is_matrix(name) else 0.0


class Engine(Protocol):
    def infer(self, batch: Batch) -> NDArray[np.float32]:
        """Logits without dropout: [rows, outputs] for a sequence head, else [tokens, outputs]."""

    def accumulate(self, batch: Batch, targets: Ints, weight: float, seed: int) -> float:
        """Add the gradient of `weight` times the rows' summed loss, and return that product."""

    def update(self, step: int, learning_rate: float) -> float:
        """Clip and apply what was accumulated, as update `step` from 1. Returns its norm."""

    def weights(self) -> Weights:
        """A float32 copy of the weights."""
