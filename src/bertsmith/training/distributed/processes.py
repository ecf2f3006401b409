"""Start a worker's process, or reuse a warm one, which has imported its framework already."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from bertsmith.engines.config import Rank, Runtime
from bertsmith.runtime import hardware
from bertsmith.runtime.child_process import ChildProcess
from bertsmith.runtime.startup import THREAD_VARIABLES
from bertsmith.training.jobs import EmbedJob, OnnxJob, ScoreJob, TrainJob

_WORKER_MODULE = "bertsmith.training.worker"
_GAUDI_OPS_VARIABLE = "PT_HPU_AUTOCAST_LOWER_PRECISION_OPS_LIST"

_warm_workers: ContextVar[dict[str, ChildProcess]] = ContextVar("warm_workers")


@contextmanager
def warm_workers() -> Iterator[None]:
    """Keep warm workers, one an engine, within this block. Unused ones are killed on exit."""
    if _warm_workers.get(None) is not None:
        yield
        return
    warm: dict[str, ChildProcess] = {}
    token = _warm_workers.set(warm)
    try:
        yield
    finally:
        _warm_workers.reset(token)
        with ExitStack() as stack:
            for worker in warm.values():
                stack.push(worker)


def start_warm_worker(runtime: Runtime) -> None:
    """Import the next single-process job's framework now, on a core that would be idle."""
    warm = _warm_workers.get(None)
    if warm is not None and runtime.device == "cpu" and runtime.engine not in warm:
        request = {"preload": runtime.engine}
        warm[runtime.engine] = ChildProcess(
            "The worker", _WORKER_MODULE, request, _environment(None)
        )


def keep_warm(worker: ChildProcess, runtime: Runtime) -> bool:
    """Keep a finished single-process worker for the next job, if one may come."""
    warm = _warm_workers.get(None)
    if warm is None or runtime.device != "cpu":
        return False
    return warm.setdefault(runtime.engine, worker) is worker


def start_worker(
    title: str,
    job: TrainJob | ScoreJob | EmbedJob | OnnxJob,
    rank: Rank,
    runtime: Runtime | None,
    heartbeat_timeout: float | None,
) -> ChildProcess:
    request = {"job": job.model_dump(mode="json"), "rank": rank.model_dump()}
    reusable = runtime and runtime.device == "cpu" and not rank.addresses
    if runtime and reusable and (worker := _warm_workers.get({}).pop(runtime.engine, None)):
        worker.send_request(request)
        return worker
    return ChildProcess(title, _WORKER_MODULE, request, _environment(runtime), heartbeat_timeout)


def _environment(runtime: Runtime | None) -> dict[str, str]:
    environment = {"TF_CPP_MIN_LOG_LEVEL": "2"}
    if "GLIBC_TUNABLES" not in os.environ:
        # Huge pages for large tensors: a step takes 9% less time, or 20% on PyTorch.
        environment["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"
    cores = hardware.cores()
    threads = max(1, cores // (runtime.processes if runtime else 1))
    # A user's own setting wins. A value equal to `cores` is ours, from `apply_cpu_limit`.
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
