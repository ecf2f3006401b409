"""Forward, backward and update in TensorFlow. Each is traced once, for batches of any shape."""

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from bertsmith.checkpoint.architecture import Architecture
from bertsmith.checkpoint.families import Head
from bertsmith.checkpoint.weights import Weights, is_matrix
from bertsmith.engines.interface import Optimizer, Precision
from bertsmith.engines.layout import Batch, Ints
from bertsmith.engines.tensorflow.encoder import Encoder
from bertsmith.errors import InputError

Tensors = dict[str, tf.Tensor]

_VECTOR, _MATRIX = tf.TensorSpec([None], tf.int32), tf.TensorSpec([None, None], tf.int32)
_BATCH = Batch(*(_MATRIX if name.startswith("slot_") else _VECTOR for name in Batch._fields))
_FLOAT, _SEED = tf.TensorSpec([], tf.float32), tf.TensorSpec([], tf.int64)


def prepare(device: str) -> None:
    """Set the process up, before its first operation."""
    if device == "cpu":
        tf.config.set_visible_devices([], "GPU")
        # Each kernel already uses every core; two at once only evict each other's caches.
        tf.config.threading.set_inter_op_parallelism_threads(1)
        return
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        raise InputError(
            "TensorFlow cannot use this machine's GPU. Install bertsmith's `cuda` extra, "
            "or set compute.devices to 0 to use the processor."
        )
    for gpu in gpus:
        tf.config.experimental.set_memory_growth(gpu, True)
    tf.config.experimental.enable_tensor_float_32_execution(False)


class TensorFlowEngine:
    def __init__(
        self,
        architecture: Architecture,
        head: Head,
        weights: Weights,
        precision: Precision,
        optimizer: Optimizer | None = None,
    ) -> None:
        self.architecture = architecture
        self.head = head
        self.dtype = tf.as_dtype(precision)
        self.variables = {name: tf.Variable(value) for name, value in weights.items()}
        self.gradients: Tensors = {}
        self._infer = tf.function(self._logits, input_signature=[_BATCH], autograph=False)
        self._backward = tf.function(
            self._loss_and_gradients,
            input_signature=[_BATCH, _MATRIX, _FLOAT, _SEED],
            autograph=False,
        )
        if optimizer:
            self.optimizer = optimizer
            self.moments = {
                name: (tf.Variable(tf.zeros(value.shape)), tf.Variable(tf.zeros(value.shape)))
                for name, value in weights.items()
            }
            self._update = tf.function(self._apply, autograph=False)

    def infer(self, batch: Batch) -> NDArray[np.float32]:
        return np.asarray(self._infer(batch))

    def accumulate(self, batch: Batch, targets: Ints, weight: float, seed: int) -> float:
        loss, gradients = self._backward(batch, targets, weight, seed)
        for name, gradient in gradients.items():
            earlier = self.gradients.get(name)
            self.gradients[name] = (
                gradient
                if earlier is None
                else tf.cast(earlier, tf.float32) + tf.cast(gradient, tf.float32)
            )
        return float(loss)

    def update(self, step: int, learning_rate: float) -> float:
        gradients, self.gradients = self.gradients, {}
        return float(self._update(gradients, tf.constant(float(step)), tf.constant(learning_rate)))

    def weights(self) -> Weights:
        return {name: variable.numpy() for name, variable in self.variables.items()}

    def _working_weights(self) -> Tensors:
        """Dense matrices in the working precision. All else, the head too, stays in float32."""
        return {
            name: tf.cast(variable.value(), self.dtype)
            if is_matrix(name) and name != "head.weight"
            else variable.value()
            for name, variable in self.variables.items()
        }

    def _logits(self, batch: Batch) -> tf.Tensor:
        encoder = Encoder(self.architecture, self._working_weights(), self.dtype, seed=None)
        return encoder.logits(batch, self.head)

    def _loss_and_gradients(
        self, batch: Batch, targets: tf.Tensor, weight: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, Tensors]:
        weights = self._working_weights()
        logits = Encoder(self.architecture, weights, self.dtype, seed).logits(batch, self.head)
        loss = weight * tf.reduce_sum(_row_losses(logits, targets, batch, self.head))
        gradients = tf.gradients(loss, list(weights.values()))
        return loss, dict(zip(weights, gradients, strict=True))

    def _apply(self, gradients: Tensors, step: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
        optimizer = self.optimizer
        gradients = {name: tf.cast(value, tf.float32) for name, value in gradients.items()}
        norm = tf.linalg.global_norm(list(gradients.values()))
        clip = tf.minimum(1.0, optimizer.max_gradient_norm / (norm + 1e-6))
        beta1_power, beta2_power = optimizer.beta1**step, optimizer.beta2**step
        # This kernel adds epsilon before the bias correction; AdamW adds it after.
        epsilon = optimizer.epsilon * tf.sqrt(1 - beta2_power)
        for name, variable in self.variables.items():
            if decay := optimizer.decay_of(name):
                variable.assign(variable * (1 - rate * decay))
            first, second = self.moments[name]
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=first.handle,
                v=second.handle,
                beta1_power=beta1_power,
                beta2_power=beta2_power,
                lr=rate,
                beta1=optimizer.beta1,
                beta2=optimizer.beta2,
                epsilon=epsilon,
                grad=gradients[name] * clip,
            )
        return norm


def _row_losses(logits: tf.Tensor, targets: tf.Tensor, batch: Batch, head: Head) -> tf.Tensor:
    cross_entropy = tf.nn.sparse_softmax_cross_entropy_with_logits
    if head == "sequence":
        return cross_entropy(targets[:, 0], logits)
    places = tf.range(tf.shape(batch.slot_row)[1])[None, :]
    real = places < batch.lengths[:, None]
    by_row = tf.gather(logits, tf.where(real, batch.starts[:, None] + places, 0))
    by_row = tf.where(real[:, :, None], by_row, -1e9)
    return tf.reduce_mean(cross_entropy(targets, tf.transpose(by_row, [0, 2, 1])), axis=1)
