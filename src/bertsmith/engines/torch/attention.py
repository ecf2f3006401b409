"""Self-attention over a packed batch, in three ways that give the same result."""

import torch
from torch import Tensor
from torch.nn import functional

from bertsmith.engines.torch.dropout import Masks
from bertsmith.engines.torch.network import Tensors
from bertsmith.models.config import Architecture


class Attention:
    def __init__(self, architecture: Architecture, batch: Tensors, masks: Masks) -> None:
        self.batch, self.masks = batch, masks
        self.heads, self.hidden = architecture.heads, architecture.hidden
        self.size, self.rate = self.hidden // self.heads, architecture.dropout.attention
        self.same_row = batch.slot_row[:, None, :, None] == batch.slot_row[:, None, None, :]

    def in_lanes(self, *parts: Tensor) -> Tensor:
        """All rows at once, kept apart by a block mask."""
        slots = self.batch.slot_token
        lanes = [x.index_select(0, slots.flatten()).view(*slots.shape, -1) for x in parts]
        return self._attend(lanes, self.same_row).index_select(0, self.batch.token_slot)

    def row_by_row(self, *parts: Tensor) -> Tensor:
        """For long rows on a processor: no mask and no empty slot. A step takes 6% less time."""
        rows = (part[None].split_with_sizes(self.batch.lengths.tolist(), 1) for part in parts)
        return torch.cat([self._attend(list(row), None) for row in zip(*rows, strict=True)])

    def of_first_tokens(
        self, query: Tensor, states: Tensor, keys: Tensor, values: Tensor, bias: Tensor
    ) -> Tensor:
        """With one query to a row, the matrices of `keys` and `values` can meet it in place of
        every token. The keys' bias adds the same to all of a query's scores, so it drops out.

        With the rest of the last layer skipped too, a step of DistilBERT takes 17% less time.
        """
        batch, by_head = self.batch, (self.heads, self.size, self.hidden)
        slots = batch.token_slot[batch.starts]
        lanes = slots // batch.slot_row.shape[1]
        own = batch.slot_row[lanes] == batch.slot_row.flatten()[slots, None]
        around = states.index_select(0, batch.slot_token[lanes].flatten()).view(*own.shape, -1)

        query = query.view(-1, self.heads, self.size).transpose(0, 1) * self.size**-0.5
        scores = (query @ keys.view(by_head)).transpose(0, 1) @ around.mT
        shares = scores.float().masked_fill(~own[:, None], -3e4).softmax(-1)
        shares = self.masks.drop(shares, self.rate)
        context = ((shares @ around).transpose(0, 1) @ values.view(by_head).mT).transpose(0, 1)
        # After dropout the shares no longer add up to one.
        return (context + shares.sum(-1, keepdim=True) * bias.view(by_head[:2])).flatten(1)

    def _attend(self, parts: list[Tensor], mask: Tensor | None) -> Tensor:
        query, key, value = (x.view(*x.shape[:2], self.heads, -1).transpose(1, 2) for x in parts)
        if self.rate in self.masks.tapes:  # a processor has no fused kernel with dropout
            scores = (query * self.size**-0.5) @ key.mT
            scores = scores if mask is None else scores.masked_fill(~mask, -3e4)
            context = self.masks.drop(scores.softmax(-1), self.rate) @ value
        else:
            rate = self.rate * self.masks.training
            context = functional.scaled_dot_product_attention(query, key, value, mask, rate)
        return context.transpose(1, 2).reshape(-1, self.hidden)
