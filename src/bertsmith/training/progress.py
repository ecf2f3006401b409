"""Show a worker's progress: a bar on a terminal, plain lines elsewhere."""

import logging
import sys
import time
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from datetime import timedelta
from statistics import fmean
from typing import Self

from bertsmith.runtime.threads import job_name, raise_if_cancelled
from bertsmith.training.jobs import WorkerEvent

LOG_INTERVAL_SECONDS = 15

# Called with the status line, and the fraction of the work that is finished.
progress_callback: ContextVar[Callable[[str, float], None] | None] = ContextVar(
    "progress_callback", default=None
)

log = logging.getLogger(__name__)


class Progress:
    def __init__(self) -> None:
        from rich import console, progress

        self._bar = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(bar_width=20),
            progress.TextColumn("{task.fields[details]}"),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
            speed_estimate_period=3600,  # long enough to include the validations
        )
        self._task = self._bar.add_task("Loading the model", total=None, details="")
        # Parallel jobs get no bar: each logs lines with its name in front.
        self._prefix = job_name.get() and f"{job_name.get()}: "
        self._on_terminal = sys.stderr.isatty() and not self._prefix
        self._losses: deque[float] = deque(maxlen=20)
        self._last_logged = time.monotonic()

    def __enter__(self) -> Self:
        if self._on_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._on_terminal:
            self._bar.stop()

    def show(self, event: WorkerEvent) -> None:
        raise_if_cancelled()
        if event["kind"] == "step":
            self._losses.append(event["loss"])
            details = f"step {event['step']}/{event['steps']}, loss {fmean(self._losses):.3f}"
            details += f", {event['speed']:.1f} rows/s"
            if len(event["speeds"]) > 1:
                per_rank = (f"worker {rank}: {x:.1f}" for rank, x in enumerate(event["speeds"]))
                details += f" in total ({', '.join(per_rank)})"
            final = event["step"] == event["steps"]
            self._advance("Training", event["step"], event["steps"], details, final)
        elif event["kind"] == "scored" or event["kind"] == "embedded":
            title = "Scoring" if event["kind"] == "scored" else "Embedding"
            details = f"{event['tokens'] / event['total']:.0%}"
            self._advance(title, event["tokens"], event["total"], details)
        elif event["kind"] == "note":
            log.info("%s%s", self._prefix, event["text"])
        elif event["kind"] == "validation":
            scores = ", ".join(f"{name} {value:.4f}" for name, value in event["metrics"].items())
            log.info("%sValidation after step %d: %s.", self._prefix, event["step"], scores)

    def _advance(self, title: str, done: int, total: int, text: str, final: bool = False) -> None:
        self._bar.update(self._task, description=title, completed=done, total=total)
        if eta := self._bar.tasks[0].time_remaining:
            text += f", {timedelta(seconds=eta)} left"
        self._bar.update(self._task, details=text)
        if callback := progress_callback.get():
            callback(f"{title}: {text}", done / total)
        due = time.monotonic() - self._last_logged >= LOG_INTERVAL_SECONDS
        if final or (due and not self._on_terminal):
            self._last_logged = time.monotonic()
            log.info("%s%s: %s.", self._prefix, title, text)
