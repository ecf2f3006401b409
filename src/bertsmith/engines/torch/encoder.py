"""BERT, DistilBERT, RoBERTa and XLM-R as one function of the weights and a packed batch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bertsmith.engines.torch.attention import Attention
from bertsmith.engines.torch.dropout import Masks
from bertsmith.engines.torch.network import Tensors
from bertsmith.models.config import Architecture
from bertsmith.models.families import Head
from bertsmith.models.weights import Weights, is_matrix


class Encoder:
    def __init__(
        self, architecture: Architecture, head: Head, weights: Weights, row_by_row: bool = False
    ) -> None:
        self.architecture = architecture
        self.head = head
        self.row_by_row = row_by_row
        self.weights = {name: nn.Parameter(torch.tensor(value)) for name, value in weights.items()}

    def move_to(self, place: torch.device) -> dict[str, nn.Parameter]:
        self.weights = {name: nn.Parameter(w.data.to(place)) for name, w in self.weights.items()}
        return self.weights

    def decays(self, name: str) -> bool:
        return is_matrix(name)

    def logits(self, batch: Tensors, masks: Masks) -> Tensor:
        rates, drop = self.architecture.dropout, masks.drop
        states = drop(self._embed(batch), rates.hidden)
        attention = Attention(self.architecture, batch, masks)
        attend = attention.row_by_row if self.row_by_row else attention.in_lanes
        for layer in range(self.architecture.layers):
            # Only some tokens reach the head, so the last layer skips the others where it can.
            last = layer == self.architecture.layers - 1
            if last and self.head == "sequence":
                around, states = states, states.index_select(0, batch.starts)
                query = self._dense(states, f"{layer}.query")
                names = "key.weight", "value.weight", "value.bias"
                weights = (self.weights[f"{layer}.{name}"] for name in names)
                context = attention.of_first_tokens(query, around, *weights)
            else:
                parts = "query", "key", "value"
                context = attend(*(self._dense(states, f"{layer}.{part}") for part in parts))
            if last and self.head == "masked":
                context, states = (x.index_select(0, batch.picks) for x in (context, states))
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

    def _dense(self, states: Tensor, name: str) -> Tensor:
        kernel, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return functional.linear(states, kernel, bias)

    def _norm(self, states: Tensor, name: str) -> Tensor:
        scale, shift = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        epsilon = self.architecture.norm_epsilon
        return functional.layer_norm(states, scale.shape, scale, shift, epsilon)
