"""Forward, backward and update in TensorFlow. A trace serves batches of any shape."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import SupportsFloat

import numpy as np
import tensorflow as tf

from bertsmith.engines.base import Floats, Optimizer, OutOfMemoryError, Part
from bertsmith.engines.dropout_masks import Tapes
from bertsmith.engines.packing import Batch
from bertsmith.engines.tensorflow.dropout import Masks
from bertsmith.engines.tensorflow.encoder import Encoder
from bertsmith.engines.tensorflow.operations import wide
from bertsmith.engines.tensorflow.optimizers import Tensors, Updater
from bertsmith.models.config import Architecture
from bertsmith.models.families import Head
from bertsmith.models.weights import Weights, is_matrix
from bertsmith.objectives.base import Loss
from bertsmith.training.jobs import Runtime
from bertsmith.training.targets import Targets

_VECTOR, _MATRIX = tf.TensorSpec([None], tf.int32), tf.TensorSpec([None, None], tf.int32)
_BATCH = Batch(*(_MATRIX if name.startswith("slot_") else _VECTOR for name in Batch._fields))
_FLOAT, _SEED = tf.TensorSpec([], tf.float32), tf.TensorSpec([], tf.int64)
_FLOATS, _TABLE = tf.TensorSpec([None], tf.float32), tf.TensorSpec([None, None], tf.float32)
# Each loss's values and weights.
_TARGETS: dict[Loss, tuple[tf.TensorSpec, tf.TensorSpec]] = {
    "class": (_VECTOR, _FLOATS),
    "span": (_MATRIX, _FLOATS),
    "binary": (_TABLE, _TABLE),
    "squared": (_TABLE, _TABLE),
}


@contextmanager
def _memory_errors() -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise OutOfMemoryError from error


class TensorFlowEngine:
    """`summed` adds tensors up over the workers. The variables themselves are each worker's own."""

    def __init__(
        self,
        architecture: Architecture,
        head: Head,
        weights: Weights,
        runtime: Runtime,
        optimizer: Optimizer | None = None,
        summed: Callable[[list[tf.Tensor]], list[tf.Tensor]] | None = None,
        long_rows: bool = False,
    ) -> None:
        self.architecture = architecture
        self.head = head
        self.row_by_row = long_rows and runtime.plain_processor
        self.dtype = tf.as_dtype(runtime.precision)
        self.summed = summed
        self.gradients: Tensors = {}
        with _memory_errors():
            self.variables = {name: tf.Variable(value) for name, value in weights.items()}
            if optimizer:
                self.updater = Updater(self.variables, optimizer)
        self.tapes = None
        if runtime.taped_dropout:
            self.tapes = Tapes(architecture, self.row_by_row, partial(tf.cast, dtype=self.dtype))
        tapes = [tf.TensorSpec([None], self.dtype) for _ in self.tapes.rates] if self.tapes else []
        # XLA takes the forward and backward pass. It does not work around a distributed update.
        options = {"autograph": False, "jit_compile": runtime.compiled}
        self._infer = tf.function(self._logits, input_signature=[_BATCH], **options)
        self._backward = {
            loss: tf.function(
                partial(self._loss_and_gradients, loss),
                input_signature=[_BATCH, *specs, _FLOAT, _SEED, tapes],
                **options,
            )
            for loss, specs in _TARGETS.items()
        }

    @_memory_errors()
    def infer(self, batch: Batch) -> Floats:
        return np.asarray(self._infer(batch))

    @_memory_errors()
    def accumulate(self, batch: Batch, targets: Targets, weight: float, seed: int) -> SupportsFloat:
        tapes = self.tapes.long_enough_for(batch) if self.tapes else []
        loss: SupportsFloat
        loss, gradients = self._backward[targets.loss](batch, *targets[1:], weight, seed, tapes)
        for name in self.variables:
            earlier, new = self.gradients.get(name), gradients.pop(name)
            self.gradients[name] = (
                new if earlier is None else tf.cast(earlier, tf.float32) + tf.cast(new, tf.float32)
            )
        return loss

    def discard(self) -> None:
        self.gradients = {}

    @_memory_errors()
    def update(
        self, step: int, learning_rate: float, loss_scale: float = 1.0, veto: bool = False
    ) -> SupportsFloat:
        gradients, self.gradients = self.gradients, {}
        if veto and not self.summed:
            return math.nan
        if self.summed:
            own = [
                tf.cast(gradients.pop(name), tf.float32) if gradients else tf.zeros(value.shape)
                for name, value in self.variables.items()
            ]
            if veto:
                own[-1] *= math.nan
            gradients = dict(zip(self.variables, self.summed(own), strict=True))
        numbers = (tf.constant(float(number)) for number in (step, learning_rate, loss_scale))
        norm: SupportsFloat = self.updater.apply(gradients, *numbers)
        return norm

    def read(self, part: Part) -> Weights:
        # A view, where numpy() would make a copy.
        return {name: np.asarray(variable.value()) for name, variable in self._part(part).items()}

    def write(self, part: Part, values: Weights) -> None:
        for name, variable in self._part(part).items():
            variable.assign(values[name])

    def _part(self, part: Part) -> dict[str, tf.Variable]:
        if part == "weights":
            return self.variables
        return self.updater.first if part == "first_moments" else self.updater.second

    def _working_weights(self) -> Tensors:
        """Dense matrices in the working precision. All else, the head too, stays in float32."""
        return {
            name: tf.cast(variable.value(), self.dtype)
            if is_matrix(name) and name != "head.weight"
            else variable.value()
            for name, variable in self.variables.items()
        }

    def _logits(self, batch: Batch) -> tf.Tensor:
        encoder = Encoder(self.architecture, self._working_weights(), self.dtype)
        return encoder.logits(batch, self.head, self.row_by_row)

    def _loss_and_gradients(
        self,
        kind: Loss,
        batch: Batch,
        targets: tf.Tensor,
        shares: tf.Tensor,
        weight: tf.Tensor,
        seed: tf.Tensor,
        tapes: list[tf.Tensor],
    ) -> tuple[tf.Tensor, Tensors]:
        weights = self._working_weights()
        masks = Masks(seed, dict(zip(self.tapes.rates, tapes, strict=True)) if self.tapes else {})
        encoder = Encoder(self.architecture, weights, self.dtype, masks)
        logits = encoder.logits(batch, self.head, self.row_by_row)
        losses = _losses(kind, logits, targets, batch)
        loss = weight * tf.reduce_sum(tf.where(shares > 0, losses * shares, 0.0))
        gradients = tf.gradients(loss, list(weights.values()), unconnected_gradients="zero")
        return loss, dict(zip(weights, gradients, strict=True))


def _losses(kind: Loss, logits: tf.Tensor, targets: tf.Tensor, batch: Batch) -> tf.Tensor:
    cross_entropy = tf.nn.sparse_softmax_cross_entropy_with_logits
    if kind == "class":
        return cross_entropy(targets, logits)
    if kind == "binary":
        return tf.nn.sigmoid_cross_entropy_with_logits(targets, logits)
    if kind == "squared":
        return tf.square(logits - targets)
    places = wide(tf.range(tf.shape(batch.slot_row)[1]))[None, :]
    real = places < wide(batch.lengths)[:, None]
    by_row = tf.gather(logits, tf.where(real, wide(batch.starts)[:, None] + places, 0))
    by_row = tf.where(real[:, :, None], by_row, -1e9)
    return tf.reduce_mean(cross_entropy(targets, tf.transpose(by_row, [0, 2, 1])), axis=1)
