"""BERT, DistilBERT, RoBERTa and XLM-R as one function of the weights and a packed batch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bertsmith.checkpoint.architecture import Architecture
from bertsmith.checkpoint.families import Head
from bertsmith.checkpoint.weights import Weights, is_matrix
from bertsmith.engines.torch.network import Tensors


class Encoder:
    def __init__(self, architecture: Architecture, head: Head, weights: Weights) -> None:
        self.architecture = architecture
        self.head = head
        self.weights = {name: nn.Parameter(torch.tensor(value)) for name, value in weights.items()}

    def move_to(self, place: torch.device) -> dict[str, nn.Parameter]:
        self.weights = {name: nn.Parameter(w.data.to(place)) for name, w in self.weights.items()}
        return self.weights

    def decays(self, name: str) -> bool:
        return is_matrix(name)

    def logits(self, batch: Tensors, training: bool) -> Tensor:
        def drop(states: Tensor, rate: float) -> Tensor:
            return functional.dropout(states, rate, training)

        rates = self.architecture.dropout
        needed = {"sequence": batch.starts, "masked": batch.picks}.get(self.head)
        states = drop(self._embed(batch), rates.hidden)
        same_row = batch.slot_row[:, None, :, None] == batch.slot_row[:, None, None, :]
        for layer in range(self.architecture.layers):
            context = self._attend(states, layer, batch, same_row, rates.attention * training)
            if needed is not None and layer == self.architecture.layers - 1:
                # Only these tokens reach the head, so the rest of this layer skips the others.
                context, states = context.index_select(0, needed), states.index_select(0, needed)
            mixed = drop(self._dense(context, f"{layer}.attention_out"), rates.attention_out)
            states = self._norm(states + mixed, f"{layer}.attention_norm")
            inner = functional.gelu(self._dense(states, f"{layer}.up"))
            outer = drop(self._dense(inner, f"{layer}.down"), rates.hidden)
            states = self._norm(states + outer, f"{layer}.output_norm")

        if self.head == "sequence":
            activation = getattr(torch, self.architecture.family.pooler_activation)
            states = activation(self._dense(drop(states, rates.before_pooler), "pooler"))
        if self.head == "masked":
            states = self._norm(functional.gelu(self._dense(states, "transform")), "transform_norm")
            words, bias = self.weights["words.weight"], self.weights["vocabulary.bias"]
            return functional.linear(states, words, bias).float()
        states = drop(states, rates.before(self.head))
        with torch.autocast(states.device.type, enabled=False):
            return self._dense(states.float(), "head")

    def _embed(self, batch: Tensors) -> Tensor:
        states = functional.embedding(batch.tokens, self.weights["words.weight"])
        states = states + functional.embedding(batch.positions, self.weights["positions.weight"])
        if self.architecture.segments:
            states = states + functional.embedding(batch.segments, self.weights["segments.weight"])
        return self._norm(states, "embedding_norm")

    def _attend(
        self, states: Tensor, layer: int, batch: Tensors, same_row: Tensor, dropout: float
    ) -> Tensor:
        def in_lanes(part: str) -> Tensor:
            values = self._dense(states, f"{layer}.{part}")
            values = values.index_select(0, batch.slot_token.flatten())
            return values.view(*batch.slot_token.shape, self.architecture.heads, -1).transpose(1, 2)

        context = functional.scaled_dot_product_attention(
            in_lanes("query"), in_lanes("key"), in_lanes("value"), same_row, dropout
        )
        slots = context.transpose(1, 2).reshape(-1, self.architecture.hidden)
        return slots.index_select(0, batch.token_slot)

    def _dense(self, states: Tensor, name: str) -> Tensor:
        kernel, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return functional.linear(states, kernel, bias)

    def _norm(self, states: Tensor, name: str) -> Tensor:
        scale, shift = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        epsilon = self.architecture.norm_epsilon
        return functional.layer_norm(states, scale.shape, scale, shift, epsilon)
