"""BERT, DistilBERT, RoBERTa and XLM-R as one function of the weights and a packed batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import tensorflow as tf

from bertsmith.engines.packing import PackedBatch
from bertsmith.engines.tensorflow import operations as ops
from bertsmith.models.config import Architecture
from bertsmith.models.heads import HEADS, HeadName

_MASKED = -3e4  # for masked scores; in range for float16


class Attention:
    """Self-attention in three ways that give the same result. Queries come already scaled."""

    def __init__(
        self, architecture: Architecture, batch: PackedBatch, dtype: tf.DType, dropout: ops.Dropout
    ) -> None:
        self.batch, self.dtype, self.dropout = batch, dtype, dropout
        self.heads, self.hidden = architecture.heads, architecture.hidden
        self.head_dim, self.rate = self.hidden // self.heads, architecture.dropout.attention
        self.width = width = tf.shape(batch.slot_row)[1]
        # These serve every layer. One gather both fills the bins and moves the head axis forward.
        head, stride = tf.range(self.heads, dtype=tf.int64), ops.int64(width)
        token_slot, self.slot_row = ops.int64(batch.token_slot)[:, None], ops.int64(batch.slot_row)
        self.to_bins = ops.int64(batch.slot_token)[:, None, :] * self.heads + head[None, :, None]
        bins, column = token_slot // stride, token_slot % stride
        self.to_tokens = (bins * self.heads + head[None, :]) * stride + column
        same_row = tf.equal(self.slot_row[:, None, :, None], self.slot_row[:, None, None, :])
        self.block_mask = tf.cast(tf.where(same_row, 0.0, _MASKED), dtype)
        self.filled = tf.cast(self.slot_row[:, None, :, None] >= 0, dtype)

    def packed(self, *qkv: tf.Tensor) -> tf.Tensor:
        """All rows at once, kept apart by a block-diagonal mask."""
        shape = tf.stack([tf.shape(self.to_bins)[0], self.heads, self.width, self.width])
        keep = self.dropout.layer(self.rate, self.dtype)(shape, 0)

        def run(*qkv: tf.Tensor) -> ops.WithGradient:
            context, probs = ops.attend(qkv, keep, self.block_mask)
            return context, partial(ops.attend_gradients, qkv, keep, context, probs)

        order, inverse = self.to_bins, self.to_tokens
        in_bins = (ops.permute(x, order, inverse, self.head_dim) for x in qkv)
        # `filled` stops the gradient that `permute` hands to empty slots.
        context = tf.custom_gradient(run)(*in_bins) * self.filled
        return tf.reshape(ops.permute(context, inverse, order, self.head_dim), [-1, self.hidden])

    def row_by_row(self, *qkv: tf.Tensor) -> tf.Tensor:
        """For long rows on a CPU: no mask and no empty slot. A step takes 6% less time."""
        starts, lengths, heads = self.batch.starts, self.batch.lengths, self.heads
        make_mask = self.dropout.layer(self.rate, self.dtype)

        def take(row: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
            values = values[starts[row] * heads : (starts[row] + lengths[row]) * heads]
            return tf.reshape(values, [heads, -1, self.head_dim])

        def keep(row: tf.Tensor) -> tf.Tensor | None:
            return make_mask(tf.stack([heads, lengths[row], lengths[row]]), row)

        def run(*qkv: tf.Tensor) -> ops.WithGradient:
            def forward(row: tf.Tensor) -> Sequence[tf.Tensor]:
                context, probs = ops.attend([take(row, x) for x in qkv], keep(row))
                return tf.reshape(context, [-1, self.head_dim]), probs

            def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
                def backward(row: tf.Tensor) -> Sequence[tf.Tensor]:
                    *inputs, output, grad = (take(row, x) for x in (*qkv, context, upstream))
                    grads = ops.attend_gradients(inputs, keep(row), output, probs.read(row), grad)
                    return [tf.reshape(x, [-1, self.head_dim]) for x in grads]

                return tuple(x.concat() for x in self._map_rows(backward, 3))

            contexts, probs = self._map_rows(forward, 2)
            return (context := contexts.concat()), gradient

        order, inverse = self._by_row_and_head
        by_row = (ops.permute(x, order, inverse, self.head_dim) for x in qkv)
        context = tf.custom_gradient(run)(*by_row)
        return tf.reshape(ops.permute(context, inverse, order, self.head_dim), [-1, self.hidden])

    @cached_property
    def _by_row_and_head(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The order in which a row's vectors lie together, head after head; and its inverse."""
        rows = tf.gather(tf.reshape(self.batch.slot_row, [-1]), self.batch.token_slot)
        start = tf.gather(self.batch.starts, rows)[:, None]
        length = tf.gather(self.batch.lengths, rows)[:, None]
        position = tf.range(tf.size(rows))[:, None] - start
        inverse = tf.reshape(start * self.heads + tf.range(self.heads) * length + position, [-1])
        return tf.math.invert_permutation(inverse), inverse

    def _map_rows(
        self, function: Callable[[tf.Tensor], Sequence[tf.Tensor]], results: int
    ) -> list[tf.TensorArray]:
        def body(row: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[tf.Tensor, Any]:
            return row + 1, [a.write(row, x) for a, x in zip(arrays, function(row), strict=True)]

        rows = tf.size(self.batch.lengths)
        empty = [tf.TensorArray(self.dtype, rows, infer_shape=False) for _ in range(results)]
        _, done = tf.while_loop(lambda row, _: row < rows, body, (0, empty), parallel_iterations=1)
        return list(done)

    def first_token(self, query: tf.Tensor, states: tf.Tensor, *weights: tf.Tensor) -> tf.Tensor:
        """Attention for each row's first token alone. The key and value kernels are applied to the
        one query rather than to every token. The key bias shifts all scores alike, so it drops out.

        With the rest of the last layer skipped too, a step of DistilBERT takes 17% less time.
        """
        key_kernel, value_kernel, value_bias = weights
        batch, by_head = self.batch, [self.heads, self.head_dim, self.hidden]
        slots = tf.gather(batch.token_slot, batch.starts)
        bins, rows = slots // self.width, tf.gather(tf.reshape(self.slot_row, [-1]), slots)
        same_row = tf.equal(tf.gather(self.slot_row, bins), rows[:, None])
        neighbors = ops.gather(states, tf.gather(batch.slot_token, bins))

        query = tf.transpose(tf.reshape(query, [-1, self.heads, self.head_dim]), [1, 0, 2])
        projected = tf.transpose(tf.matmul(query, tf.reshape(key_kernel, by_head)), [1, 0, 2])
        scores = tf.cast(tf.matmul(projected, neighbors, transpose_b=True), tf.float32)
        probs = tf.nn.softmax(tf.where(same_row[:, None], scores, _MASKED))
        probs = self.dropout.apply(probs, self.rate)
        mixed = tf.transpose(tf.matmul(tf.cast(probs, self.dtype), neighbors), [1, 0, 2])
        context = tf.matmul(mixed, tf.reshape(value_kernel, by_head), transpose_b=True)
        # After dropout the probs no longer add up to one.
        shift = tf.reduce_sum(probs, -1, keepdims=True) * tf.reshape(value_bias, by_head[:2])
        context = tf.transpose(context, [1, 0, 2]) + tf.cast(shift, self.dtype)
        return tf.reshape(context, [-1, self.hidden])


@dataclass
class Encoder:
    """One forward pass. By default there is no dropout."""

    architecture: Architecture
    weights: Mapping[str, tf.Tensor]
    dtype: tf.DType
    dropout: ops.Dropout = field(default_factory=ops.Dropout)

    def logits(self, batch: PackedBatch, kind: HeadName, row_by_row: bool = False) -> tf.Tensor:
        head, rates, drop = HEADS[kind], self.architecture.dropout, self.dropout.apply
        states = drop(self._embed(batch), rates.hidden)
        attention = Attention(self.architecture, batch, self.dtype, self.dropout)
        attend = attention.row_by_row if row_by_row else attention.packed
        for layer in range(self.architecture.layers):
            # Only some tokens reach the head, so the last layer skips the others where it can.
            last = layer == self.architecture.layers - 1
            if last and head.level == "row":
                all_states, states = states, ops.gather(states, batch.starts)
                names = "key.weight", "value.weight", "value.bias"
                weights = (self.weights[f"{layer}.{name}"] for name in names)
                context = attention.first_token(self._query(states, layer), all_states, *weights)
            else:
                key, value = (self._dense(states, f"{layer}.{part}") for part in ("key", "value"))
                context = attend(self._query(states, layer), key, value)
            if last and head.level == "masked_token":
                context, states = (ops.gather(x, batch.masked_positions) for x in (context, states))
            states += drop(self._dense(context, f"{layer}.attention_out"), rates.attention_out)
            states = self._norm(states, f"{layer}.attention_norm")
            intermediate = ops.gelu(self._dense(states, f"{layer}.up"))
            states += drop(self._dense(intermediate, f"{layer}.down"), rates.hidden)
            states = self._norm(states, f"{layer}.output_norm")

        if head.level == "row":
            activation = getattr(tf.nn, self.architecture.family.pooler_activation)
            states = activation(self._dense(drop(states, rates.before_pooler), "pooler"))
        if head.tied:
            states = self._norm(ops.gelu(self._dense(states, "transform")), "transform_norm")
            words = tf.cast(self.weights["words.weight"], self.dtype)
            return tf.cast(ops.dense(states, words, self.weights["vocabulary.bias"]), tf.float32)
        states = drop(states, rates.head.get(kind, 0.0))
        return self._dense(tf.cast(states, tf.float32), "head")

    def _embed(self, batch: PackedBatch) -> tf.Tensor:
        states = ops.gather(self.weights["words.weight"], batch.tokens)
        states += ops.gather(self.weights["positions.weight"], batch.positions)
        if self.architecture.segments:
            states += ops.gather(self.weights["segments.weight"], batch.segments)
        return self._norm(states, "embedding_norm")

    def _query(self, states: tf.Tensor, layer: int) -> tf.Tensor:
        size = self.architecture.hidden // self.architecture.heads
        return self._dense(states, f"{layer}.query") * size**-0.5

    def _dense(self, states: tf.Tensor, name: str) -> tf.Tensor:
        return ops.dense(states, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def _norm(self, states: tf.Tensor, name: str) -> tf.Tensor:
        scale, shift = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return ops.layer_norm(states, scale, shift, self.architecture.norm_epsilon, self.dtype)
