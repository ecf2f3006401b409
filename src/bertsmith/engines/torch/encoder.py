"""BERT, DistilBERT, RoBERTa and XLM-R as one function of the weights and a packed batch."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from bertsmith.engines.base import ModelSpec
from bertsmith.engines.dropout_masks import OFFSETS, STRIDE
from bertsmith.engines.packing import PackedBatch
from bertsmith.models.config import Architecture
from bertsmith.models.heads import HEADS
from bertsmith.models.weights import is_matrix

DeviceBatch = PackedBatch[Tensor]


class Dropout:
    """For one forward pass, from PyTorch's seed. A rate with no cached buffer draws afresh."""

    def __init__(self, training: bool, buffers: Mapping[float, Tensor] | None = None) -> None:
        self.training, self.buffers = training, buffers or {}

    def apply(self, states: Tensor, rate: float) -> Tensor:
        if rate not in self.buffers:
            return functional.dropout(states, rate, self.training)
        start = STRIDE * int(torch.randint(OFFSETS, ()))
        return states * self.buffers[rate][start : start + states.numel()].view(states.shape)


class Attention:
    """Self-attention over a packed batch, in three ways that give the same result."""

    def __init__(self, architecture: Architecture, batch: DeviceBatch, dropout: Dropout) -> None:
        self.batch, self.dropout = batch, dropout
        self.heads, self.hidden = architecture.heads, architecture.hidden
        self.head_dim, self.rate = self.hidden // self.heads, architecture.dropout.attention
        self.same_row = batch.slot_row[:, None, :, None] == batch.slot_row[:, None, None, :]

    def packed(self, *qkv: Tensor) -> Tensor:
        """All rows at once, kept apart by a block-diagonal mask."""
        slots = self.batch.slot_token
        bins = [x.index_select(0, slots.flatten()).view(*slots.shape, -1) for x in qkv]
        return self._attend(bins, self.same_row).index_select(0, self.batch.token_slot)

    def row_by_row(self, *qkv: Tensor) -> Tensor:
        """For long rows on a CPU: no mask and no empty slot. A step takes 6% less time."""
        rows = (x[None].split_with_sizes(self.batch.lengths.tolist(), 1) for x in qkv)
        return torch.cat([self._attend(list(row), None) for row in zip(*rows, strict=True)])

    def first_token(self, query: Tensor, states: Tensor, *weights: Tensor) -> Tensor:
        """Attention for each row's first token alone. The key and value kernels are applied to the
        one query rather than to every token. The key bias shifts all scores alike, so it drops out.

        With the rest of the last layer skipped too, a step of DistilBERT takes 17% less time.
        """
        key_kernel, value_kernel, value_bias = weights
        batch, by_head = self.batch, (self.heads, self.head_dim, self.hidden)
        slots = batch.token_slot[batch.starts]
        bins = slots // batch.slot_row.shape[1]
        same_row = batch.slot_row[bins] == batch.slot_row.flatten()[slots, None]
        neighbors = states.index_select(0, batch.slot_token[bins].flatten())
        neighbors = neighbors.view(*same_row.shape, -1)

        query = query.view(-1, self.heads, self.head_dim).transpose(0, 1) * self.head_dim**-0.5
        scores = (query @ key_kernel.view(by_head)).transpose(0, 1) @ neighbors.mT
        probs = scores.float().masked_fill(~same_row[:, None], -3e4).softmax(-1)
        probs = self.dropout.apply(probs, self.rate)
        mixed = (probs @ neighbors).transpose(0, 1)
        context = (mixed @ value_kernel.view(by_head).mT).transpose(0, 1)
        # After dropout the probs no longer add up to one.
        return (context + probs.sum(-1, keepdim=True) * value_bias.view(by_head[:2])).flatten(1)

    def _attend(self, qkv: list[Tensor], mask: Tensor | None) -> Tensor:
        query, key, value = (x.view(*x.shape[:2], self.heads, -1).transpose(1, 2) for x in qkv)
        if self.rate in self.dropout.buffers:  # a CPU has no fused kernel with dropout
            scores = (query * self.head_dim**-0.5) @ key.mT
            scores = scores if mask is None else scores.masked_fill(~mask, -3e4)
            context = self.dropout.apply(scores.softmax(-1), self.rate) @ value
        else:
            rate = self.rate * self.dropout.training
            context = functional.scaled_dot_product_attention(query, key, value, mask, rate)
        return context.transpose(1, 2).reshape(-1, self.hidden)


class Encoder:
    def __init__(self, model: ModelSpec, eager_cpu: bool) -> None:
        self.architecture, self.head = model.architecture, HEADS[model.head]
        self.head_dropout = self.architecture.dropout.head.get(model.head, 0.0)
        self.row_by_row = model.long_rows and eager_cpu
        self.weights = {name: nn.Parameter(torch.tensor(w)) for name, w in model.weights.items()}
        # The dense layers' kernels, which alone have weight decay.
        self.matrices = set(filter(is_matrix, self.weights))

    def move_to(self, target: torch.device) -> dict[str, nn.Parameter]:
        self.weights = {name: nn.Parameter(w.data.to(target)) for name, w in self.weights.items()}
        return self.weights

    def logits(self, batch: DeviceBatch, dropout: Dropout) -> Tensor:
        rates, drop = self.architecture.dropout, dropout.apply
        states = drop(self._embed(batch), rates.hidden)
        attention = Attention(self.architecture, batch, dropout)
        attend = attention.row_by_row if self.row_by_row else attention.packed
        for layer in range(self.architecture.layers):
            # Only some tokens reach the head, so the last layer skips the others where it can.
            last = layer == self.architecture.layers - 1
            if last and self.head.level == "row":
                all_states, states = states, states.index_select(0, batch.starts)
                query = self._dense(states, f"{layer}.query")
                names = "key.weight", "value.weight", "value.bias"
                weights = (self.weights[f"{layer}.{name}"] for name in names)
                context = attention.first_token(query, all_states, *weights)
            else:
                parts = "query", "key", "value"
                context = attend(*(self._dense(states, f"{layer}.{part}") for part in parts))
            if last and self.head.level == "masked_token":
                context = context.index_select(0, batch.masked_positions)
                states = states.index_select(0, batch.masked_positions)
            attended = drop(self._dense(context, f"{layer}.attention_out"), rates.attention_out)
            states = self._norm(states + attended, f"{layer}.attention_norm")
            intermediate = functional.gelu(self._dense(states, f"{layer}.up"))
            output = drop(self._dense(intermediate, f"{layer}.down"), rates.hidden)
            states = self._norm(states + output, f"{layer}.output_norm")

        if self.head.level == "row":
            activation = getattr(torch, self.architecture.family.pooler_activation)
            states = activation(self._dense(drop(states, rates.before_pooler), "pooler"))
        if self.head.tied:
            states = self._norm(functional.gelu(self._dense(states, "transform")), "transform_norm")
            words, bias = self.weights["words.weight"], self.weights["vocabulary.bias"]
            return functional.linear(states, words, bias).float()
        states = drop(states, self.head_dropout)
        with torch.autocast(states.device.type, enabled=False):
            return self._dense(states.float(), "head")

    def _embed(self, batch: DeviceBatch) -> Tensor:
        states = functional.embedding(batch.tokens, self.weights["words.weight"])
        states = states + functional.embedding(batch.positions, self.weights["positions.weight"])
        if self.architecture.segments:
            states = states + functional.embedding(batch.segments, self.weights["segments.weight"])
        return self._norm(states, "embedding_norm")

    def _dense(self, states: Tensor, name: str) -> Tensor:
        kernel, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return functional.linear(states, kernel, bias)

    def _norm(self, states: Tensor, name: str) -> Tensor:
        scale, shift = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        epsilon = self.architecture.norm_epsilon
        return functional.layer_norm(states, scale.shape, scale, shift, epsilon)
