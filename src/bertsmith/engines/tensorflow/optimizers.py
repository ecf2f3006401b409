"""AdamW and LAMB in TensorFlow."""

import tensorflow as tf

from bertsmith.engines.base import Optimizer
from bertsmith.models.weights import is_matrix

Tensors = dict[str, tf.Tensor]

# Weights. With fewer, a short run never wins back the second that compiling takes.
_WORTH_COMPILING = 1_500_000


class Updater:
    def __init__(self, variables: dict[str, tf.Variable], optimizer: Optimizer) -> None:
        self.variables, self.optimizer = variables, optimizer
        self.first, self.second = (
            {name: tf.Variable(tf.zeros(value.shape)) for name, value in variables.items()}
            for _ in range(2)
        )
        # XLA fuses the cast, the clipping and the decay into Adam's own pass over memory: a quarter
        # less time than TensorFlow's Adam kernel with those beside it. Each shape compiles once.
        pays = sum(value.shape.num_elements() for value in variables.values()) > _WORTH_COMPILING
        self._move = tf.function(self._move_one, autograph=False, jit_compile=pays)
        self.apply = tf.function(self._clip_and_apply, autograph=False)

    def _clip_and_apply(
        self, gradients: Tensors, step: tf.Tensor, rate: tf.Tensor, loss_scale: tf.Tensor
    ) -> tf.Tensor:
        # After the workers' sum: clipping each share, as Keras does, would multiply the limit.
        squares = [tf.nn.l2_loss(tf.cast(value, tf.float32)) for value in gradients.values()]
        norm = tf.sqrt(2 * tf.add_n(squares)) / loss_scale
        factor = tf.minimum(1.0, self.optimizer.max_gradient_norm / (norm + 1e-6)) / loss_scale
        unbias = [1 / (1 - beta**step) for beta in (self.optimizer.beta1, self.optimizer.beta2)]
        for name, gradient in gradients.items():
            state = self.variables[name], self.first[name], self.second[name]
            decay = tf.constant(self.optimizer.weight_decay * is_matrix(name), tf.float32)
            self._move(*state, gradient, tf.math.is_finite(norm), factor, rate, decay, *unbias)
        return norm

    def _move_one(
        self,
        weight: tf.Variable,
        first: tf.Variable,
        second: tf.Variable,
        gradient: tf.Tensor,
        sound: tf.Tensor,
        factor: tf.Tensor,
        rate: tf.Tensor,
        decay: tf.Tensor,
        unbias_first: tf.Tensor,
        unbias_second: tf.Tensor,
    ) -> None:
        def keep_if_sound(variable: tf.Variable, new: tf.Tensor) -> tf.Tensor:
            # A branch would make the host wait for the device.
            return variable.assign(tf.where(sound, new, variable))

        rule, gradient = self.optimizer, tf.cast(gradient, tf.float32) * factor
        mean = keep_if_sound(first, rule.beta1 * first + (1 - rule.beta1) * gradient)
        square = keep_if_sound(second, rule.beta2 * second + (1 - rule.beta2) * tf.square(gradient))
        change = mean * unbias_first / (tf.sqrt(square * unbias_second) + rule.epsilon)
        change += decay * weight
        if rule.rule == "lamb" and weight.shape.rank > 1:
            size, length = tf.norm(weight), tf.norm(change)
            rate *= tf.where((size > 0) & (length > 0), size / length, 1.0)
        keep_if_sound(weight, weight - rate * change)
