"""Self-attention over a packed batch, in three ways that give the same result."""

import torch
from torch import Tensor
from torch.nn import functional

from bertsmith.engines.torch.dropout import Dropout
from bertsmith.engines.torch.network import DeviceBatch
from bertsmith.models.config import Architecture


class Attention:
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
