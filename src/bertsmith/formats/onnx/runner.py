"""Run an ONNX file on the CPU. A few batches each get every core; many get a core each."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from bertsmith.errors import InputError
from bertsmith.formats.runner import HIDDEN_STATES, Feed, Outputs, Runner, WindowOutput, infer_batch
from bertsmith.models.heads import HeadName
from bertsmith.objectives.windows import Window
from bertsmith.runtime import hardware

# A fork waits for a session that is being opened, or the child would inherit the library's locks.
_opening = threading.RLock()
os.register_at_fork(
    before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_opening.release
)


class OnnxRunner(Runner):
    def __init__(self, path: Path) -> None:
        self._path, self._cores = path, hardware.cores()
        self._file_ids = self._stat_files()
        self._session = self._open(self._cores)
        self._one_core_session = self._session if self._cores == 1 else None
        self._loading = threading.Lock()
        self.inputs = [entry.name for entry in self._session.get_inputs()]
        self._outputs = [entry.name for entry in self._session.get_outputs()]
        self.has_hidden_states = HIDDEN_STATES in self._outputs

    def run(self, feed: Feed, session: Any = None) -> Outputs:
        inputs = {name: feed[name] for name in self.inputs}
        values = (session or self._session).run(self._outputs, inputs)
        return dict(zip(self._outputs, values, strict=True))

    def run_all(
        self, batches: Sequence[Sequence[Window]], head: HeadName, one_core: bool = False
    ) -> list[WindowOutput]:
        if len(batches) < 4 * self._cores and not one_core:
            return super().run_all(batches, head)
        self.warm_up()
        run = partial(infer_batch, partial(self.run, session=self._one_core_session), head)
        if one_core:
            return [output for batch in batches for output in run(batch)]
        with ThreadPoolExecutor(self._cores) as pool:
            return [output for batch in pool.map(run, batches) for output in batch]

    def warm_up(self) -> None:
        with self._loading:
            if self._one_core_session is None:
                second = None
                with suppress(InputError):
                    second = self._open(1)
                # A promotion may have put another model there, with other labels.
                unchanged = self._stat_files() == self._file_ids
                self._one_core_session = second if second and unchanged else self._session

    def _stat_files(self) -> list[tuple[int, int]]:
        with suppress(OSError):
            stats = (path.stat() for path in sorted(self._path.parent.glob("*.onnx")))
            return [(stat.st_ino, stat.st_mtime_ns) for stat in stats]
        return []

    def _open(self, threads: int) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 3, threads
        try:
            with _opening:
                return onnxruntime.InferenceSession(self._path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no narrower base
            raise InputError(f"ONNX Runtime cannot load {self._path}: {error}") from error
