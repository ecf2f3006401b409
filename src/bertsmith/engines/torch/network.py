"""What the engine needs of a model, ours or transformers'."""

from typing import NamedTuple, Protocol

from torch import Tensor, device, nn

from bertsmith.engines.torch.dropout import Dropout


class DeviceBatch(NamedTuple):
    """A `PackedBatch` on the device."""

    tokens: Tensor
    positions: Tensor
    segments: Tensor
    starts: Tensor
    lengths: Tensor
    slot_token: Tensor
    slot_row: Tensor
    token_slot: Tensor
    masked_positions: Tensor


class Network(Protocol):
    def move_to(self, target: device) -> dict[str, nn.Parameter]:
        """Returns the weights, by name."""

    def has_weight_decay(self, name: str) -> bool: ...

    def logits(self, batch: DeviceBatch, dropout: Dropout) -> Tensor:
        """At the head's level: for each row, token or masked token."""
