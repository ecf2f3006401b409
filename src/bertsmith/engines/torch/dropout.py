"""One pass's dropout. It follows PyTorch's seed."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from bertsmith.engines.dropout_masks import STARTS, STRIDE


class Masks:
    """A rate that has no tape gets fresh draws."""

    def __init__(self, training: bool, tapes: Mapping[float, Tensor] | None = None) -> None:
        self.training, self.tapes = training, tapes or {}

    def drop(self, states: Tensor, rate: float) -> Tensor:
        if rate not in self.tapes:
            return functional.dropout(states, rate, self.training)
        start = STRIDE * int(torch.randint(STARTS, ()))
        return states * self.tapes[rate][start : start + states.numel()].view(states.shape)
