"""Self-attention over a packed batch, in three ways that give the same result.

Queries come already scaled. Each way takes and gives one vector for each token.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import tensorflow as tf

from bertsmith.engines.packing import Batch
from bertsmith.engines.tensorflow import operations as ops
from bertsmith.engines.tensorflow.dropout import Masks
from bertsmith.models.config import Architecture

_FAR = -3e4  # in range for float16


class Attention:
    def __init__(
        self, architecture: Architecture, batch: Batch, dtype: tf.DType, masks: Masks
    ) -> None:
        self.batch, self.dtype, self.masks = batch, dtype, masks
        self.heads, self.hidden = architecture.heads, architecture.hidden
        self.size, self.rate = self.hidden // self.heads, architecture.dropout.attention
        self.width = width = tf.shape(batch.slot_row)[1]
        # These serve every layer. One gather both fills the lanes and moves the head axis forward.
        head, wide = tf.range(self.heads, dtype=tf.int64), ops.wide(width)
        token_slot, self.slot_row = ops.wide(batch.token_slot)[:, None], ops.wide(batch.slot_row)
        self.to_lanes = ops.wide(batch.slot_token)[:, None, :] * self.heads + head[None, :, None]
        lane, place = token_slot // wide, token_slot % wide
        self.to_tokens = (lane * self.heads + head[None, :]) * wide + place
        same_row = tf.equal(self.slot_row[:, None, :, None], self.slot_row[:, None, None, :])
        self.apart = tf.cast(tf.where(same_row, 0.0, _FAR), dtype)
        self.filled = tf.cast(self.slot_row[:, None, :, None] >= 0, dtype)

    def in_lanes(self, *parts: tf.Tensor) -> tf.Tensor:
        """All rows at once, kept apart by a block mask."""
        there, back = self.to_lanes, self.to_tokens
        query, key, value = (ops.move(part, there, back, self.size) for part in parts)
        shape = tf.stack([tf.shape(there)[0], self.heads, self.width, self.width])
        keep = self.masks.site(self.rate, self.dtype)(shape, 0)

        def run(*parts: tf.Tensor) -> ops.WithGradient:
            query, key, value = parts
            done = ops.attend(query, key, value, keep, self.apart)
            return done[0], partial(ops.attend_gradients, query, key, value, keep, *done)

        # `filled` stops the gradient that `move` hands to empty slots.
        context = tf.custom_gradient(run)(query, key, value) * self.filled
        return tf.reshape(ops.move(context, back, there, self.size), [-1, self.hidden])

    def row_by_row(self, *parts: tf.Tensor) -> tf.Tensor:
        """For long rows on a processor: no mask and no empty slot. A step takes 6% less time."""
        starts, lengths, heads = self.batch.starts, self.batch.lengths, self.heads
        mask_of = self.masks.site(self.rate, self.dtype)

        def own(row: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
            values = values[starts[row] * heads : (starts[row] + lengths[row]) * heads]
            return tf.reshape(values, [heads, -1, self.size])

        def keep(row: tf.Tensor) -> tf.Tensor | None:
            return mask_of(tf.stack([heads, lengths[row], lengths[row]]), row)

        def run(*parts: tf.Tensor) -> ops.WithGradient:
            def forward(row: tf.Tensor) -> Sequence[tf.Tensor]:
                query, key, value = (own(row, part) for part in parts)
                context, shares = ops.attend(query, key, value, keep(row))
                return tf.reshape(context, [-1, self.size]), shares

            def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
                def backward(row: tf.Tensor) -> Sequence[tf.Tensor]:
                    query, key, value, mine, given = (
                        own(row, x) for x in (*parts, context, upstream)
                    )
                    found = ops.attend_gradients(
                        query, key, value, keep(row), mine, shares.read(row), given
                    )
                    return [tf.reshape(each, [-1, self.size]) for each in found]

                return tuple(each.concat() for each in self._each_row(backward, 3))

            contexts, shares = self._each_row(forward, 2)
            return (context := contexts.concat()), gradient

        there, back = self._by_row_and_head
        context = tf.custom_gradient(run)(*(ops.move(x, there, back, self.size) for x in parts))
        return tf.reshape(ops.move(context, back, there, self.size), [-1, self.hidden])

    @cached_property
    def _by_row_and_head(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The order in which a row's vectors lie together, head after head; and its inverse."""
        rows = tf.gather(tf.reshape(self.batch.slot_row, [-1]), self.batch.token_slot)
        start, length = (
            tf.gather(x, rows)[:, None] for x in (self.batch.starts, self.batch.lengths)
        )
        place = tf.range(tf.size(rows))[:, None] - start
        back = tf.reshape(start * self.heads + tf.range(self.heads) * length + place, [-1])
        return tf.math.invert_permutation(back), back

    def _each_row(
        self, work: Callable[[tf.Tensor], Sequence[tf.Tensor]], results: int
    ) -> list[tf.TensorArray]:
        def turn(row: tf.Tensor, done: list[tf.TensorArray]) -> tuple[tf.Tensor, Any]:
            return row + 1, [x.write(row, new) for x, new in zip(done, work(row), strict=True)]

        rows = tf.size(self.batch.lengths)
        empty = [tf.TensorArray(self.dtype, rows, infer_shape=False) for _ in range(results)]
        return list(
            tf.while_loop(lambda row, _: row < rows, turn, (0, empty), parallel_iterations=1)[1]
        )

    def of_first_tokens(
        self,
        query: tf.Tensor,
        states: tf.Tensor,
        keys: tf.Tensor,
        values: tf.Tensor,
        bias: tf.Tensor,
    ) -> tf.Tensor:
        """With one query to a row, the matrices of `keys` and `values` can meet it in place of
        every token. The keys' bias adds the same to all of a query's scores, so it drops out.

        With the rest of the last layer skipped too, a step of DistilBERT takes 17% less time.
        """
        batch, by_head = self.batch, [self.heads, self.size, self.hidden]
        slots = tf.gather(batch.token_slot, batch.starts)
        lanes, owners = slots // self.width, tf.gather(tf.reshape(self.slot_row, [-1]), slots)
        own = tf.equal(tf.gather(self.slot_row, lanes), owners[:, None])
        around = ops.rows(states, tf.gather(batch.slot_token, lanes))

        query = tf.transpose(tf.reshape(query, [-1, self.heads, self.size]), [1, 0, 2])
        sought = tf.transpose(tf.matmul(query, tf.reshape(keys, by_head)), [1, 0, 2])
        scores = tf.cast(tf.matmul(sought, around, transpose_b=True), tf.float32)
        shares = self.masks.drop(tf.nn.softmax(tf.where(own[:, None], scores, _FAR)), self.rate)
        mixed = tf.transpose(tf.matmul(tf.cast(shares, self.dtype), around), [1, 0, 2])
        context = tf.matmul(mixed, tf.reshape(values, by_head), transpose_b=True)
        # After dropout the shares no longer add up to one.
        shift = tf.reduce_sum(shares, -1, keepdims=True) * tf.reshape(bias, by_head[:2])
        context = tf.transpose(context, [1, 0, 2]) + tf.cast(shift, self.dtype)
        return tf.reshape(context, [-1, self.hidden])
