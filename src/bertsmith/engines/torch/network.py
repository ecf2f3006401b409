"""What the engine needs of a model, ours or transformers'."""

from typing import Protocol

from torch import Tensor, device, nn

from bertsmith.engines.packing import PackedBatch
from bertsmith.engines.torch.dropout import Dropout

DeviceBatch = PackedBatch[Tensor]


class Network(Protocol):
    # The names of the dense layers' kernels, which alone have weight decay.
    matrices: set[str]

    def move_to(self, target: device) -> dict[str, nn.Parameter]:
        """Returns the weights, by name."""

    def logits(self, batch: DeviceBatch, dropout: Dropout) -> Tensor:
        """At the head's level: for each row, token or masked token."""
