"""BERT, DistilBERT, RoBERTa and XLM-R as one function of the weights and a packed batch."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from bertsmith.checkpoint.architecture import Architecture
from bertsmith.checkpoint.families import Head
from bertsmith.checkpoint.weights import Weights, is_matrix
from bertsmith.engines.torch.attention import Attention
from bertsmith.engines.torch.dropout import Masks
from bertsmith.engines.torch.network import Tensors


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
        self.by_layer: list[dict[str, Tensor]] = [{} for _ in range(self.architecture.layers)]
        for name, weight in self.weights.items():
            layer, _, rest = name.partition(".")
            if layer.isdigit():
                self.by_layer[int(layer)][rest] = weight
        return self.weights

    def decays(self, name: str) -> bool:
        return is_matrix(name)

    def logits(self, batch: Tensors, masks: Masks) -> Tensor:
        rates, drop, weights = self.architecture.dropout, masks.drop, self.weights
        states = self._layers(drop(self._embed(batch), rates.hidden), batch, masks)
        if self.head == "sequence":
            activation = getattr(torch, self.architecture.family.pooler_activation)
            states = activation(dense(weights, drop(states, rates.before_pooler), "pooler"))
        if self.head == "masked":
            states = functional.gelu(dense(weights, states, "transform"))
            states = self._norm(weights, states, "transform_norm")
            words, bias = weights["words.weight"], weights["vocabulary.bias"]
            return functional.linear(states, words, bias).float()
        states = drop(states, rates.before(self.head))
        with torch.autocast(states.device.type, enabled=False):
            return dense(weights, states.float(), "head")

    def _embed(self, batch: Tensors) -> Tensor:
        states = functional.embedding(batch.tokens, self.weights["words.weight"])
        states = states + functional.embedding(batch.positions, self.weights["positions.weight"])
        if self.architecture.segments:
            states = states + functional.embedding(batch.segments, self.weights["segments.weight"])
        return self._norm(self.weights, states, "embedding_norm")

    def _layers(self, states: Tensor, batch: Tensors, masks: Masks) -> Tensor:
        attention = Attention(self.architecture, batch, masks)
        attend = attention.row_by_row if self.row_by_row else attention.in_lanes
        for number, weights in enumerate(self.by_layer, start=1):
            # Only some tokens reach the head, so the last layer skips the others where it can.
            last = number == len(self.by_layer)
            if last and self.head == "sequence":
                around, states = states, states.index_select(0, batch.starts)
                query = dense(weights, states, "query")
                rest = (weights[name] for name in ("key.weight", "value.weight", "value.bias"))
                context = attention.of_first_tokens(query, around, *rest)
            else:
                parts = "query", "key", "value"
                context = attend(*(dense(weights, states, part) for part in parts))
            if last and self.head == "masked":
                context, states = (x.index_select(0, batch.picks) for x in (context, states))
            states = self._after_attention(weights, states, context, masks)
        return states

    def _after_attention(
        self, weights: Mapping[str, Tensor], states: Tensor, context: Tensor, masks: Masks
    ) -> Tensor:
        rates = self.architecture.dropout
        mixed = masks.drop(dense(weights, context, "attention_out"), rates.attention_out)
        states = self._norm(weights, states + mixed, "attention_norm")
        inner = functional.gelu(dense(weights, states, "up"))
        outer = masks.drop(dense(weights, inner, "down"), rates.hidden)
        return self._norm(weights, states + outer, "output_norm")

    def _norm(self, weights: Mapping[str, Tensor], states: Tensor, name: str) -> Tensor:
        scale, shift = weights[f"{name}.weight"], weights[f"{name}.bias"]
        epsilon = self.architecture.norm_epsilon
        return functional.layer_norm(states, scale.shape, scale, shift, epsilon)


def dense(weights: Mapping[str, Tensor], states: Tensor, name: str) -> Tensor:
    return functional.linear(states, weights[f"{name}.weight"], weights[f"{name}.bias"])
