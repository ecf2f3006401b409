"""Which engine a worker uses, on which device, and with which other workers."""

from typing import Literal

from pydantic import BaseModel

# Each is also the name of its framework's module, and of its package here.
EngineName = Literal["tensorflow", "torch"]
DeviceType = Literal["cpu", "cuda", "hpu"]
Precision = Literal["float32", "bfloat16", "float16"]


class Runtime(BaseModel):
    """The engine, the precision and `fresh_dropout` are in a step's key. The rest is placement."""

    engine: EngineName
    device: DeviceType
    precision: Precision
    # On each machine: one for each accelerator.
    processes: int = 1
    compiled: bool = False
    # Gaudi's older mode, which gathers operations into a graph until it is told to run them.
    lazy: bool = False
    # The most tokens in a micro-batch, from compute.pass_tokens.
    pass_tokens: int | None = None
    fresh_dropout: bool = False

    @property
    def eager_cpu(self) -> bool:
        """Shapes may vary and the host never waits, so loops and slices cost next to nothing."""
        return self.device == "cpu" and not self.compiled

    @property
    def caches_dropout_masks(self) -> bool:
        return self.eager_cpu and not self.fresh_dropout


class Rank(BaseModel):
    """One worker's place in a distributed run."""

    global_rank: int = 0
    local_rank: int = 0
    # Each worker's host and a port that is free there. Empty for a single worker.
    addresses: list[tuple[str, int]] = []

    @property
    def world_size(self) -> int:
        return len(self.addresses) or 1

    @property
    def on_loopback(self) -> bool:
        return all(host.startswith("127.") for host, _ in self.addresses)
