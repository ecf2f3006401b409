"""Build an export and run it on real rows, short and long, alone and in batches, and time it."""

import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bertsmith.components import FORMATS
from bertsmith.formats import child
from bertsmith.formats.base import BuildRequest
from bertsmith.formats.runner import Runner, run_batch, run_windows
from bertsmith.models.heads import HeadName
from bertsmith.objectives.base import Logits
from bertsmith.objectives.windows import StoredWindows, Window, window_lengths, write_windows

_SINGLE_ROWS = 9


@dataclass
class Measurement:
    batched: list[Logits]
    # For `sample_by_length`'s windows again: each alone, then all padded into one batch.
    reshaped: list[Logits]
    latency_ms: float
    seconds: float
    # The runner's, for Triton.
    inputs: Sequence[str]
    profiles: int


def sample_by_length(windows: Sequence[Window]) -> list[int]:
    """The indices of a few windows, evenly from the shortest to the longest."""
    order = np.argsort(window_lengths(windows), kind="stable")
    return list(order[np.linspace(0, len(order) - 1, _SINGLE_ROWS).round().astype(int)].tolist())


def measure(runner: Runner, windows: Sequence[Window], head: HeadName) -> Measurement:
    rows = [windows[index] for index in sample_by_length(windows)]
    padded = run_batch(runner.run, head, rows)  # also warms it up
    alone, latencies = [], []
    for row in rows:
        start = time.perf_counter()
        alone += run_windows(runner, [row], head)
        latencies.append(time.perf_counter() - start)
    runner.warm_up()
    start = time.perf_counter()
    batched = run_windows(runner, windows, head)
    seconds, latency_ms = time.perf_counter() - start, 1000 * float(np.median(latencies))
    return Measurement(batched, alone + padded, latency_ms, seconds, runner.inputs, runner.profiles)


def build_and_measure(name: str, request: BuildRequest, windows: Sequence[Window]) -> Measurement:
    format = FORMATS[name]
    if format.child_environment is None:
        return _build_and_measure(name, request, windows)
    with tempfile.TemporaryDirectory() as scratch:
        write_windows(Path(scratch, "windows.arrow"), [windows])
        job = [name, request.model_dump(mode="json"), scratch]
        fields = child.call(f"The {format.title}'s export", __name__, job, format.child_environment)
        with np.load(Path(scratch, "logits.npz")) as file:
            logits = list(file.values())
    return Measurement(logits[: len(windows)], logits[len(windows) :], **fields)


def _build_and_measure(name: str, request: BuildRequest, windows: Sequence[Window]) -> Measurement:
    FORMATS[name].build(request)
    folder = request.target.parent  # loaded from its files: those are what is published
    return measure(FORMATS[name].load(folder, os.listdir(folder), "auto"), windows, request.head)


def run(job: Any) -> dict[str, Any]:
    """In the child process."""
    name, request, scratch = job
    windows = StoredWindows(Path(scratch, "windows.arrow"))
    fields = vars(_build_and_measure(name, BuildRequest(**request), windows))
    logits = fields.pop("batched") + fields.pop("reshaped")
    np.savez(Path(scratch, "logits.npz"), *logits, allow_pickle=False)
    return fields


if __name__ == "__main__":
    child.serve_call(run)
