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

from bertsmith.runtime.child_process import Event
from bertsmith.runtime.threads import heed, job_name

LINE_SECONDS = 15

# Hears what is being done, and the share of it that is finished.
listener: ContextVar[Callable[[str, float], None] | None] = ContextVar("listener", default=None)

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
        )
        self._task = self._bar.add_task("Loading the model", total=None, details="")
        # Beside other jobs, each says in lines which one it is.
        self._job = job_name.get() and f"{job_name.get()}: "
        self._on_terminal = sys.stderr.isatty() and not self._job
        self._losses: deque[float] = deque(maxlen=20)
        self._first: tuple[float, int] | None = None
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        if self._on_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._on_terminal:
            self._bar.stop()

    def show(self, event: Event) -> None:
        heed()
        if event["kind"] == "step":
            self._losses.append(event["loss"])
            details = f"step {event['step']}/{event['steps']}, loss {fmean(self._losses):.3f}"
            details += f", {event['speed']:.1f} rows/s"
            if len(event["speeds"]) > 1:
                each = (f"worker {rank}: {x:.1f}" for rank, x in enumerate(event["speeds"]))
                details += f" in total ({', '.join(each)})"
            last = event["step"] == event["steps"]
            self._advance("Training", event["step"], event["steps"], details, always=last)
        elif event["kind"] == "scored":
            details = f"{event['tokens'] / event['total']:.0%}"
            self._advance("Scoring", event["tokens"], event["total"], details)
        elif event["kind"] == "note":
            log.info("%s%s", self._job, event["text"])
        elif event["kind"] == "validation":
            scores = ", ".join(f"{name} {value:.4f}" for name, value in event["metrics"].items())
            log.info("%sValidation after step %d: %s.", self._job, event["step"], scores)

    def _advance(self, title: str, done: int, total: int, text: str, always: bool = False) -> None:
        now = time.monotonic()
        began, done_before = self._first = self._first or (now, done)
        if done > done_before:
            left = (now - began) * (total - done) / (done - done_before)
            text += f", {timedelta(seconds=round(left))} left" if done < total else ""
        self._bar.update(self._task, description=title, completed=done, total=total, details=text)
        if listen := listener.get():
            listen(f"{title}: {text}", done / total)
        if always or (not self._on_terminal and now - self._last_line >= LINE_SECONDS):
            self._last_line = now
            log.info("%s%s: %s.", self._job, title, text)
