"""One forward pass's dropout masks. The same seed gives the same masks."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from typing import Any

import tensorflow as tf

from bertsmith.engines.dropout_masks import OFFSETS, STRIDE

Buffers = Mapping[float, tf.Tensor]


class Dropout:
    """`seed` is None outside training. A rate without a cached buffer gets fresh draws."""

    def __init__(self, seed: tf.Tensor | None = None, buffers: Buffers | None = None) -> None:
        self.seed, self.buffers = seed, buffers or {}
        self._layers = count()

    def apply(self, states: tf.Tensor, rate: float) -> tf.Tensor:
        keep = self.layer(rate, states.dtype)(tf.shape(states), 0)
        return states if keep is None else states * keep

    def layer(self, rate: float, dtype: tf.DType) -> Callable[[tf.Tensor, Any], tf.Tensor | None]:
        """One dropout layer: from a shape and a loop's iteration to the mask to multiply by."""
        return partial(self._mask, next(self._layers), rate, dtype)

    def _mask(
        self, layer: int, rate: float, dtype: tf.DType, shape: tf.Tensor, iteration: Any
    ) -> tf.Tensor | None:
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
