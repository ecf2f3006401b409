"""Run an export on real rows, and compare its logits and score with its checkpoint's."""

import csv
import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from bertsmith.components import FORMATS
from bertsmith.examples import TICKETS
from bertsmith.formats import child
from bertsmith.formats.base import BuildRequest, Tolerance
from bertsmith.formats.runner import Runner, WindowOutput, infer_batch, infer_windows, run_windows
from bertsmith.models.heads import HeadName
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives import get_objective, signed_score
from bertsmith.objectives.base import Logits
from bertsmith.objectives.decoding import decode_all, sample_windows, score_windows
from bertsmith.objectives.examples import Example
from bertsmith.objectives.windows import StoredWindows, Window, window_lengths, write_windows
from bertsmith.results import ExportResult

# About a minute of DistilBERT on two cores. Larger splits are sampled.
MAX_TOKENS = 200_000
# The least standard deviation of the logits that a relative tolerance is taken of.
_MIN_STD = 0.05
_SINGLE_ROWS = 9


@dataclass
class Reference:
    """Rows, and the checkpoint's own logits for them."""

    examples: Sequence[Example]
    windows: Sequence[Window]
    logits: Sequence[Logits]
    config: InferenceConfig
    # None when the rows have no labels.
    metric: str | None

    def sample(self) -> "Reference":
        indices = sample_windows(self.windows, MAX_TOKENS)
        logits = [self.logits[index] for index in indices] if self.logits else []
        return replace(self, windows=[self.windows[index] for index in indices], logits=logits)


def bundled_examples(config: InferenceConfig) -> list[Example]:
    """Rows to compare an export on, when the user gives none."""
    with TICKETS.open(encoding="utf-8", newline="") as file:
        tickets = [row["text"] for row in csv.DictReader(file)]
    texts = [*tickets[::7], " ".join(tickets[:10]), " ".join(tickets[:60])]
    return get_objective(config.objective).sample_inputs(texts, tickets, config)


@dataclass
class Measurement:
    batched: list[Logits]
    # For `_sample_by_length`'s windows again: each alone, then all padded into one batch.
    reshaped: list[Logits]
    latency_ms: float
    seconds: float
    # The runner's, for Triton.
    inputs: Sequence[str]
    profiles: int
    size_bytes: int = 0
    # For the held-out windows, if there are any, and else for those of `batched`.
    held_out: list[WindowOutput] = field(default_factory=list)


def _sample_by_length(windows: Sequence[Window]) -> list[int]:
    """The indices of a few windows, evenly from the shortest to the longest."""
    order = np.argsort(window_lengths(windows), kind="stable")
    return list(order[np.linspace(0, len(order) - 1, _SINGLE_ROWS).round().astype(int)].tolist())


def measure(runner: Runner, windows: Sequence[Window], head: HeadName) -> Measurement:
    """Run and time short and long rows, alone and in batches."""
    rows = [windows[index] for index in _sample_by_length(windows)]
    padded = [output.logits for output in infer_batch(runner.run, head, rows)]  # also warms it up
    alone, latencies = [], []
    for row in rows:
        start = time.perf_counter()
        alone += run_windows(runner, [row], head)
        latencies.append(time.perf_counter() - start)
    runner.warm_up()
    start = time.perf_counter()
    outputs = infer_windows(runner, windows, head)
    seconds, latency_ms = time.perf_counter() - start, 1000 * float(np.median(latencies))
    batched, described = [output.logits for output in outputs], (runner.inputs, runner.profiles)
    return Measurement(batched, alone + padded, latency_ms, seconds, *described, held_out=outputs)


def build_and_measure(
    name: str, request: BuildRequest, windows: Sequence[Window], held_out: Sequence[Window] = ()
) -> Measurement:
    format, count = FORMATS[name], len(windows)
    if format.child_environment is None:
        return _build_and_measure(name, request, windows, held_out)
    with tempfile.TemporaryDirectory() as scratch:
        write_windows(Path(scratch, "windows.arrow"), [[*windows, *held_out]])
        job = [name, request.model_dump(mode="json"), scratch, count]
        fields = child.call(f"The {format.title}'s export", __name__, job, format.child_environment)
        with np.load(Path(scratch, "logits.npz")) as file:
            logits = list(file.values())
    end = count + 2 * _SINGLE_ROWS
    outputs = list(map(WindowOutput, logits[end:]))
    return Measurement(logits[:count], logits[count:end], held_out=outputs, **fields)


def _build_and_measure(
    name: str, request: BuildRequest, windows: Sequence[Window], held_out: Sequence[Window]
) -> Measurement:
    format, folder = FORMATS[name], request.target.parent
    format.build(request)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    format.finalize(folder)
    runner = format.load(folder, os.listdir(folder), "auto")  # its files are what is published
    measurement = replace(measure(runner, windows, request.head), size_bytes=size)
    if held_out:
        measurement.held_out = infer_windows(runner, held_out, request.head)
    return measurement


def run(job: Any) -> dict[str, Any]:
    """`build_and_measure`'s child process."""
    name, request, scratch, count = job
    windows = StoredWindows(Path(scratch, "windows.arrow"))
    fields = vars(
        _build_and_measure(name, BuildRequest(**request), windows[:count], windows[count:])
    )
    logits = fields.pop("batched") + fields.pop("reshaped")
    logits += [output.logits for output in fields.pop("held_out")]
    np.savez(Path(scratch, "logits.npz"), *logits, allow_pickle=False)
    return fields


def verify(
    run: Measurement, reference: Reference, max_drop: float, tolerance: Tolerance
) -> ExportResult:
    examples, windows, config = reference.examples, reference.windows, reference.config
    expected = [reference.logits[index] for index in _sample_by_length(windows)] * 2
    batched = _absolute_errors(run.batched, reference.logits)
    reshaped = _absolute_errors(run.reshaped, expected)
    if not (np.isfinite(batched).all() and np.isfinite(reshaped).all()):
        return ExportResult(status="rejected", reason="its logits are NaN or infinite")

    objective, metric = get_objective(config.objective), reference.metric
    both = run.batched, reference.logits
    predictions = [decode_all(examples, windows, logits, config) for logits in both]
    agreements = list(map(objective.predictions_agree, *predictions, repeat(config)))
    result = ExportResult(
        status="verified" if metric else "compared",
        rows=len(agreements),
        agreement=float(np.mean(agreements)),
        largest_logit_difference=float(max(batched.max(), reshaped.max())),
        latency_ms=round(run.latency_ms, 3),
        rows_per_second=round(len(agreements) / run.seconds, 1),
    )
    reason = None
    if metric:
        result.metrics = score_windows(examples, windows, run.batched, config)[1]
        result.checkpoint_metrics = score_windows(examples, windows, reference.logits, config)[1]
        actual, target = result.metrics[metric], result.checkpoint_metrics[metric]
        drop = signed_score(metric, target) - signed_score(metric, actual)
        if not drop <= max_drop * abs(target):  # a NaN fails too
            reason = (
                f"its {metric} is {actual:.4f} against the checkpoint's {target:.4f}, a loss of "
                f"more than export.max_drop ({max_drop:g})"
            )
    if reason := reason or _check_logits(batched, reshaped, reference, tolerance):
        result.status, result.reason = "rejected", reason
    elif not metric:
        result.reason = (
            f"only its outputs were compared with the checkpoint's, on {result.rows} bundled "
            "English support tickets; it was not scored, because no labelled rows were given"
        )
    return result


def _absolute_errors(actual: Sequence[Logits], expected: Sequence[Logits]) -> Logits:
    return np.concatenate([np.abs(a - b).ravel() for a, b in zip(actual, expected, strict=True)])


def _check_logits(
    batched: Logits, reshaped: Logits, reference: Reference, tolerance: Tolerance
) -> str | None:
    mean, std = reference.config.scale or (0, 1)
    if not tolerance.relative:
        worst = max(batched.max(), reshaped.max())
        reason = f"its logits differ from the checkpoint's by up to {worst:.3g}"
        return reason if worst > tolerance.limit * std + 1e-6 * abs(mean) else None
    allowed = tolerance.limit * max(float(np.vstack(reference.logits).std()), _MIN_STD * std)
    if batched.mean() > allowed:
        return f"its logits differ from the checkpoint's by {batched.mean():.3g} on average"
    if reshaped.max() > max(allowed, 2 * float(batched.max())):
        return f"its logits differ by up to {reshaped.max():.3g} when a row is alone or padded"
    return None
