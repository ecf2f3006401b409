"""The worker process: the only place where a framework is loaded."""

import signal
import time
import traceback
from typing import Any

import numpy as np

from bertsmith.engines.base import Framework, PeerLostError
from bertsmith.objectives.windows import StoredWindows
from bertsmith.runtime.child_process import Send, further_requests, serve, stop_requested
from bertsmith.runtime.startup import TENSORFLOW_EXTRAS, collect_seldom, do_without
from bertsmith.training.jobs import EngineName, OnnxJob, Runtime, ScoreJob, Seat, TrainJob
from bertsmith.training.learner import scorer_for

# Long enough for the worker that really failed to be reported first.
_BYSTANDER_SECONDS = 20


def framework_class(engine: EngineName) -> Any:
    print(f"loading {engine}", flush=True)
    if engine == "torch":
        from bertsmith.engines.torch.framework import TorchFramework

        return TorchFramework
    do_without(*TENSORFLOW_EXTRAS)
    from bertsmith.engines.tensorflow.framework import TensorFlowFramework

    return TensorFlowFramework


def open_framework(runtime: Runtime, seat: Seat, send: Send) -> Framework:
    kind = framework_class(runtime.engine)
    send({"kind": "joining"})
    framework: Framework = kind(runtime, seat)
    framework.sum(np.zeros(1, np.float32))
    send({"kind": "joined"})
    return framework


def train(job: TrainJob, seat: Seat, send: Send) -> dict[str, Any]:
    from bertsmith.training.trainer import Training

    training = Training(job, open_framework(job.runtime, seat, send), seat, send)
    # Only now: before this there is nothing to save, and TensorFlow sets a handler of its own.
    signal.signal(signal.SIGTERM, lambda *_: stop_requested.set())
    send({"kind": "training"})
    return training.run()


def score(job: ScoreJob, send: Send) -> None:
    windows = StoredWindows(job.windows)
    engine, feeder = scorer_for(job, open_framework(job.runtime, Seat(), send), windows)
    total = int(windows.lengths.sum())
    logits = feeder.infer(
        engine, windows, lambda done: send({"kind": "scored", "tokens": done, "total": total})
    )
    np.save(job.target, np.vstack(logits), allow_pickle=False)


def _work(request: Any, send: Send) -> None:
    if "spare" in request:
        framework_class(request["spare"])
    else:
        _do(request, send)
    # Until it is ended: leaving first would look like a death to a worker that is still finishing.
    while True:
        _do(further_requests.get(), send)


def _do(request: Any, send: Send) -> None:
    job, history = request["job"], {}
    try:
        if job["kind"] == "train":
            history = train(TrainJob(**job), Seat(**request["seat"]), send)
        elif job["kind"] == "score":
            score(ScoreJob(**job), send)
        else:
            from bertsmith.engines.torch.onnx import write_onnx

            write_onnx(OnnxJob(**job))
    except PeerLostError:
        traceback.print_exc()
        time.sleep(_BYSTANDER_SECONDS)
        raise
    send({"kind": "done", "history": history})


if __name__ == "__main__":
    collect_seldom()
    serve(_work)
