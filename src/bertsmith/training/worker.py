"""The worker process: the only place where a framework is loaded."""

import pkgutil
import signal
import time
import traceback
from typing import Any

import numpy as np

from bertsmith.engines.base import Framework, PeerLostError
from bertsmith.engines.config import EngineName, Rank, Runtime
from bertsmith.objectives.windows import StoredWindows
from bertsmith.runtime.child_process import child_main, request_queue, stop_requested
from bertsmith.runtime.startup import TENSORFLOW_OPTIONAL_IMPORTS, block_imports, raise_gc_threshold
from bertsmith.training.embedding import embed_windows
from bertsmith.training.jobs import (
    Aborted,
    EmbedJob,
    History,
    OnnxJob,
    ScoreJob,
    SendWorkerEvent,
    TrainJob,
)
from bertsmith.training.model import load_for_scoring

_CLASSES = {"tensorflow": "TensorFlowFramework", "torch": "TorchFramework"}
# Long enough for the worker that really failed to be reported first.
_PEER_LOST_DELAY_SECONDS = 20


def framework_class(engine: EngineName) -> Any:
    print(f"loading {engine}", flush=True)
    if engine == "tensorflow":
        block_imports(*TENSORFLOW_OPTIONAL_IMPORTS)
    return pkgutil.resolve_name(f"bertsmith.engines.{engine}.framework:{_CLASSES[engine]}")


def open_framework(runtime: Runtime, rank: Rank, send: SendWorkerEvent) -> Framework:
    cls = framework_class(runtime.engine)
    send({"kind": "joining"})
    framework: Framework = cls(runtime, rank)
    framework.all_reduce(np.zeros(1, np.float32))  # a barrier
    send({"kind": "joined"})
    return framework


def train(job: TrainJob, rank: Rank, send: SendWorkerEvent) -> History | Aborted:
    from bertsmith.training.trainer import Trainer

    trainer = Trainer(job, open_framework(job.runtime, rank, send), rank, send)
    # Only now: before this there is nothing to save, and TensorFlow sets a handler of its own.
    signal.signal(signal.SIGTERM, lambda *_: stop_requested.set())
    send({"kind": "training"})
    return trainer.run()


def score(job: ScoreJob, send: SendWorkerEvent) -> None:
    windows = StoredWindows(job.windows)
    engine, batcher = load_for_scoring(job, open_framework(job.runtime, Rank(), send), windows)
    total = int(windows.lengths.sum())
    logits = batcher.infer(
        engine, windows, lambda done: send({"kind": "scored", "tokens": done, "total": total})
    )
    np.save(job.target, np.vstack(logits), allow_pickle=False)


def embed(job: EmbedJob, send: SendWorkerEvent) -> None:
    vectors = embed_windows(job, open_framework(job.runtime, Rank(), send), send)
    np.save(job.target, vectors, allow_pickle=False)


def _serve_jobs(request: Any, send: SendWorkerEvent) -> None:
    if "preload" in request:
        framework_class(request["preload"])
    else:
        _run_job(request, send)
    # Until it is ended: leaving first would look like a death to a worker that is still finishing.
    while True:
        _run_job(request_queue.get(), send)


def _run_job(request: Any, send: SendWorkerEvent) -> None:
    job, history = request["job"], None
    try:
        if job["kind"] == "train":
            history = train(TrainJob(**job), Rank(**request["rank"]), send)
        elif job["kind"] == "score":
            score(ScoreJob(**job), send)
        elif job["kind"] == "embed":
            embed(EmbedJob(**job), send)
        else:
            from bertsmith.engines.torch.transformers_model import write_onnx

            export = OnnxJob(**job)
            write_onnx(export.checkpoint, export.head, export.target)
    except PeerLostError:
        traceback.print_exc()
        time.sleep(_PEER_LOST_DELAY_SECONDS)
        raise
    send({"kind": "done", "history": history})


if __name__ == "__main__":
    raise_gc_threshold()
    child_main(_serve_jobs)
