"""BERT, DistilBERT, RoBERTa and XLM-R as one function of the weights and a packed batch."""

from collections.abc import Callable, Mapping
from itertools import count

import tensorflow as tf

from bertsmith.checkpoint.architecture import Architecture
from bertsmith.checkpoint.families import Head
from bertsmith.engines.layout import Batch
from bertsmith.engines.tensorflow import operations as ops


class Encoder:
    """One forward pass. `seed` is None outside training, which turns dropout off."""

    def __init__(
        self,
        architecture: Architecture,
        weights: Mapping[str, tf.Tensor],
        dtype: tf.DType,
        seed: tf.Tensor | None,
    ) -> None:
        self.architecture = architecture
        self.weights = weights
        self.dtype = dtype
        self.seed = seed
        self.dropout_sites = count()

    def logits(self, batch: Batch, head: Head) -> tf.Tensor:
        rates = self.architecture.dropout
        states = self._embed(batch)
        attend = self._attention(batch)
        needed = {"sequence": batch.starts, "masked": batch.picks}.get(head)
        for layer in range(self.architecture.layers):
            context = attend(states, layer)
            if needed is not None and layer == self.architecture.layers - 1:
                # Only these tokens reach the head, so the rest of this layer skips the others.
                context, states = ops.rows(context, needed), ops.rows(states, needed)
            mixed = self._dense(context, f"{layer}.attention_out")
            states += self._drop(mixed, rates.attention_out)
            states = self._norm(states, f"{layer}.attention_norm")
            inner = ops.gelu(self._dense(states, f"{layer}.up"))
            states += self._drop(self._dense(inner, f"{layer}.down"), rates.hidden)
            states = self._norm(states, f"{layer}.output_norm")

        if head == "sequence":
            activation = getattr(tf.nn, self.architecture.family.pooler_activation)
            states = activation(self._dense(self._drop(states, rates.before_pooler), "pooler"))
        if head == "masked":
            states = self._norm(ops.gelu(self._dense(states, "transform")), "transform_norm")
            words = tf.cast(self.weights["words.weight"], self.dtype)
            return tf.cast(ops.dense(states, words, self.weights["vocabulary.bias"]), tf.float32)
        states = self._drop(states, rates.before(head))
        return self._dense(tf.cast(states, tf.float32), "head")

    def _embed(self, batch: Batch) -> tf.Tensor:
        states = ops.rows(self.weights["words.weight"], batch.tokens)
        states += ops.rows(self.weights["positions.weight"], batch.positions)
        if self.architecture.segments:
            states += ops.rows(self.weights["segments.weight"], batch.segments)
        return self._drop(self._norm(states, "embedding_norm"), self.architecture.dropout.hidden)

    def _attention(self, batch: Batch) -> Callable[[tf.Tensor, int], tf.Tensor]:
        """Self-attention over the batch's lanes; its indices and mask serve every layer."""
        heads, hidden = self.architecture.heads, self.architecture.hidden
        size = hidden // heads
        width = tf.shape(batch.slot_row)[1]
        head = tf.range(heads)
        # One gather both fills the lanes and moves the head axis forward.
        to_lanes = batch.slot_token[:, None, :] * heads + head[None, :, None]
        lane, place = batch.token_slot[:, None] // width, batch.token_slot[:, None] % width
        to_tokens = (lane * heads + head[None, :]) * width + place
        same_row = tf.equal(batch.slot_row[:, None, :, None], batch.slot_row[:, None, None, :])
        mask = tf.cast(tf.where(same_row, 0.0, -3e4), self.dtype)
        filled = tf.cast(batch.slot_row[:, None, :, None] >= 0, self.dtype)

        def attend(states: tf.Tensor, layer: int) -> tf.Tensor:
            query, key, value = (
                ops.move(self._dense(states, f"{layer}.{part}"), to_lanes, to_tokens, size)
                for part in ("query", "key", "value")
            )
            scores = tf.matmul(query * size**-0.5, key, transpose_b=True) + mask
            shares = self._drop(ops.softmax(scores), self.architecture.dropout.attention)
            # `filled` stops the gradient that `move` hands to empty slots.
            context = ops.move(tf.matmul(shares, value) * filled, to_tokens, to_lanes, size)
            return tf.reshape(context, [-1, hidden])

        return attend

    def _dense(self, states: tf.Tensor, name: str) -> tf.Tensor:
        kernel, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return ops.dense(states, kernel, bias)

    def _norm(self, states: tf.Tensor, name: str) -> tf.Tensor:
        scale, shift = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return ops.layer_norm(states, scale, shift, self.architecture.norm_epsilon, self.dtype)

    def _drop(self, states: tf.Tensor, rate: float) -> tf.Tensor:
        if self.seed is None or rate == 0:
            return states
        return ops.dropout(states, rate, tf.stack([self.seed, next(self.dropout_sites)]))
