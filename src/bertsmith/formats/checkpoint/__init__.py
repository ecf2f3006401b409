"""Run a checkpoint on a training engine, for a GPU that has no TensorRT engine.

The engine lives in a child process, so the caller's own TensorFlow or PyTorch is left alone.
"""

import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bertsmith.formats.runner import Runner, WindowOutput
from bertsmith.models.heads import HeadName
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives.decoding import split_logits
from bertsmith.objectives.windows import Window, write_windows
from bertsmith.runtime.child_process import ChildProcess


class CheckpointRunner(Runner):
    def __init__(self, checkpoint: Path, config: InferenceConfig, runtime: object) -> None:
        """`runtime` is the JSON that the probe returned."""
        request = [str(checkpoint), config.model_dump(mode="json"), runtime]
        quiet = {"TF_CPP_MIN_LOG_LEVEL": "2"}
        self._child = ChildProcess("The GPU's worker", f"{__name__}.worker", request, quiet)
        weakref.finalize(self, self._child.__exit__)
        self._lock = threading.Lock()

    def run_all(
        self, batches: Sequence[Sequence[Window]], head: HeadName, one_core: bool = False
    ) -> list[WindowOutput]:
        """The engine packs rows in its own way, with no padding."""
        windows = [window for rows in batches for window in rows]
        if not windows:
            return []
        with self._lock, tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
            write_windows(Path(scratch, "windows.arrow"), [windows])
            self._child.send_request(scratch)
            # An interrupted call may have left its own reply unread.
            next(event for event in self._child.events() if event["folder"] == scratch)
            logits = split_logits(np.load(Path(scratch, "logits.npy")), windows, head)
        return list(map(WindowOutput, logits))
