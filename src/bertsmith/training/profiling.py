"""`train.profile`: a trace of a few steps, and a short table of where their time went."""

import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from bertsmith.engines.base import Framework
from bertsmith.training.tensorboard import Board

TABLE_FILE = "profile.txt"
_WARM_STEPS, _TRACED_STEPS, _TABLE_ROWS = 2, 3, 12


class Profiler:
    def __init__(self, framework: Framework, board: Board, steps_left: range) -> None:
        self.framework = framework
        self.board = board
        self.steps = steps_left[: _WARM_STEPS + _TRACED_STEPS][-_TRACED_STEPS:]
        self._tracing = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._tracing.close()

    def before(self, step: int) -> None:
        if step == self.steps.stop:
            self._tracing.close()
        elif step == self.steps.start:
            folder = Path(self._tracing.enter_context(tempfile.TemporaryDirectory()))
            self._tracing.callback(self._publish, folder)
            self._seconds = self._tracing.enter_context(self.framework.profile(folder))
            self._tracing.callback(self._stop_clock, time.perf_counter())

    def _stop_clock(self, began: float) -> None:
        self._elapsed = time.perf_counter() - began

    def _publish(self, folder: Path) -> None:
        title = f"Steps {self.steps[0]} to {self.steps[-1]} took {self._elapsed:.2f} s."
        text = f"{title}\n{table(self._seconds)}"
        (folder / TABLE_FILE).write_text(text + "\n")
        for path in folder.rglob("*"):
            # TensorFlow adds an empty event file, whose name would make readers skip ours.
            if path.is_file() and "tfevents" not in path.name:
                self.board.folder.put(path, path.relative_to(folder).as_posix())
        self.board.add_text("profile", self.steps[-1], text)
        self.board.tell(text)


def table(seconds: Mapping[str, float]) -> str:
    ranked = sorted(seconds.items(), key=lambda item: -item[1])
    rows = ranked[:_TABLE_ROWS]
    if rest := ranked[_TABLE_ROWS:]:
        rows.append((f"{len(rest)} others", sum(spent for _, spent in rest)))
    total = sum(seconds.values()) or 1
    lines = [f"{name[:44]:<44} {1000 * spent:>9.1f} {spent / total:>6.1%}" for name, spent in rows]
    return "\n".join([f"{'Operation':<44} {'ms':>9} {'share':>6}", *lines])
