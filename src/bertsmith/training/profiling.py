"""`train.profile`: a trace of a few steps, and a short table of where their time went."""

import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from bertsmith.engines.base import Framework
from bertsmith.training.tensorboard import TensorBoardWriter

TABLE_FILE = "profile.txt"
_WARMUP_STEPS, _TRACED_STEPS, _TABLE_ROWS = 2, 3, 12


class Profiler(AbstractContextManager["Profiler"]):
    def __init__(self, framework: Framework, writer: TensorBoardWriter, steps_left: range) -> None:
        self.framework, self.writer = framework, writer
        self.steps = steps_left[: _WARMUP_STEPS + _TRACED_STEPS][-_TRACED_STEPS:]
        self._tracing = ExitStack()

    def __exit__(self, *_: object) -> None:
        self._tracing.close()

    def before_step(self, step: int) -> None:
        if step == self.steps.stop:
            self._tracing.close()
        elif step == self.steps.start:
            self._tracing.enter_context(self._trace())

    @contextmanager
    def _trace(self) -> Iterator[None]:
        with tempfile.TemporaryDirectory() as folder:
            with self.framework.profile(Path(folder)) as seconds_by_op:
                started = time.perf_counter()
                yield
                elapsed = time.perf_counter() - started
            title = f"Steps {self.steps[0]} to {self.steps[-1]} took {elapsed:.2f} s."
            text = f"{title}\n{_format_table(seconds_by_op)}"
            Path(folder, TABLE_FILE).write_text(text + "\n")
            for path in Path(folder).rglob("*"):
                # TensorFlow adds an empty event file, whose name would make readers skip ours.
                if path.is_file() and "tfevents" not in path.name:
                    self.writer.folder.put(path, path.relative_to(folder).as_posix())
        self.writer.add_text("profile", self.steps[-1], text)
        self.writer.log(text)


def _format_table(seconds_by_op: Mapping[str, float]) -> str:
    ranked = sorted(seconds_by_op.items(), key=lambda item: -item[1])
    rows = ranked[:_TABLE_ROWS]
    if rest := ranked[_TABLE_ROWS:]:
        rows.append((f"{len(rest)} others", sum(spent for _, spent in rest)))
    total = sum(seconds_by_op.values()) or 1
    lines = [f"{name[:44]:<44} {1000 * spent:>9.1f} {spent / total:>6.1%}" for name, spent in rows]
    return "\n".join([f"{'Operation':<44} {'ms':>9} {'%':>6}", *lines])
