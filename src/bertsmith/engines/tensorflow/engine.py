"""Forward, backward and update in TensorFlow. A trace serves batches of any shape."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import numpy as np
import tensorflow as tf

from bertsmith.engines.base import ModelSpec, OptimizerConfig, OutOfMemoryError, Scalar, StateName
from bertsmith.engines.config import Runtime
from bertsmith.engines.dropout_masks import DropoutMaskCache
from bertsmith.engines.packing import PackedBatch
from bertsmith.engines.tensorflow.encoder import Encoder
from bertsmith.engines.tensorflow.losses import unreduced_loss
from bertsmith.engines.tensorflow.operations import Dropout
from bertsmith.engines.tensorflow.optimizers import Optimizer, Tensors
from bertsmith.models.heads import Weights
from bertsmith.models.losses import Floats, LossName, Targets
from bertsmith.models.weights import is_matrix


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
            self._state = {"weights": self.variables}
            if optimizer:
                self.optimizer = Optimizer(self.variables, optimizer)
                self._state = self.optimizer.state
        self.mask_cache = None
        if runtime.caches_dropout_masks:
            convert = partial(tf.cast, dtype=self.dtype)
            self.mask_cache = DropoutMaskCache(self.architecture, self.row_by_row, convert)
        # XLA takes the forward and backward pass. It does not work around a distributed update.
        self._trace = partial(tf.function, autograph=False, jit_compile=runtime.compiled)
        self._traced: dict[str, Callable[..., Any]] = {}

    @_memory_errors()
    def infer(self, batch: PackedBatch) -> Floats:
        return np.asarray(self._call("infer", self._logits, batch))

    @_memory_errors()
    def accumulate(self, batch: PackedBatch, targets: Targets, scale: float, seed: int) -> Scalar:
        buffers = self.mask_cache.buffers_for(batch) if self.mask_cache else {}
        inputs = batch, targets[1:], np.float32(scale), np.int64(seed), buffers
        loss, gradients = self._call(targets.loss, partial(self._backward, targets.loss), *inputs)
        for name in self.variables:
            earlier, new = self.gradients.get(name), gradients.pop(name)
            if earlier is not None:
                new = tf.cast(earlier, tf.float32) + tf.cast(new, tf.float32)
            self.gradients[name] = new
        return cast(Scalar, loss)

    def zero_grad(self) -> None:
        self.gradients = {}

    @_memory_errors()
    def update(self, step: int, lr: float, loss_scale: float = 1.0, skip: bool = False) -> Scalar:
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
        scalars = (tf.constant(float(number)) for number in (step, lr, loss_scale))
        return cast(Scalar, self.optimizer.apply(gradients, *scalars))

    def get_state(self, name: StateName, only: Sequence[str] = ()) -> Weights:
        state = self._state[name]  # asarray gives a view, where numpy() would make a copy
        return {key: np.asarray(state[key].value()) for key in only or state}

    def set_state(self, name: StateName, values: Weights) -> None:
        for key, variable in self._state[name].items():
            variable.assign(values[key])

    def _call(self, key: str, function: Callable[..., Any], *inputs: Any) -> Any:
        """Traced on first use, for inputs of these types and ranks but of any size."""
        if key not in self._traced:
            specs = tf.nest.map_structure(lambda x: tf.TensorSpec([None] * x.ndim, x.dtype), inputs)
            self._traced[key] = self._trace(function, input_signature=specs)
        return self._traced[key](*inputs)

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

    def _backward(self, loss_name: LossName, *inputs: Any) -> tuple[tf.Tensor, Tensors]:
        batch, (targets, loss_weights), scale, seed, buffers = inputs
        weights = self._cast_weights()
        encoder = Encoder(self.architecture, weights, self.dtype, Dropout(seed, buffers))
        logits = encoder.logits(batch, self.head, self.row_by_row)
        losses = unreduced_loss(loss_name, logits, targets, batch)
        loss = scale * tf.reduce_sum(tf.where(loss_weights > 0, losses * loss_weights, 0.0))
        gradients = tf.gradients(loss, list(weights.values()), unconnected_gradients="zero")
        return loss, dict(zip(weights, gradients, strict=True))
