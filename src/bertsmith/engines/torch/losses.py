"""The arithmetic of each loss in models/losses.py."""

import torch
from torch import Tensor
from torch.nn import functional

from bertsmith.engines.torch.encoder import DeviceBatch
from bertsmith.models.losses import LossName


def unreduced_loss(name: LossName, logits: Tensor, targets: Tensor, batch: DeviceBatch) -> Tensor:
    match name:
        case "class":
            return functional.cross_entropy(logits, targets, reduction="none")
        case "binary":
            return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        case "squared":
            return (logits - targets).square()
        case "span":
            positions = torch.arange(batch.slot_row.shape[1], device=logits.device)
            real = positions < batch.lengths[:, None]
            tokens = torch.where(real, batch.starts[:, None] + positions, 0).flatten()
            by_row = logits.index_select(0, tokens).view(*real.shape, -1)
            by_row = by_row.masked_fill(~real[:, :, None], -1e9)
            return functional.cross_entropy(by_row, targets, reduction="none").mean(dim=1)
