"""Which rows make up each update, and at what learning rate. Both follow from the step alone."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from bertsmith.training.jobs import Hyperparameters

# An epoch of a large file is too long to go without validation.
_MAX_STEPS_BETWEEN_VALIDATIONS = 1000


class Schedule:
    """Steps count from 1."""

    def __init__(self, rows: int, hyperparameters: Hyperparameters) -> None:
        self.row_count, self.hyperparameters = rows, hyperparameters
        self.steps_per_epoch = math.ceil(rows / hyperparameters.batch_size)
        self.steps = math.ceil(self.steps_per_epoch * hyperparameters.epochs)

    def rows(self, step: int) -> NDArray[np.int64]:
        epoch, index = divmod(step - 1, self.steps_per_epoch)
        size = self.hyperparameters.batch_size
        order = _permutation(self.row_count, self.hyperparameters.seed, epoch)
        return order[index * size : (index + 1) * size]

    def learning_rate(self, step: int) -> float:
        """Rises to the peak, then falls linearly. No step is wasted on a rate of zero."""
        peak = max(1, math.ceil(self.hyperparameters.warmup * self.steps))
        fraction = min(step / peak, (self.steps + 1 - step) / (self.steps + 1 - peak))
        return self.hyperparameters.learning_rate * fraction

    def dropout_seed(self, step: int, rank: int, micro_batch: int) -> int:
        sequence = np.random.SeedSequence([self.hyperparameters.seed, step, rank, micro_batch])
        return int(sequence.generate_state(1, np.uint64)[0]) >> 1

    def validates_after(self, step: int) -> bool:
        per_epoch = math.ceil(self.steps_per_epoch / _MAX_STEPS_BETWEEN_VALIDATIONS)
        before, after = (n * per_epoch // self.steps_per_epoch for n in (step - 1, step))
        return after > before or step == self.steps


@lru_cache(maxsize=1)
def _permutation(rows: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(rows)
