"""Forward, backward and update in TensorFlow. A trace serves batches of any shape."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, SupportsFloat

import numpy as np
import tensorflow as tf

from bertsmith.engines.base import ModelSpec, OptimizerConfig, OutOfMemoryError, StateName
from bertsmith.engines.config import Runtime
from bertsmith.engines.dropout_masks import DropoutMaskCache
from bertsmith.engines.packing import PackedBatch
from bertsmith.engines.tensorflow.dropout import Dropout
from bertsmith.engines.tensorflow.encoder import Encoder
from bertsmith.engines.tensorflow.losses import unreduced_loss
from bertsmith.engines.tensorflow.optimizers import Optimizer, Tensors
from bertsmith.models.losses import Floats, LossName, Targets
from bertsmith.models.weights import Weights, is_matrix

_VECTOR, _MATRIX = tf.TensorSpec([None], tf.int32), tf.TensorSpec([None, None], tf.int32)
_BATCH = PackedBatch(
    *(_MATRIX if name.startswith("slot_") else _VECTOR for name in PackedBatch._fields)
)
_FLOAT, _SEED = tf.TensorSpec([], tf.float32), tf.TensorSpec([], tf.int64)


def _spec(array: Any) -> tf.TensorSpec:
    return tf.TensorSpec([None] * len(array.shape), array.dtype)


@contextmanager
def _memory_errors() -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise OutOfMemoryError from error


class TensorFlowEngine:
    """`all_reduce` sums tensors over the workers. The variables are each worker's own."""

    def __init__(
        self,
        model: ModelSpec,
        runtime: Runtime,
        optimizer: OptimizerConfig | None = None,
        all_reduce: Callable[[list[tf.Tensor]], list[tf.Tensor]] | None = None,
    ) -> None:
        self.architecture, self.head, self.all_reduce = model.architecture, model.head, all_reduce
        self.row_by_row = model.long_rows and runtime.eager_cpu
        self.dtype = tf.as_dtype(runtime.precision)
        self.gradients: Tensors = {}
        with _memory_errors():
            self.variables = {name: tf.Variable(value) for name, value in model.weights.items()}
            if optimizer:
                self.optimizer = Optimizer(self.variables, optimizer)
        self.mask_cache = None
        if runtime.caches_dropout_masks:
            cast = partial(tf.cast, dtype=self.dtype)
            self.mask_cache = DropoutMaskCache(self.architecture, self.row_by_row, cast)
        # XLA takes the forward and backward pass. It does not work around a distributed update.
        self._trace = partial(tf.function, autograph=False, jit_compile=runtime.compiled)
        self._infer = self._trace(self._logits, input_signature=[_BATCH])
        self._backward: dict[LossName, Callable[..., tuple[SupportsFloat, Tensors]]] = {}

    @_memory_errors()
    def infer(self, batch: PackedBatch) -> Floats:
        return np.asarray(self._infer(batch))

    @_memory_errors()
    def accumulate(
        self, batch: PackedBatch, targets: Targets, scale: float, seed: int
    ) -> SupportsFloat:
        buffers = self.mask_cache.buffers_for(batch) if self.mask_cache else []
        arrays = targets.values, targets.weights
        if targets.loss not in self._backward:
            self._backward[targets.loss] = self._trace(
                partial(self._loss_and_gradients, targets.loss),
                input_signature=[
                    _BATCH,
                    *map(_spec, arrays),
                    _FLOAT,
                    _SEED,
                    [*map(_spec, buffers)],
                ],
            )
        loss, gradients = self._backward[targets.loss](batch, *arrays, scale, seed, buffers)
        for name in self.variables:
            earlier, new = self.gradients.get(name), gradients.pop(name)
            self.gradients[name] = (
                new if earlier is None else tf.cast(earlier, tf.float32) + tf.cast(new, tf.float32)
            )
        return loss

    def zero_grad(self) -> None:
        self.gradients = {}

    @_memory_errors()
    def update(
        self, step: int, learning_rate: float, loss_scale: float = 1.0, skip: bool = False
    ) -> SupportsFloat:
        gradients, self.gradients = self.gradients, {}
        if skip and not self.all_reduce:
            return math.nan
        if self.all_reduce:
            local = [
                tf.cast(gradients.pop(name), tf.float32) if gradients else tf.zeros(value.shape)
                for name, value in self.variables.items()
            ]
            if skip:
                local[-1] *= math.nan
            gradients = dict(zip(self.variables, self.all_reduce(local), strict=True))
        scalars = (tf.constant(float(number)) for number in (step, learning_rate, loss_scale))
        norm: SupportsFloat = self.optimizer.apply(gradients, *scalars)
        return norm

    def get_state(self, name: StateName, only: Sequence[str] = ()) -> Weights:
        state = self._state(name)
        # A view, where numpy() would make a copy.
        return {key: np.asarray(state[key].value()) for key in only or state}

    def set_state(self, name: StateName, values: Weights) -> None:
        for key, variable in self._state(name).items():
            variable.assign(values[key])

    def _state(self, name: StateName) -> dict[str, tf.Variable]:
        if name == "weights":
            return self.variables
        return self.optimizer.moment1 if name == "first_moments" else self.optimizer.moment2

    def _cast_weights(self) -> Tensors:
        """Dense matrices in the compute precision. All else, the head too, stays in float32."""
        return {
            name: tf.cast(variable.value(), self.dtype)
            if is_matrix(name) and name != "head.weight"
            else variable.value()
            for name, variable in self.variables.items()
        }

    def _logits(self, batch: PackedBatch) -> tf.Tensor:
        encoder = Encoder(self.architecture, self._cast_weights(), self.dtype)
        return encoder.logits(batch, self.head, self.row_by_row)

    def _loss_and_gradients(
        self,
        loss_name: LossName,
        batch: PackedBatch,
        targets: tf.Tensor,
        loss_weights: tf.Tensor,
        scale: tf.Tensor,
        seed: tf.Tensor,
        buffers: list[tf.Tensor],
    ) -> tuple[tf.Tensor, Tensors]:
        weights, rates = self._cast_weights(), self.mask_cache.rates if self.mask_cache else []
        dropout = Dropout(seed, dict(zip(rates, buffers, strict=True)))
        encoder = Encoder(self.architecture, weights, self.dtype, dropout)
        logits = encoder.logits(batch, self.head, self.row_by_row)
        losses = unreduced_loss(loss_name, logits, targets, batch)
        loss = scale * tf.reduce_sum(tf.where(loss_weights > 0, losses * loss_weights, 0.0))
        gradients = tf.gradients(loss, list(weights.values()), unconnected_gradients="zero")
        return loss, dict(zip(weights, gradients, strict=True))
