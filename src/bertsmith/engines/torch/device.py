"""What differs between a CPU, an NVIDIA GPU and a Gaudi card."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch

from bertsmith.engines.base import PeerLostError
from bertsmith.engines.config import Rank, Runtime
from bertsmith.engines.packing import MAX_SHAPES
from bertsmith.errors import InputError


class Device:
    def __init__(self, runtime: Runtime, rank: Rank) -> None:
        self.runtime = runtime
        self.target = torch.device(runtime.device)
        self.backend = {"cpu": "gloo", "cuda": "nccl", "hpu": "hccl"}[runtime.device]
        self.is_distributed = bool(rank.addresses)
        # In lazy mode, runs the operations gathered so far.
        self.mark_step: Callable[[], None] = lambda: None
        if runtime.device == "cuda":
            if torch.cuda.device_count() <= rank.local_rank:
                raise InputError(
                    "PyTorch cannot use this machine's GPU. `bertsmith doctor` says why. Set "
                    "compute.devices to 0 to use the CPU."
                )
            torch.cuda.set_device(rank.local_rank)
            # On an H100 masked attention prefers cuDNN, which builds a plan for each new shape.
            torch.backends.cuda.enable_cudnn_sdp(False)
        elif runtime.device == "hpu":
            core = import_module("habana_frameworks.torch.core")  # registers the device
            if runtime.lazy:
                self.mark_step = core.mark_step
            if self.is_distributed:  # registers the back end, and selects this worker's card
                hccl = import_module("habana_frameworks.torch.distributed.hccl")
                hccl.initialize_distributed_hpu(rank.world_size, rank.global_rank, rank.local_rank)
        else:
            # A resumed run must repeat an uninterrupted one, whatever operations a model uses.
            torch.use_deterministic_algorithms(True, warn_only=True)
            torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]

    def autocast(self) -> torch.autocast:
        precision = self.runtime.precision
        half = torch.float16 if precision == "float16" else torch.bfloat16
        return torch.autocast(self.runtime.device, half, enabled=precision != "float32")

    def all_reduce(self, tensor: torch.Tensor) -> None:
        try:
            torch.distributed.all_reduce(tensor)
        except RuntimeError as error:
            raise PeerLostError from error

    def total_norm(self, tensors: list[torch.Tensor]) -> torch.Tensor:
        if self.runtime.device != "cpu":
            return torch.nn.utils.get_total_norm(tensors)
        # A dot product uses every core, and takes half the time.
        return torch.stack([x.flatten().dot(x.flatten()) for x in tensors]).sum().sqrt()

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if not self.runtime.compiled:
            return function
        # Each shape is compiled for training and for validation, and again if memory runs out.
        torch._dynamo.config.recompile_limit = 8 * MAX_SHAPES
        backend = "hpu_backend" if self.runtime.device == "hpu" else "inductor"
        return torch.compile(function, backend=backend, dynamic=False)
