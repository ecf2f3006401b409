"""Targets and loss weights for a micro-batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bertsmith.engines.packing import PackedBatch
from bertsmith.models.heads import Head
from bertsmith.models.losses import Loss, Targets
from bertsmith.objectives.windows import IGNORED, Window


class TargetBuilder(NamedTuple):
    """Lines the windows' targets up with the head's logits, for the loss to encode."""

    head: Head
    loss: Loss

    def build(self, windows: Sequence[Window], batch: PackedBatch) -> Targets:
        raw, real = [window.targets for window in windows], batch.lengths > 0
        if self.head.token_targets:
            targets = np.full(len(batch.tokens), IGNORED, np.int32)
            for start, row in zip(batch.starts, raw, strict=False):
                targets[start : start + len(row)] = row
            if self.head.level == "masked_token":
                masked = int((targets >= 0).sum())
                targets = targets[batch.masked_positions]
                targets[masked:] = IGNORED
            raw, real = [targets], targets >= 0
        return Targets(self.loss.name, *self.loss.encode(raw, real.astype(np.float32)))
