"""Forward, backward and update in PyTorch."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, SupportsFloat

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bertsmith.engines.base import Floats, Optimizer, OutOfMemoryError, Part
from bertsmith.engines.dropout_masks import Tapes
from bertsmith.engines.packing import Batch
from bertsmith.engines.torch.device import Device
from bertsmith.engines.torch.dropout import Masks
from bertsmith.engines.torch.encoder import Encoder
from bertsmith.engines.torch.lamb import Lamb
from bertsmith.engines.torch.network import Network, Tensors
from bertsmith.models.weights import Weights
from bertsmith.objectives.base import Loss
from bertsmith.training.targets import Targets

_STATE_KEYS = {"first_moments": "exp_avg", "second_moments": "exp_avg_sq"}
# Only CUDA has an error class for it. These are the processor's words, and Gaudi's.
_NO_MEMORY = ("can't allocate memory", "Allocation failed")


@contextmanager
def _memory_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or any(s in str(error) for s in _NO_MEMORY):
            raise OutOfMemoryError from error
        raise


class TorchEngine:
    """`add_up` sums a tensor over the workers, in place."""

    def __init__(
        self,
        network: Network,
        device: Device,
        optimizer: Optimizer | None = None,
        add_up: Callable[[Tensor], None] | None = None,
    ) -> None:
        self.network, self.device, self.add_up = network, device, add_up
        with _memory_errors():
            self.weights = network.move_to(device.place)
            if optimizer:
                self.limit = optimizer.max_gradient_norm
                self.updater = self._updater(optimizer)
        self._logits = device.compile(network.logits)
        self.tapes = None
        if device.runtime.taped_dropout and isinstance(network, Encoder):
            kind = getattr(torch, device.runtime.precision)
            self.tapes = Tapes(
                network.architecture,
                network.row_by_row,
                lambda tape: torch.from_numpy(tape).to(kind),
            )

    @_memory_errors()
    def infer(self, batch: Batch) -> Floats:
        with torch.no_grad(), self.device.autocast():
            tensors = Tensors(*map(self._on_device, batch))
            logits: Tensor = self._logits(tensors, Masks(False))
        self.device.mark_step()
        return logits.cpu().numpy()

    @_memory_errors()
    def accumulate(self, batch: Batch, targets: Targets, weight: float, seed: int) -> SupportsFloat:
        torch.manual_seed(seed)
        tensors = Tensors(*map(self._on_device, batch))
        masks = Masks(True)
        if self.tapes:
            masks.tapes = dict(
                zip(self.tapes.rates, self.tapes.long_enough_for(batch), strict=True)
            )
        with self.device.autocast():
            logits = self._logits(tensors, masks)
        values, shares = self._on_device(targets.values), self._on_device(targets.weights)
        losses = _losses(targets.loss, logits, values, tensors)
        loss = weight * torch.where(shares > 0, losses * shares, 0).sum()
        loss.backward()  # type: ignore[no-untyped-call]
        self.device.mark_step()
        return loss.detach()

    def discard(self) -> None:
        for weight in self.weights.values():
            weight.grad = None

    @_memory_errors()
    def update(
        self, step: int, learning_rate: float, loss_scale: float = 1.0, veto: bool = False
    ) -> SupportsFloat:
        gradients = self._gradients(veto)
        norm = self.device.norm(gradients) / loss_scale
        divisor = ((norm + 1e-6) / self.limit).clamp(min=1) * loss_scale
        for group in self.updater.param_groups:
            group["lr"] = learning_rate
        for state in self.updater.state.values():
            state["step"].fill_(step - 1)
        if not self._intels_adamw:
            # It clips and skips by itself, with no pass of its own and no wait for the norm.
            vars(self.updater).update(grad_scale=divisor, found_inf=(~norm.isfinite()).float())
            self.updater.step()
        elif math.isfinite(norm):
            torch._foreach_div_(gradients, divisor.item())
            for group in self.updater.param_groups:
                # It counts steps by group, and adds epsilon before Adam's bias correction.
                correction = math.sqrt(1 - group["betas"][1] ** step)
                group.update(step=step - 1, eps=self.updater.defaults["eps"] * correction)
            self.device.mark_step()
            self.updater.step()
        self.device.mark_step()
        self.discard()
        return norm

    def read(self, part: Part) -> Weights:
        return {name: values.cpu().numpy() for name, values in self._part(part).items()}

    def write(self, part: Part, values: Weights) -> None:
        for name, target in self._part(part).items():
            target.copy_(torch.from_numpy(values[name]).view_as(target))

    def _part(self, part: Part) -> dict[str, Tensor]:
        if part == "weights":
            return {name: weight.detach() for name, weight in self.weights.items()}
        return {name: self.updater.state[w][_STATE_KEYS[part]] for name, w in self.weights.items()}

    def _gradients(self, veto: bool) -> list[Tensor]:
        """Every weight's, summed over the workers. A worker may have had no rows."""
        weights = list(self.weights.values())
        gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
        if veto:
            gradients[-1].fill_(math.nan)
        if self.add_up:
            joined = torch.cat([gradient.flatten() for gradient in gradients])
            self.add_up(joined)
            parts = joined.split([weight.numel() for weight in weights])  # type: ignore[no-untyped-call]
            gradients = [part.view_as(w) for part, w in zip(parts, weights, strict=True)]
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        return gradients

    def _updater(self, optimizer: Optimizer) -> torch.optim.Optimizer:
        groups = [
            {
                "params": [
                    w for name, w in self.weights.items() if self.network.decays(name) == on
                ],
                "weight_decay": optimizer.weight_decay * on,
            }
            for on in (True, False)
        ]
        betas, epsilon = (optimizer.beta1, optimizer.beta2), optimizer.epsilon
        self._intels_adamw = optimizer.rule == "adamw" and self.device.runtime.device == "hpu"
        fused = optimizer.rule == "adamw" and not self._intels_adamw
        updater: torch.optim.Optimizer
        if fused:
            updater = torch.optim.AdamW(groups, betas=betas, eps=epsilon, fused=True)
        elif self._intels_adamw:
            intel = import_module("habana_frameworks.torch.hpex.optimizers")
            updater = intel.FusedAdamW(groups, betas=betas, eps=epsilon)
        else:
            updater = Lamb(groups, betas, epsilon)
        # Made now rather than at the first step, so that a checkpoint can be read into it.
        for weight in self.weights.values():
            moments = {key: torch.zeros_like(weight) for key in _STATE_KEYS.values()}
            step = torch.zeros(()).to(self.device.place if fused else "cpu")
            updater.state[weight] = {"step": step, **moments}
        return updater

    def _on_device(self, values: NDArray[Any]) -> Tensor:
        tensor = torch.from_numpy(values)
        tensor = tensor if tensor.is_floating_point() else tensor.long()
        # A blocking copy waits for all the work that the GPU has been handed.
        return tensor.to(self.device.place, non_blocking=self.device.runtime.device == "cuda")


def _losses(kind: Loss, logits: Tensor, targets: Tensor, batch: Tensors) -> Tensor:
    if kind == "class":
        return functional.cross_entropy(logits, targets, reduction="none")
    if kind == "binary":
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    if kind == "squared":
        return (logits - targets).square()
    places = torch.arange(batch.slot_row.shape[1], device=logits.device)
    real = places < batch.lengths[:, None]
    by_row = logits.index_select(0, torch.where(real, batch.starts[:, None] + places, 0).flatten())
    by_row = by_row.view(*real.shape, -1).masked_fill(~real[:, :, None], -1e9)
    return functional.cross_entropy(by_row, targets, reduction="none").mean(dim=1)
