"""AdamW and LAMB in TensorFlow."""

import tensorflow as tf

from bertsmith.checkpoint.weights import is_matrix
from bertsmith.engines.interface import Optimizer

Tensors = dict[str, tf.Tensor]


class Updater:
    def __init__(self, variables: dict[str, tf.Variable], optimizer: Optimizer) -> None:
        self.variables, self.optimizer = variables, optimizer
        self.first, self.second = (
            {name: tf.Variable(tf.zeros(value.shape)) for name, value in variables.items()}
            for _ in range(2)
        )
        self.apply = tf.function(self._clip_and_apply, autograph=False)

    def _clip_and_apply(
        self, gradients: Tensors, step: tf.Tensor, rate: tf.Tensor, loss_scale: tf.Tensor
    ) -> tf.Tensor:
        gradients = {name: tf.cast(value, tf.float32) for name, value in gradients.items()}
        # After the workers' sum: clipping each share, as Keras does, would multiply the limit.
        norm = tf.linalg.global_norm(list(gradients.values())) / loss_scale
        factor = tf.minimum(1.0, self.optimizer.max_gradient_norm / (norm + 1e-6)) / loss_scale
        rule = self._lamb if self.optimizer.rule == "lamb" else self._adamw

        def apply() -> None:
            for name, gradient in gradients.items():
                rule(name, gradient * factor, step, rate)

        tf.cond(tf.math.is_finite(norm), apply, lambda: None)
        return norm

    def _adamw(self, name: str, gradient: tf.Tensor, step: tf.Tensor, rate: tf.Tensor) -> None:
        optimizer, variable = self.optimizer, self.variables[name]
        if optimizer.weight_decay and is_matrix(name):
            variable.assign(variable * (1 - rate * optimizer.weight_decay))
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self.first[name].handle,
            v=self.second[name].handle,
            beta1_power=optimizer.beta1**step,
            beta2_power=optimizer.beta2**step,
            lr=rate,
            beta1=optimizer.beta1,
            beta2=optimizer.beta2,
            # This kernel adds epsilon before the bias correction; AdamW adds it after.
            epsilon=optimizer.epsilon * tf.sqrt(1 - optimizer.beta2**step),
            grad=gradient,
        )

    def _lamb(self, name: str, gradient: tf.Tensor, step: tf.Tensor, rate: tf.Tensor) -> None:
        optimizer, variable = self.optimizer, self.variables[name]
        beta1, beta2 = optimizer.beta1, optimizer.beta2
        first = self.first[name].assign(beta1 * self.first[name] + (1 - beta1) * gradient)
        second = self.second[name].assign(beta2 * self.second[name] + (1 - beta2) * gradient**2)
        change = (
            first / (1 - beta1**step) / (tf.sqrt(second / (1 - beta2**step)) + optimizer.epsilon)
        )
        if is_matrix(name):
            change += optimizer.weight_decay * variable
        if variable.shape.rank > 1:
            size, length = tf.norm(variable), tf.norm(change)
            rate *= tf.where((size > 0) & (length > 0), size / length, 1.0)
        variable.assign_sub(rate * change)
