"""PyTorch on one device, joined to the other workers by torch.distributed."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
from torch import Tensor, distributed, profiler

from bertsmith.engines.base import COLLECTIVE_SECONDS, Floats, Optimizer, PeerLostError
from bertsmith.engines.torch.device import Device
from bertsmith.engines.torch.encoder import Encoder
from bertsmith.engines.torch.engine import TorchEngine
from bertsmith.engines.torch.network import Network
from bertsmith.engines.xplane import Span, write_xplane
from bertsmith.models.config import Architecture
from bertsmith.models.families import Head
from bertsmith.models.weights import Weights
from bertsmith.training.jobs import Runtime, Seat

TRACE_FILE = "plugins/profile/torch/worker.xplane.pb"


class TorchFramework:
    def __init__(self, runtime: Runtime, seat: Seat) -> None:
        self.device = Device(runtime, seat)
        self.alone = not seat.addresses
        if not self.alone:
            _join(seat, self.device.collectives)

    def sum(self, values: Floats) -> Floats:
        if self.alone:
            return values
        tensor = torch.tensor(values).to(self.device.place)
        _add_up(tensor)
        return tensor.cpu().numpy()

    def engine(
        self,
        architecture: Architecture,
        head: Head,
        weights: Weights,
        optimizer: Optimizer | None,
        long_rows: bool,
    ) -> TorchEngine:
        row_by_row = long_rows and self.device.runtime.plain_processor
        return self.engine_of(Encoder(architecture, head, weights, row_by_row), optimizer)

    def engine_of(self, network: Network, optimizer: Optimizer | None) -> TorchEngine:
        return TorchEngine(network, self.device, optimizer, None if self.alone else _add_up)

    @contextmanager
    def profile(self, folder: Path) -> Iterator[dict[str, float]]:
        seconds: dict[str, float] = {}
        with profiler.profile() as trace:
            yield seconds
        (folder / TRACE_FILE).parent.mkdir(parents=True)
        spans = (
            Span(
                f"{e.device_type.name} {e.thread}",
                e.name,
                e.time_range.start,
                e.time_range.elapsed_us(),
            )
            for e in trace.events() or ()
        )
        write_xplane(folder / TRACE_FILE, spans)
        on_gpu = self.device.runtime.device == "cuda"
        for row in trace.key_averages():
            if not on_gpu:
                seconds[row.key] = row.self_cpu_time_total / 1e6
            elif row.device_type.name == "CUDA":
                seconds[row.key] = row.self_device_time_total / 1e6


def _join(seat: Seat, backend: str) -> None:
    if seat.on_loopback:
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(variable, socket.if_nameindex()[0][1])
    (host, port), first = seat.addresses[0], seat.rank == 0
    timeout = timedelta(seconds=COLLECTIVE_SECONDS)
    # Left to itself, the store would listen on every interface.
    listener = socket.create_server((host, port)).detach() if first else None
    store = distributed.TCPStore(  # type: ignore[attr-defined]
        host, port, seat.workers, first, timeout, master_listen_fd=listener, use_libuv=False
    )
    distributed.init_process_group(
        backend, store=store, rank=seat.rank, world_size=seat.workers, timeout=timeout
    )


def _add_up(tensor: Tensor) -> None:
    try:
        distributed.all_reduce(tensor)
    except RuntimeError as error:
        raise PeerLostError from error
