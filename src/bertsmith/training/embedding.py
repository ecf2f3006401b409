"""In a worker: run a frozen encoder, and pool each window's token states."""

from functools import partial

import numpy as np

from bertsmith.engines.base import Framework, ModelSpec
from bertsmith.engines.packing import FixedShapes, has_long_rows
from bertsmith.models.config import parse_architecture, read_config
from bertsmith.models.heads import HEADS, OUTPUT_LAYER
from bertsmith.models.losses import Floats, Loss
from bertsmith.models.weights import read_weights
from bertsmith.objectives.windows import StoredWindows
from bertsmith.training.batching import MicroBatcher, token_budget
from bertsmith.training.jobs import EmbedJob, SendWorkerEvent

# Every token's state is held until its chunk is pooled.
_CHUNK_TOKENS = 32_000
_FIXED_SHAPE_ROWS = 128


def embed_windows(job: EmbedJob, framework: Framework, send: SendWorkerEvent) -> Floats:
    windows, runtime = StoredWindows(job.windows), job.runtime
    lengths, architecture = windows.lengths, parse_architecture(read_config(job.checkpoint))
    # A token head whose output layer is the identity gives the encoder's own states.
    identity = np.eye(architecture.hidden, dtype=np.float32)
    weights = read_weights(job.checkpoint, architecture, "token")
    weights |= dict(zip(OUTPUT_LAYER, (identity, 0 * identity[0]), strict=True))
    model = ModelSpec(architecture, "token", weights, has_long_rows(lengths))
    engine = framework.build_engine(model, None)
    shapes = partial(FixedShapes, lengths, int(lengths.max()), _FIXED_SHAPE_ROWS, packed=True)
    batcher = MicroBatcher(
        architecture,
        HEADS["token"],
        Loss(),
        runtime.pass_tokens or token_budget(architecture, runtime.device, runtime.precision),
        make_shapes=shapes if runtime.compiled or runtime.device == "hpu" else None,
    )

    vectors = np.zeros((len(windows), architecture.hidden), np.float32)
    order, total, done = np.argsort(lengths, kind="stable"), int(lengths.sum()), 0
    chunks = np.cumsum(lengths[order]) // _CHUNK_TOKENS
    for indices in np.split(order, np.flatnonzero(np.diff(chunks)) + 1):
        states = batcher.infer(engine, [windows[index] for index in indices])
        vectors[indices] = [x.mean(axis=0) if job.pooling == "mean" else x[0] for x in states]
        done += int(lengths[indices].sum())
        send({"kind": "embedded", "tokens": done, "total": total})
    return vectors
