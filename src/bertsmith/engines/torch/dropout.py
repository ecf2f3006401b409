"""One forward pass's dropout. It follows PyTorch's seed."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from bertsmith.engines.dropout_masks import OFFSETS, STRIDE


class Dropout:
    """A rate without a cached buffer gets fresh draws."""

    def __init__(self, training: bool, buffers: Mapping[float, Tensor] | None = None) -> None:
        self.training, self.buffers = training, buffers or {}

    def apply(self, states: Tensor, rate: float) -> Tensor:
        if rate not in self.buffers:
            return functional.dropout(states, rate, self.training)
        start = STRIDE * int(torch.randint(OFFSETS, ()))
        return states * self.buffers[rate][start : start + states.numel()].view(states.shape)
