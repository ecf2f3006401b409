"""BERT, DistilBERT, RoBERTa and XLM-R as one function of the weights and a packed batch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bertsmith.engines.base import ModelSpec
from bertsmith.engines.torch.attention import Attention
from bertsmith.engines.torch.dropout import Dropout
from bertsmith.engines.torch.network import DeviceBatch
from bertsmith.models.heads import HEADS
from bertsmith.models.weights import is_matrix


class Encoder:
    def __init__(self, model: ModelSpec, eager_cpu: bool) -> None:
        self.architecture, self.head = model.architecture, HEADS[model.head]
        self.head_dropout = self.architecture.dropout.head.get(model.head, 0.0)
        self.row_by_row = model.long_rows and eager_cpu
        self.weights = {name: nn.Parameter(torch.tensor(w)) for name, w in model.weights.items()}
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
