"""TensorFlow on one device, joined to the other workers by MultiWorkerMirroredStrategy."""

import json
import os
import socket
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith.engines.base import (
    COLLECTIVE_TIMEOUT_SECONDS,
    ModelSpec,
    OptimizerConfig,
    PeerLostError,
)
from bertsmith.engines.config import Rank, Runtime
from bertsmith.engines.tensorflow.engine import TensorFlowEngine
from bertsmith.errors import InputError
from bertsmith.models.losses import Floats

_PACK_BYTES = 32 * 2**20


class TensorFlowFramework:
    def __init__(self, runtime: Runtime, rank: Rank) -> None:
        self.runtime = runtime
        _select_device(runtime.device, rank)
        self._strategy = _build_strategy(rank, runtime.device) if rank.addresses else None
        self._collective = tf.function(self._run_collective, autograph=False)

    def all_reduce(self, values: Floats) -> Floats:
        return np.asarray(self._sum_tensors([tf.constant(values)])[0]) if self._strategy else values

    def build_engine(self, model: ModelSpec, optimizer: OptimizerConfig | None) -> TensorFlowEngine:
        all_reduce = self._sum_tensors if self._strategy else None
        return TensorFlowEngine(model, self.runtime, optimizer, all_reduce)

    @contextmanager
    def profile(self, folder: Path) -> Iterator[dict[str, float]]:
        seconds: dict[str, float] = {}
        with tf.profiler.experimental.Profile(str(folder)):
            yield seconds
        for path in folder.rglob("*.xplane.pb"):
            seconds.update(_operation_seconds(path, self.runtime.device))

    def _sum_tensors(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        try:
            return list(self._collective(tensors))
        except tf.errors.ResourceExhaustedError:
            raise
        except tf.errors.OpError as error:
            raise PeerLostError from error

    def _run_collective(self, tensors: list[tf.Tensor]) -> Any:
        options = tf.distribute.experimental.CommunicationOptions(
            bytes_per_pack=_PACK_BYTES, timeout_seconds=COLLECTIVE_TIMEOUT_SECONDS
        )

        def replica() -> Any:
            placed = [tf.identity(tensor) for tensor in tensors]  # gives each its device
            return tf.distribute.get_replica_context().all_reduce("SUM", placed, options)

        assert self._strategy
        return self._strategy.run(replica)


def _select_device(device: str, rank: Rank) -> None:
    if device == "cpu":
        tf.config.set_visible_devices([], "GPU")
        # Each kernel already uses every core; two at once only evict each other's caches.
        # An all-reduce waits in a thread of its own.
        tf.config.threading.set_inter_op_parallelism_threads(2 if rank.addresses else 1)
        return
    gpus = tf.config.list_physical_devices("GPU")
    if len(gpus) <= rank.local_rank:
        raise InputError(
            "TensorFlow cannot use this machine's GPU. `bertsmith doctor` says why. "
            "Set compute.devices to 0 to use the CPU."
        )
    tf.config.set_visible_devices(gpus[rank.local_rank], "GPU")
    tf.config.experimental.set_memory_growth(gpus[rank.local_rank], True)
    tf.config.experimental.enable_tensor_float_32_execution(False)


def _build_strategy(rank: Rank, device: str) -> Any:
    # Never the platform's own TF_CONFIG: it knows of one process a machine, and Vertex AI's may
    # name a role that TensorFlow rejects.
    cluster = {"worker": [f"{host}:{port}" for host, port in rank.addresses]}
    task = {"type": "worker", "index": rank.global_rank}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
    backends = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(
        implementation=backends.NCCL if device == "cuda" else backends.RING
    )
    _, port = rank.addresses[rank.global_rank]
    with _bind_to_loopback(port) if rank.on_loopback and sys.platform == "linux" else nullcontext():
        return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)


def _operation_seconds(trace: Path, device: str) -> dict[str, float]:
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    seconds: Counter[str] = Counter()
    for plane in XSpace.FromString(trace.read_bytes()).planes:
        if plane.name.startswith("/device:") != (device != "cpu"):
            continue
        for event in (event for line in plane.lines for event in line.events):
            metadata = plane.event_metadata[event.metadata_id]
            # On the host, only operations have a display name, which is their kind.
            if name := metadata.display_name if device == "cpu" else metadata.name:
                seconds[name] += event.duration_ps
    return {name: picoseconds / 1e12 for name, picoseconds in seconds.items()}


@contextmanager
def _bind_to_loopback(port: int) -> Iterator[None]:
    """Keep TensorFlow's server off the network when all workers are on this machine.

    It runs whatever it is sent, listens on every interface, and has no setting for that. On Linux
    its socket can be bound to the loopback device from outside, as soon as it exists.
    """
    started = threading.Event()

    def poll() -> None:
        while not _bind(port) and not started.wait(0.005):
            pass

    threading.Thread(target=poll, daemon=True).start()
    try:
        yield
    finally:
        started.set()
        _bind(port)


def _bind(port: int) -> bool:
    bound = False
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if not os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
                continue
            with socket.fromfd(int(descriptor), socket.AF_INET6, socket.SOCK_STREAM) as candidate:
                listening = candidate.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                if listening and candidate.getsockname()[1:2] == (port,):
                    candidate.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                    bound = True
    return bound
