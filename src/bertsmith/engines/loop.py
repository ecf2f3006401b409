"""The training loop, written once for every engine."""

import math
import time
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np

from bertsmith.checkpoint.architecture import Architecture, architecture_of, read_config
from bertsmith.checkpoint.families import Head
from bertsmith.checkpoint.weights import Weights, write_weights
from bertsmith.children import Send
from bertsmith.data.arrow import load_examples
from bertsmith.engines.feeding import Feeder, token_budget
from bertsmith.engines.interface import Engine, Optimizer
from bertsmith.engines.jobs import Runtime, TrainJob
from bertsmith.engines.schedule import Schedule
from bertsmith.engines.start import UsedWords, starting_weights
from bertsmith.errors import BertsmithError
from bertsmith.objectives import objective_named
from bertsmith.objectives.decoding import sample_windows, score_windows
from bertsmith.objectives.windows import StoredWindows

MakeEngine = Callable[[Runtime, Architecture, Head, Weights, Optimizer | None], Engine]

MAX_GRADIENT_NORM = 1.0
# Enough to rank checkpoints. The final scores use every row.
VALIDATION_TOKENS = 200_000
_CURVE_POINTS = 200


def train(job: TrainJob, make_engine: MakeEngine, send: Send) -> dict[str, Any]:
    """Write the best weights into `job.target`, and return the run's history."""
    architecture = architecture_of(read_config(job.base))
    head = objective_named(job.settings.objective).head
    windows, held = StoredWindows(job.train_windows), StoredWindows(job.validation_windows)
    validation = [held[place] for place in sample_windows(held, VALIDATION_TOKENS)]
    examples = load_examples(job.validation_examples)
    schedule = Schedule(len(windows), job.hyperparameters)

    base, warnings = starting_weights(job.base, job.settings, job.hyperparameters.seed)
    words = UsedWords(len(base["words.weight"]), chain(windows.token_chunks(), held.token_chunks()))
    optimizer = Optimizer(job.hyperparameters.weight_decay, MAX_GRADIENT_NORM)
    engine = make_engine(job.runtime, architecture, head, words.narrow(base), optimizer)
    base = {"words.weight": base["words.weight"]}
    feeder = Feeder(architecture, head, token_budget(architecture, job.runtime.device), words.rows)

    losses: list[float] = []
    validations: list[dict[str, Any]] = []
    best: dict[str, Any] = {}
    timed_rows, timed_seconds = 0, 0.0
    for step in range(1, schedule.steps + 1):
        began = time.perf_counter()
        rows = [windows[place] for place in schedule.rows(step)]
        loss = 0.0
        for portion, (places, batch) in enumerate(feeder.batches(rows)):
            targets = np.stack([rows[place].targets for place in places])
            seed = schedule.dropout_seed(step, portion)
            loss += engine.accumulate(batch, targets, 1 / len(rows), seed)
        norm = engine.update(step, schedule.learning_rate(step))
        if not math.isfinite(loss + norm):
            raise BertsmithError(
                f"The loss turned NaN at step {step}, so training stopped. "
                "Lower train.learning_rate, or set train.precision to float32."
            )
        losses.append(loss)
        if step > 1 or schedule.steps == 1:  # the first step includes tracing
            timed_rows += len(rows)
            timed_seconds += time.perf_counter() - began
        speed = timed_rows / timed_seconds if timed_rows else None
        send({"kind": "step", "step": step, "steps": schedule.steps, "loss": loss, "speed": speed})

        if schedule.validates_after(step):
            logits = feeder.infer(engine, validation)
            _, metrics = score_windows(examples, validation, logits, job.settings)
            validations.append({"step": step, **metrics})
            send({"kind": "validation", "step": step, "metrics": metrics})
            # On a tie the later checkpoint wins: it has seen more.
            if not best or metrics[job.metric] >= best[job.metric]:
                best, weights = validations[-1], engine.weights()

    write_weights(job.target, architecture, head, words.widen(weights, base))
    return {
        "steps": schedule.steps,
        "rows_per_second": timed_rows / timed_seconds,
        "best_step": best["step"],
        "losses": _curve(losses),
        "validations": validations,
        "warnings": warnings,
    }


def _curve(losses: list[float]) -> list[tuple[int, float]]:
    """(step, mean loss since the point before), short enough for a manifest."""
    size = math.ceil(len(losses) / _CURVE_POINTS)
    return [
        (min(start + size, len(losses)), float(np.mean(losses[start : start + size])))
        for start in range(0, len(losses), size)
    ]
