"""The worker process: the only place where an engine is made."""

from typing import Any

import numpy as np

from bertsmith.checkpoint.architecture import Architecture, architecture_of, read_config
from bertsmith.checkpoint.families import Head
from bertsmith.checkpoint.weights import Weights, read_weights
from bertsmith.children import Send, serve
from bertsmith.engines import loop
from bertsmith.engines.feeding import Feeder, token_budget
from bertsmith.engines.interface import Engine, Optimizer
from bertsmith.engines.jobs import Runtime, ScoreJob, TrainJob
from bertsmith.objectives import objective_named
from bertsmith.objectives.windows import StoredWindows


def make_engine(
    runtime: Runtime,
    architecture: Architecture,
    head: Head,
    weights: Weights,
    optimizer: Optimizer | None,
) -> Engine:
    from bertsmith.engines.tensorflow.engine import TensorFlowEngine, prepare

    prepare(runtime.device)
    return TensorFlowEngine(architecture, head, weights, runtime.precision, optimizer)


def score(job: ScoreJob, send: Send) -> None:
    architecture = architecture_of(read_config(job.checkpoint))
    head = objective_named(job.settings.objective).head
    engine = make_engine(
        job.runtime, architecture, head, read_weights(job.checkpoint, architecture, head), None
    )
    windows = StoredWindows(job.windows)
    total = int(windows.lengths.sum())
    feeder = Feeder(architecture, head, token_budget(architecture, job.runtime.device))
    logits = feeder.infer(
        engine, windows, lambda tokens: send({"kind": "scored", "tokens": tokens, "total": total})
    )
    np.save(job.target, np.vstack(logits), allow_pickle=False)


def _work(request: Any, send: Send) -> None:
    if request["kind"] == "train":
        history = loop.train(TrainJob.model_validate(request), make_engine, send)
        send({"kind": "done", "history": history})
    else:
        score(ScoreJob.model_validate(request), send)


if __name__ == "__main__":
    serve(_work)
