"""Put an export through real rows, short and long, alone and in batches, and time it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bertsmith.formats.runner import Runner, answered, run_windows
from bertsmith.models.families import Head
from bertsmith.objectives.base import Logits
from bertsmith.objectives.windows import Window, lengths_of

_ROWS_ALONE = 9


@dataclass
class Trial:
    batched: list[Logits]
    # The same again for `spread_out` windows: each alone, then all padded into one batch.
    reshaped: list[Logits]
    latency_ms: float
    seconds: float

    def save(self, path: Path) -> None:
        times = [self.latency_ms, self.seconds, len(self.batched)]
        np.savez(path, np.array(times), *self.batched, *self.reshaped, allow_pickle=False)

    @classmethod
    def load(cls, path: Path) -> "Trial":
        with np.load(path) as file:
            times, *logits = (file[f"arr_{number}"] for number in range(len(file)))
        latency, seconds, count = times.tolist()
        return cls(logits[: int(count)], logits[int(count) :], latency, seconds)


def spread_out(windows: Sequence[Window]) -> list[int]:
    """The places of a few windows, evenly from the shortest to the longest."""
    order = np.argsort(lengths_of(windows), kind="stable")
    return list(order[np.linspace(0, len(order) - 1, _ROWS_ALONE).round().astype(int)].tolist())


def try_out(runner: Runner, windows: Sequence[Window], head: Head) -> Trial:
    rows = [windows[place] for place in spread_out(windows)]
    together = answered(runner.run, head, rows)  # also warms it up
    alone, latencies = [], []
    for row in rows:
        began = time.perf_counter()
        alone += run_windows(runner, [row], head)
        latencies.append(time.perf_counter() - began)
    runner.prepare_for_many()
    began = time.perf_counter()
    batched = run_windows(runner, windows, head)
    seconds = time.perf_counter() - began
    return Trial(batched, alone + together, 1000 * float(np.median(latencies)), seconds)
