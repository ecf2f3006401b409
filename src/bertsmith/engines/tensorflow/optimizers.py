"""AdamW and LAMB in TensorFlow."""

from typing import Any

import tensorflow as tf

from bertsmith.engines.base import OptimizerConfig
from bertsmith.models.weights import is_matrix

Tensors = dict[str, tf.Tensor]

# With fewer parameters, a short run never wins back the second that compiling takes.
_MIN_PARAMETERS_TO_COMPILE = 1_500_000


class Optimizer:
    def __init__(self, variables: dict[str, tf.Variable], config: OptimizerConfig) -> None:
        self.config, self.state = config, {"weights": variables}
        for moment in ("first_moments", "second_moments"):
            self.state[moment] = {k: tf.Variable(tf.zeros(v.shape)) for k, v in variables.items()}
        # XLA fuses the cast, the clipping and the decay into Adam's own pass over memory: a quarter
        # less time than TensorFlow's Adam kernel with those beside it. Each shape compiles once.
        parameters = sum(value.shape.num_elements() for value in variables.values())
        jit = parameters > _MIN_PARAMETERS_TO_COMPILE
        self._update = tf.function(self._update_weight, autograph=False, jit_compile=jit)
        self.apply = tf.function(self._clip_and_apply, autograph=False)

    def _clip_and_apply(
        self, gradients: Tensors, step: tf.Tensor, rate: tf.Tensor, loss_scale: tf.Tensor
    ) -> tf.Tensor:
        # After the all-reduce: clipping on each worker, as Keras does, would multiply the limit.
        squares = [tf.nn.l2_loss(tf.cast(value, tf.float32)) for value in gradients.values()]
        # Not add_n, whose order of summation differs from one process to the next.
        norm = tf.sqrt(2 * tf.reduce_sum(tf.stack(squares))) / loss_scale
        factor = tf.minimum(1.0, self.config.max_gradient_norm / (norm + 1e-6)) / loss_scale
        corrections = [1 / (1 - beta**step) for beta in (self.config.beta1, self.config.beta2)]
        finite = tf.math.is_finite(norm)
        for name, gradient in gradients.items():
            state = tuple(variables[name] for variables in self.state.values())
            decay = tf.constant(self.config.weight_decay * is_matrix(name), tf.float32)
            self._update(state, gradient, (finite, factor, rate, decay, *corrections))
        return norm

    def _update_weight(self, state: Any, gradient: tf.Tensor, scalars: Any) -> None:
        weight, moment1, moment2 = state
        finite, factor, rate, decay, correction1, correction2 = scalars

        def assign_if_finite(variable: tf.Variable, new: tf.Tensor) -> tf.Tensor:
            # A branch would make the host wait for the device.
            return variable.assign(tf.where(finite, new, variable))

        config, gradient = self.config, tf.cast(gradient, tf.float32) * factor
        beta1, beta2 = config.beta1, config.beta2
        mean = assign_if_finite(moment1, beta1 * moment1 + (1 - beta1) * gradient)
        square = assign_if_finite(moment2, beta2 * moment2 + (1 - beta2) * tf.square(gradient))
        update = mean * correction1 / (tf.sqrt(square * correction2) + config.epsilon)
        update += decay * weight
        if config.algorithm == "lamb" and weight.shape.rank > 1:
            weight_norm, update_norm = tf.norm(weight), tf.norm(update)
            rate *= tf.where((weight_norm > 0) & (update_norm > 0), weight_norm / update_norm, 1.0)
        assign_if_finite(weight, weight - rate * update)
