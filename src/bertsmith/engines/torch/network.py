"""What the engine needs of a model, ours or transformers'."""

from typing import NamedTuple, Protocol

from torch import Tensor, device, nn

from bertsmith.engines.torch.dropout import Masks
from bertsmith.models.families import Head


class Tensors(NamedTuple):
    """A `Batch` on the device."""

    tokens: Tensor
    positions: Tensor
    segments: Tensor
    starts: Tensor
    lengths: Tensor
    slot_token: Tensor
    slot_row: Tensor
    token_slot: Tensor
    picks: Tensor


class Network(Protocol):
    head: Head

    def move_to(self, place: device) -> dict[str, nn.Parameter]:
        """Returns the weights, by name."""

    def decays(self, name: str) -> bool: ...

    def logits(self, batch: Tensors, masks: Masks) -> Tensor:
        """For each row, each pick or each token, as the head has it."""
