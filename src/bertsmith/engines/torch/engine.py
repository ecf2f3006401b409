"""Forward, backward and update in PyTorch."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from numpy.typing import NDArray
from torch import Tensor

from bertsmith.engines.base import OptimizerConfig, OutOfMemoryError, Scalar, StateName
from bertsmith.engines.dropout_masks import DropoutMaskCache
from bertsmith.engines.packing import PackedBatch
from bertsmith.engines.torch.device import Device
from bertsmith.engines.torch.encoder import Dropout, Encoder
from bertsmith.engines.torch.lamb import Lamb
from bertsmith.engines.torch.losses import unreduced_loss
from bertsmith.models.heads import Weights
from bertsmith.models.losses import Floats, Targets

if TYPE_CHECKING:
    from bertsmith.engines.torch.transformers_model import TransformersModel

Network: TypeAlias = "Encoder | TransformersModel"
_STATE_KEYS = {"first_moments": "exp_avg", "second_moments": "exp_avg_sq"}
# Only CUDA has an error class for it. These are the CPU's message, and Gaudi's.
_OOM_TEXTS = ("can't allocate memory", "Allocation failed")


@contextmanager
def _memory_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or any(s in str(error) for s in _OOM_TEXTS):
            raise OutOfMemoryError from error
        raise


class TorchEngine:
    def __init__(
        self, network: Network, device: Device, optimizer: OptimizerConfig | None = None
    ) -> None:
        self.network, self.device = network, device
        with _memory_errors():
            self.weights = network.move_to(device.target)
            if optimizer:
                self.max_norm = optimizer.max_gradient_norm
                self.optimizer = self._build_optimizer(optimizer)
        self._logits = device.compile(network.logits)
        self.mask_cache = None
        if device.runtime.caches_dropout_masks and isinstance(network, Encoder):
            dtype = getattr(torch, device.runtime.precision)
            self.mask_cache = DropoutMaskCache(
                network.architecture, network.row_by_row, lambda x: torch.from_numpy(x).to(dtype)
            )

    @_memory_errors()
    def infer(self, batch: PackedBatch) -> Floats:
        with torch.no_grad(), self.device.autocast():
            tensors = PackedBatch(*map(self._to_device, batch))
            logits: Tensor = self._logits(tensors, Dropout(False))
        self.device.mark_step()
        return logits.cpu().numpy()

    @_memory_errors()
    def accumulate(self, batch: PackedBatch, targets: Targets, scale: float, seed: int) -> Scalar:
        torch.manual_seed(seed)
        tensors = PackedBatch(*map(self._to_device, batch))
        dropout = Dropout(True, self.mask_cache.buffers_for(batch) if self.mask_cache else None)
        with self.device.autocast():
            logits = self._logits(tensors, dropout)
        values, loss_weights = self._to_device(targets.values), self._to_device(targets.weights)
        losses = unreduced_loss(targets.loss, logits, values, tensors)
        loss = scale * torch.where(loss_weights > 0, losses * loss_weights, 0).sum()
        loss.backward()  # type: ignore[no-untyped-call]
        self.device.mark_step()
        return loss.detach()

    def zero_grad(self) -> None:
        for weight in self.weights.values():
            weight.grad = None

    @_memory_errors()
    def update(self, step: int, lr: float, loss_scale: float = 1.0, skip: bool = False) -> Scalar:
        gradients = self._reduce_gradients(skip)
        norm = self.device.total_norm(gradients) / loss_scale
        divisor = ((norm + 1e-6) / self.max_norm).clamp(min=1) * loss_scale
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        for state in self.optimizer.state.values():
            state["step"].fill_(step - 1)
        if not self._habana_adamw:
            # It clips and skips by itself, with no pass of its own and no wait for the norm.
            vars(self.optimizer).update(grad_scale=divisor, found_inf=(~norm.isfinite()).float())
            self.optimizer.step()
        elif math.isfinite(norm):
            torch._foreach_div_(gradients, divisor.item())
            for group in self.optimizer.param_groups:
                # It counts steps by group, and adds epsilon before Adam's bias correction.
                correction = math.sqrt(1 - group["betas"][1] ** step)
                group.update(step=step - 1, eps=self.optimizer.defaults["eps"] * correction)
            self.device.mark_step()
            self.optimizer.step()
        self.device.mark_step()
        self.zero_grad()
        return norm

    def get_state(self, name: StateName, only: Sequence[str] = ()) -> Weights:
        state = self._state(name)
        return {key: state[key].cpu().numpy() for key in only or state}

    def set_state(self, name: StateName, values: Weights) -> None:
        for key, tensor in self._state(name).items():
            tensor.copy_(torch.from_numpy(values[key]).view_as(tensor))

    def _state(self, name: StateName) -> dict[str, Tensor]:
        if name == "weights":
            return {key: weight.detach() for key, weight in self.weights.items()}
        return {key: self.optimizer.state[w][_STATE_KEYS[name]] for key, w in self.weights.items()}

    def _reduce_gradients(self, skip: bool) -> list[Tensor]:
        """Every weight's, summed over the workers. A worker may have had no rows."""
        weights = list(self.weights.values())
        gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
        if skip:
            gradients[-1].fill_(math.nan)
        if self.device.is_distributed:
            flat = torch.cat([gradient.flatten() for gradient in gradients])
            self.device.all_reduce(flat)
            parts = flat.split([weight.numel() for weight in weights])  # type: ignore[no-untyped-call]
            gradients = [part.view_as(w) for part, w in zip(parts, weights, strict=True)]
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        return gradients

    def _build_optimizer(self, config: OptimizerConfig) -> torch.optim.Optimizer:
        params: dict[bool, list[Tensor]] = {True: [], False: []}
        for name, weight in self.weights.items():
            params[name in self.network.matrices].append(weight)
        groups = [{"params": params[on], "weight_decay": config.weight_decay * on} for on in params]
        betas, epsilon = (config.beta1, config.beta2), config.epsilon
        self._habana_adamw = config.algorithm == "adamw" and self.device.runtime.device == "hpu"
        fused = config.algorithm == "adamw" and not self._habana_adamw
        optimizer: torch.optim.Optimizer
        if fused:
            optimizer = torch.optim.AdamW(groups, betas=betas, eps=epsilon, fused=True)
        elif self._habana_adamw:
            habana = import_module("habana_frameworks.torch.hpex.optimizers")
            optimizer = habana.FusedAdamW(groups, betas=betas, eps=epsilon)
        else:
            optimizer = Lamb(groups, betas, epsilon)
        # Made now rather than at the first step, so that a checkpoint can be read into it.
        for weight in self.weights.values():
            moments = {key: torch.zeros_like(weight) for key in _STATE_KEYS.values()}
            step = torch.zeros(()).to(self.device.target if fused else "cpu")
            optimizer.state[weight] = {"step": step, **moments}
        return optimizer

    def _to_device(self, values: NDArray[Any]) -> Tensor:
        tensor = torch.from_numpy(values)
        tensor = tensor if tensor.is_floating_point() else tensor.long()
        # A blocking copy waits for all the work that is queued on the GPU.
        return tensor.to(self.device.target, non_blocking=self.device.runtime.device == "cuda")
