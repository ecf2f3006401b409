"""The encoder for a GPU that has flash attention, whose kernel reads rows of any length as they
lie end to end. It needs no lanes and no mask.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from bertsmith.checkpoint.architecture import Architecture
from bertsmith.checkpoint.families import Head
from bertsmith.checkpoint.weights import Weights
from bertsmith.engines.jobs import Runtime
from bertsmith.engines.torch.dropout import Masks
from bertsmith.engines.torch.encoder import Encoder, dense
from bertsmith.engines.torch.network import Tensors

_PARTS = "query", "key", "value"


def has_flash_attention(runtime: Runtime, architecture: Architecture) -> bool:
    size = architecture.hidden // architecture.heads
    return (
        runtime.device == "cuda"
        and runtime.precision != "float32"
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability() >= (8, 0)
        and size % 8 == 0
        and size <= 128
    )


class FlashEncoder(Encoder):
    def __init__(
        self, architecture: Architecture, head: Head, weights: Weights, compiled: bool
    ) -> None:
        super().__init__(architecture, head, weights)
        # One layer, for any number of tokens, compiles in seconds and serves them all.
        self._compiled = torch.compile(self._after_attention) if compiled else None

    def _layers(self, states: Tensor, batch: Tensors, masks: Masks) -> Tensor:
        bounds = functional.pad(batch.lengths.cumsum(0), (1, 0)).int()
        width = batch.slot_row.shape[1]
        # Only some tokens reach the head, so the last layer skips the others where it can.
        kept = {"sequence": batch.starts, "masked": batch.picks}.get(self.head)
        for number, weights in enumerate(self.by_layer, start=1):
            qkv = self._project(weights, states)
            query, key, value = qkv.view(len(states), 3, self.architecture.heads, -1).unbind(1)
            narrow = kept is not None and number == len(self.by_layer)
            rate = self.architecture.dropout.attention * masks.training
            if narrow and self.head == "sequence":
                query, states = (x.index_select(0, batch.starts) for x in (query, states))
                firsts = torch.arange(len(bounds), dtype=bounds.dtype, device=bounds.device)
                context = _attend(query, key, value, firsts, bounds, width, rate)
            else:
                context = _attend(query, key, value, bounds, bounds, width, rate)
                if narrow:
                    context, states = (x.index_select(0, batch.picks) for x in (context, states))
            if self._compiled and masks.training and not narrow:
                for tensor in (states, context):
                    torch._dynamo.maybe_mark_dynamic(tensor, 0)
                states = self._compiled(weights, states, context, masks)
            else:
                states = self._after_attention(weights, states, context, masks)
        return states

    def _project(self, weights: Mapping[str, Tensor], states: Tensor) -> Tensor:
        """Queries, keys and values in one product."""
        joined = {
            f"all.{kind}": torch.cat([weights[f"{part}.{kind}"] for part in _PARTS])
            for kind in ("weight", "bias")
        }
        return dense(joined, states, "all")


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_bounds: Tensor,
    key_bounds: Tensor,
    width: int,
    dropout: float,
) -> Tensor:
    # PyTorch's public `varlen_attn` calls this operator too, but does not pass dropout on.
    context: Tensor = torch.ops.aten._flash_attention_forward(
        query, key, value, query_bounds, key_bounds, width, width, dropout, False, False
    )[0]
    return context.flatten(1)
