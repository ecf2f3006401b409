"""One pass's dropout masks. The same seed gives the same masks."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from typing import Any

import tensorflow as tf

from bertsmith.engines.dropout_masks import STARTS, STRIDE


class Masks:
    """`seed` is None outside training. A rate that has no tape gets fresh draws."""

    def __init__(
        self, seed: tf.Tensor | None = None, tapes: Mapping[float, tf.Tensor] | None = None
    ) -> None:
        self.seed, self.tapes = seed, tapes or {}
        self._sites = count()

    def drop(self, states: tf.Tensor, rate: float) -> tf.Tensor:
        keep = self.site(rate, states.dtype)(tf.shape(states), 0)
        return states if keep is None else states * keep

    def site(self, rate: float, dtype: tf.DType) -> Callable[[tf.Tensor, Any], tf.Tensor | None]:
        """One place in the model: from a shape and the turn of a loop to what to multiply by."""
        return partial(self._mask, next(self._sites), rate, dtype)

    def _mask(
        self, site: int, rate: float, dtype: tf.DType, shape: tf.Tensor, turn: Any
    ) -> tf.Tensor | None:
        if self.seed is None or rate == 0:
            return None
        seed = tf.stack([self.seed, tf.cast(turn, tf.int64) * 2**16 + site])
        size = tf.reduce_prod(shape)
        if rate in self.tapes:
            start = STRIDE * tf.random.stateless_uniform(
                [], seed, 0, STARTS, tf.int32, alg="philox"
            )
            return tf.cast(tf.reshape(tf.slice(self.tapes[rate], [start], [size]), shape), dtype)
        # One 32-bit draw serves two values, which halves the cost.
        draws = tf.random.stateless_uniform(
            [(size + 1) // 2], seed, None, None, tf.int32, alg="philox"
        )
        halves = tf.reshape(tf.reshape(tf.bitcast(draws, tf.int16), [-1])[:size], shape)
        return tf.cast(halves >= round(rate * 2**16) - 2**15, dtype) * (1 / (1 - rate))
