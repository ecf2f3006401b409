"""BERT, DistilBERT, RoBERTa and XLM-R as one function of the weights and a packed batch."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import tensorflow as tf

from bertsmith.engines.packing import PackedBatch
from bertsmith.engines.tensorflow import operations as ops
from bertsmith.engines.tensorflow.attention import Attention
from bertsmith.engines.tensorflow.dropout import Dropout
from bertsmith.models.config import Architecture
from bertsmith.models.heads import HEADS, HeadName


@dataclass
class Encoder:
    """One forward pass. By default there is no dropout."""

    architecture: Architecture
    weights: Mapping[str, tf.Tensor]
    dtype: tf.DType
    dropout: Dropout = field(default_factory=Dropout)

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
        kernel, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return ops.dense(states, kernel, bias)

    def _norm(self, states: tf.Tensor, name: str) -> tf.Tensor:
        scale, shift = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return ops.layer_norm(states, scale, shift, self.architecture.norm_epsilon, self.dtype)
