"""The encoder's operations, with gradients written out where TensorFlow's own are slow or coarse.

TensorFlow sums bfloat16 in bfloat16 on a CPU, which loses the small terms, so every sum here is
taken in float32.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, TypeAlias

import tensorflow as tf

from bertsmith.engines.dropout_masks import OFFSETS, STRIDE

Tensor: TypeAlias = tf.Tensor
WithGradient = tuple[Tensor, Callable[[Tensor], Tensor | tuple[Tensor, ...]]]
custom_gradient: Callable[[Callable[..., WithGradient]], Callable[..., Tensor]] = tf.custom_gradient


def _float32(values: Tensor) -> Tensor:
    return tf.cast(values, tf.float32)


def int64(indices: Tensor) -> Tensor:
    """Beside a GPU, TensorFlow does int32 arithmetic on the host, and then copies the result."""
    return tf.cast(indices, tf.int64)


@custom_gradient
def dense(states: Tensor, kernel: Tensor, bias: Tensor) -> WithGradient:
    """`kernel` is [outputs, inputs] in the states' type; `bias` is float32."""

    def gradient(upstream: Tensor) -> tuple[Tensor, ...]:
        ones = tf.ones([1, tf.shape(upstream)[0]], upstream.dtype)
        grad_states = tf.matmul(upstream, kernel)
        grad_kernel = tf.matmul(upstream, states, transpose_a=True)
        return grad_states, grad_kernel, _float32(tf.matmul(ones, upstream)[0])

    product = tf.matmul(states, kernel, transpose_b=True)
    return tf.nn.bias_add(product, tf.cast(bias, states.dtype)), gradient


def gather(table: Tensor, indices: Tensor) -> Tensor:
    """A gather whose gradient is dense."""

    def run(table: Tensor) -> WithGradient:
        def gradient(upstream: Tensor) -> Tensor:
            return tf.math.unsorted_segment_sum(upstream, indices, tf.shape(table)[0])

        return tf.gather(table, indices), gradient

    return tf.custom_gradient(run)(table)


def permute(values: Tensor, order: Tensor, inverse: Tensor, size: int) -> Tensor:
    """Reorder vectors of `size`. The gradient is the inverse gather rather than a scatter."""

    def run(values: Tensor) -> WithGradient:
        def gradient(upstream: Tensor) -> Tensor:
            vectors = tf.gather(tf.reshape(upstream, [-1, size]), inverse)
            return tf.reshape(vectors, tf.shape(values))

        return tf.gather(tf.reshape(values, [-1, size]), order), gradient

    return tf.custom_gradient(run)(values)


def layer_norm(
    states: Tensor, scale: Tensor, shift: Tensor, epsilon: float, dtype: tf.DType
) -> Tensor:
    def mean(values: Tensor) -> Tensor:
        return tf.reduce_mean(values, axis=-1, keepdims=True)

    def run(states: Tensor, scale: Tensor, shift: Tensor) -> WithGradient:
        centred = _float32(states)
        centred -= mean(centred)
        inverse_std = tf.math.rsqrt(mean(tf.square(centred)) + epsilon)
        normalized = centred * inverse_std

        def gradient(upstream: Tensor) -> tuple[Tensor, ...]:
            upstream = _float32(upstream)
            scaled = upstream * scale
            projected = scaled - mean(scaled) - normalized * mean(scaled * normalized)
            grad_states = tf.cast(projected * inverse_std, states.dtype)
            grad_scale = tf.reduce_sum(upstream * normalized, axis=0)
            return grad_states, grad_scale, tf.reduce_sum(upstream, axis=0)

        return tf.cast(tf.nn.bias_add(normalized * scale, shift), dtype), gradient

    return tf.custom_gradient(run)(states, scale, shift)


@custom_gradient
def gelu(states: Tensor) -> WithGradient:
    cdf = 0.5 * tf.math.erf(states * math.sqrt(0.5)) + 0.5

    def gradient(upstream: Tensor) -> Tensor:
        density = tf.exp(-0.5 * tf.square(states)) * (1 / math.sqrt(2 * math.pi))
        return upstream * (cdf + states * density)

    return states * cdf, gradient


def attend(qkv: Sequence[Tensor], keep: Tensor | None, mask: Tensor | None = None) -> list[Tensor]:
    """The context, and the probs before dropout by `keep`. `mask` is added to the scores."""
    query, key, value = qkv
    scores = tf.matmul(query, key, transpose_b=True)
    probs = tf.nn.softmax(scores if mask is None else scores + mask)
    return [tf.matmul(probs if keep is None else probs * keep, value), probs]


def attend_gradients(
    qkv: Sequence[Tensor], keep: Tensor | None, context: Tensor, probs: Tensor, upstream: Tensor
) -> tuple[Tensor, ...]:
    query, key, value = qkv
    # Softmax's gradient needs this sum, which is far cheaper here than over the scores.
    total = tf.reduce_sum(_float32(upstream) * _float32(context), axis=-1, keepdims=True)
    grad_probs = tf.matmul(upstream, value, transpose_b=True)
    grad_probs = grad_probs if keep is None else grad_probs * keep
    grad_scores = (grad_probs - tf.cast(total, grad_probs.dtype)) * probs
    return (
        tf.matmul(grad_scores, key),
        tf.matmul(grad_scores, query, transpose_a=True),
        tf.matmul(probs if keep is None else probs * keep, upstream, transpose_a=True),
    )


class Dropout:
    """For one forward pass, with no `seed` outside training. An uncached rate draws afresh."""

    def __init__(
        self, seed: Tensor | None = None, buffers: Mapping[float, Tensor] | None = None
    ) -> None:
        self.seed, self.buffers = seed, buffers or {}
        self._layers = count()

    def apply(self, states: Tensor, rate: float) -> Tensor:
        keep = self.layer(rate, states.dtype)(tf.shape(states), 0)
        return states if keep is None else states * keep

    def layer(self, rate: float, dtype: tf.DType) -> Callable[[Tensor, Any], Tensor | None]:
        """One dropout layer: from a shape and a loop's iteration to the mask to multiply by."""
        return partial(self._mask, next(self._layers), rate, dtype)

    def _mask(
        self, layer: int, rate: float, dtype: tf.DType, shape: Tensor, iteration: Any
    ) -> Tensor | None:
        if self.seed is None or rate == 0:
            return None
        seed = tf.stack([self.seed, tf.cast(iteration, tf.int64) * 2**16 + layer])
        size = tf.reduce_prod(shape)
        if rate in self.buffers:
            offset = tf.random.stateless_uniform([], seed, 0, OFFSETS, tf.int32, alg="philox")
            mask = tf.slice(self.buffers[rate], [STRIDE * offset], [size])
            return tf.cast(tf.reshape(mask, shape), dtype)
        # One 32-bit draw serves two values, which halves the cost.
        pairs = (size + 1) // 2
        draws = tf.random.stateless_uniform([pairs], seed, None, None, tf.int32, alg="philox")
        halves = tf.reshape(tf.reshape(tf.bitcast(draws, tf.int16), [-1])[:size], shape)
        return tf.cast(halves >= round(rate * 2**16) - 2**15, dtype) * (1 / (1 - rate))
