"""BERT, DistilBERT, RoBERTa and XLM-R as one function of the weights and a packed batch."""

from collections.abc import Mapping

import tensorflow as tf

from bertsmith.engines.packing import Batch
from bertsmith.engines.tensorflow import operations as ops
from bertsmith.engines.tensorflow.attention import Attention
from bertsmith.engines.tensorflow.dropout import Masks
from bertsmith.models.config import Architecture
from bertsmith.models.families import Head


class Encoder:
    """One forward pass. Without `masks` there is no dropout."""

    def __init__(
        self,
        architecture: Architecture,
        weights: Mapping[str, tf.Tensor],
        dtype: tf.DType,
        masks: Masks | None = None,
    ) -> None:
        self.architecture = architecture
        self.weights = weights
        self.dtype = dtype
        self.masks = masks or Masks()

    def logits(self, batch: Batch, head: Head, row_by_row: bool = False) -> tf.Tensor:
        rates, drop = self.architecture.dropout, self.masks.drop
        states = drop(self._embed(batch), rates.hidden)
        attention = Attention(self.architecture, batch, self.dtype, self.masks)
        attend = attention.row_by_row if row_by_row else attention.in_lanes
        for layer in range(self.architecture.layers):
            # Only some tokens reach the head, so the last layer skips the others where it can.
            last = layer == self.architecture.layers - 1
            if last and head == "sequence":
                around, states = states, ops.rows(states, batch.starts)
                names = "key.weight", "value.weight", "value.bias"
                weights = (self.weights[f"{layer}.{name}"] for name in names)
                context = attention.of_first_tokens(self._query(states, layer), around, *weights)
            else:
                key, value = (self._dense(states, f"{layer}.{part}") for part in ("key", "value"))
                context = attend(self._query(states, layer), key, value)
            if last and head == "masked":
                context, states = ops.rows(context, batch.picks), ops.rows(states, batch.picks)
            states += drop(self._dense(context, f"{layer}.attention_out"), rates.attention_out)
            states = self._norm(states, f"{layer}.attention_norm")
            inner = ops.gelu(self._dense(states, f"{layer}.up"))
            states += drop(self._dense(inner, f"{layer}.down"), rates.hidden)
            states = self._norm(states, f"{layer}.output_norm")

        if head == "sequence":
            activation = getattr(tf.nn, self.architecture.family.pooler_activation)
            states = activation(self._dense(drop(states, rates.before_pooler), "pooler"))
        if head == "masked":
            states = self._norm(ops.gelu(self._dense(states, "transform")), "transform_norm")
            words = tf.cast(self.weights["words.weight"], self.dtype)
            return tf.cast(ops.dense(states, words, self.weights["vocabulary.bias"]), tf.float32)
        return self._dense(tf.cast(drop(states, rates.before(head)), tf.float32), "head")

    def _embed(self, batch: Batch) -> tf.Tensor:
        states = ops.rows(self.weights["words.weight"], batch.tokens)
        states += ops.rows(self.weights["positions.weight"], batch.positions)
        if self.architecture.segments:
            states += ops.rows(self.weights["segments.weight"], batch.segments)
        return self._norm(states, "embedding_norm")

    def _query(self, states: tf.Tensor, layer: int) -> tf.Tensor:
        size = self.architecture.hidden // self.architecture.heads
        return self._dense(states, f"{layer}.query") * size**-0.5

    def _dense(self, states: tf.Tensor, name: str) -> tf.Tensor:
        kernel, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return ops.dense(states, kernel, bias)

    def _norm(self, states: tf.Tensor, name: str) -> tf.Tensor:
        scale, shift = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return ops.layer_norm(states, scale, shift, self.architecture.norm_epsilon, self.dtype)
