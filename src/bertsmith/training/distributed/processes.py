"""Start a worker's process, or take one that has loaded its framework already."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from bertsmith.runtime import hardware
from bertsmith.runtime.child_process import Child
from bertsmith.runtime.startup import THREAD_VARIABLES
from bertsmith.training.jobs import OnnxJob, Runtime, ScoreJob, Seat, TrainJob

_MODULE = "bertsmith.training.worker"
_GAUDI_OPS_VARIABLE = "PT_HPU_AUTOCAST_LOWER_PRECISION_OPS_LIST"

_spares: ContextVar[dict[str, Child]] = ContextVar("spares")


@contextmanager
def spare_workers() -> Iterator[None]:
    """Within this there can be spares. One that nobody took is ended on leaving."""
    if _spares.get(None) is not None:
        yield
        return
    spares: dict[str, Child] = {}
    token = _spares.set(spares)
    try:
        yield
    finally:
        _spares.reset(token)
        with ExitStack() as stack:
            for spare in spares.values():
                stack.push(spare)


def start_spare(runtime: Runtime) -> None:
    """Have the next lone worker load its framework now, on a core that would be idle."""
    spares = _spares.get(None)
    if spares is not None and runtime.device == "cpu" and runtime.engine not in spares:
        request = {"spare": runtime.engine}
        spares[runtime.engine] = Child("The worker", _MODULE, request, _environment(None))


def keep_as_spare(worker: Child, runtime: Runtime) -> bool:
    """Have a lone worker that has finished take the next job too, if one may come."""
    spares = _spares.get(None)
    if spares is None or runtime.device != "cpu":
        return False
    return spares.setdefault(runtime.engine, worker) is worker


def start_worker(
    title: str,
    job: TrainJob | ScoreJob | OnnxJob,
    seat: Seat,
    runtime: Runtime | None,
    silence: float | None,
) -> Child:
    request = {"job": job.model_dump(mode="json"), "seat": seat.model_dump()}
    alone = runtime and runtime.device == "cpu" and not seat.addresses
    if runtime and alone and (spare := _spares.get({}).pop(runtime.engine, None)):
        spare.ask(request)
        return spare
    return Child(title, _MODULE, request, _environment(runtime), silence)


def _environment(runtime: Runtime | None) -> dict[str, str]:
    environment = {"TF_CPP_MIN_LOG_LEVEL": "2"}
    if "GLIBC_TUNABLES" not in os.environ:
        # Huge pages for large tensors: a step takes 9% less time, or 20% on PyTorch.
        environment["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"
    cores = hardware.cores()
    threads = max(1, cores // (runtime.processes if runtime else 1))
    # A user's own number stands. All of the cores is what `follow_cpu_limit` sets.
    if threads < hardware.visible_cores() and os.getenv("OMP_NUM_THREADS") in (None, str(cores)):
        environment |= dict.fromkeys(THREAD_VARIABLES, str(threads))
    if runtime and runtime.device == "hpu":
        # Always set: Gaudi's driver takes its absence for 0, and transformers for 1.
        environment["PT_HPU_LAZY_MODE"] = str(int(runtime.lazy))
        # Intel's own list also has LayerNorm, softmax and sums, which need float32.
        if _GAUDI_OPS_VARIABLE not in os.environ:
            operators = Path(__file__).parents[2] / "engines/torch/gaudi_bfloat16_ops.txt"
            environment[_GAUDI_OPS_VARIABLE] = str(operators)
    return environment
