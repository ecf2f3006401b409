"""PyTorch on one device, joined to the other workers by torch.distributed."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed, profiler

from bertsmith.engines.base import COLLECTIVE_TIMEOUT_SECONDS, ModelSpec, OptimizerConfig
from bertsmith.engines.config import Rank, Runtime
from bertsmith.engines.torch.device import Device
from bertsmith.engines.torch.encoder import Encoder
from bertsmith.engines.torch.engine import Network, TorchEngine
from bertsmith.engines.torch.xplane import write_xplane
from bertsmith.models.losses import Floats

TRACE_FILE = "plugins/profile/torch/worker.xplane.pb"


class TorchFramework:
    def __init__(self, runtime: Runtime, rank: Rank) -> None:
        self.device = Device(runtime, rank)
        if self.device.is_distributed:
            _init_process_group(rank, self.device.backend)

    def all_reduce(self, values: Floats) -> Floats:
        if not self.device.is_distributed:
            return values
        tensor = torch.tensor(values).to(self.device.target)
        self.device.all_reduce(tensor)
        return tensor.cpu().numpy()

    def build_engine(
        self, model: "ModelSpec | Network", optimizer: OptimizerConfig | None
    ) -> TorchEngine:
        if isinstance(model, ModelSpec):
            model = Encoder(model, self.device.runtime.eager_cpu)
        return TorchEngine(model, self.device, optimizer)

    @contextmanager
    def profile(self, folder: Path) -> Iterator[dict[str, float]]:
        seconds: dict[str, float] = {}
        with profiler.profile() as trace:
            yield seconds
        (folder / TRACE_FILE).parent.mkdir(parents=True)
        write_xplane(folder / TRACE_FILE, trace.events() or ())
        on_gpu = self.device.runtime.device == "cuda"
        for row in trace.key_averages():
            if not on_gpu:
                seconds[row.key] = row.self_cpu_time_total / 1e6
            elif row.device_type.name == "CUDA":
                seconds[row.key] = row.self_device_time_total / 1e6


def _init_process_group(rank: Rank, backend: str) -> None:
    if rank.on_loopback:
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(variable, socket.if_nameindex()[0][1])
    (host, port), is_master = rank.addresses[0], rank.global_rank == 0
    timeout = timedelta(seconds=COLLECTIVE_TIMEOUT_SECONDS)
    # Left to itself, the store would listen on every interface.
    listener = socket.create_server((host, port)).detach() if is_master else None
    store = distributed.TCPStore(  # type: ignore[attr-defined]
        host, port, rank.world_size, is_master, timeout, master_listen_fd=listener, use_libuv=False
    )
    distributed.init_process_group(
        backend, store=store, rank=rank.global_rank, world_size=rank.world_size, timeout=timeout
    )
