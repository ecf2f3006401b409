"""Run a checkpoint on a training engine, for a GPU that has no TensorRT engine.

The engine lives in a child process, so the caller's own TensorFlow or PyTorch is left alone.
"""

import tempfile
import threading
import weakref
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from bertsmith.errors import InputError
from bertsmith.formats.runner import Runner
from bertsmith.models.config import Config
from bertsmith.models.families import Head
from bertsmith.models.inference_config import Settings
from bertsmith.objectives.base import Logits
from bertsmith.objectives.decoding import by_window
from bertsmith.objectives.windows import StoredWindows, Window, write_windows
from bertsmith.recipe import Data, Recipe
from bertsmith.recipe.schema import NO_DATA
from bertsmith.runtime.child_process import Child, Send, further_requests, serve
from bertsmith.training.jobs import Runtime, ScoreJob, Seat
from bertsmith.training.resolve import device_warnings, scoring_runtime


def gpu_runtime(config: Config) -> Runtime:
    recipe = Recipe(data=Data(train=NO_DATA))
    runtime = scoring_runtime(recipe, config)
    if runtime.device != "cuda":
        cause = " ".join(device_warnings(recipe, config)) or "This machine has no NVIDIA GPU."
        raise InputError(f"The device cuda cannot be used. {cause}")
    return runtime


class CheckpointRunner(Runner):
    def __init__(self, checkpoint: Path, settings: Settings, runtime: Runtime) -> None:
        job = ScoreJob(
            runtime=runtime, settings=settings, checkpoint=checkpoint, windows=Path(), target=Path()
        )
        request = job.model_dump(mode="json")
        self._child = Child("The GPU's worker", __name__, request, {"TF_CPP_MIN_LOG_LEVEL": "2"})
        weakref.finalize(self, self._child.__exit__)
        self._lock = threading.Lock()

    def run_all(self, batches: Sequence[Sequence[Window]], head: Head) -> list[list[Logits]]:
        """The engine packs rows in its own way, with no padding."""
        windows = [window for rows in batches for window in rows]
        if not windows:
            return []
        with self._lock, tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
            write_windows(Path(scratch, "windows.arrow"), [windows])
            self._child.ask(scratch)
            # An interrupted call may have left its own answer unread.
            next(event for event in self._child.events() if event["folder"] == scratch)
            logits = iter(by_window(np.load(Path(scratch, "logits.npy")), windows, head))
        return [list(islice(logits, len(rows))) for rows in batches]


def _work(request: Any, send: Send) -> None:
    from bertsmith.training.learner import scorer_for
    from bertsmith.training.worker import framework_class

    job, scorer = ScoreJob(**request), None
    framework = framework_class(job.runtime.engine)(job.runtime, Seat())
    while True:
        folder = further_requests.get()
        try:
            windows = StoredWindows(Path(folder, "windows.arrow"))
            engine, feeder = scorer = scorer or scorer_for(job, framework, windows)
            logits = np.vstack(feeder.infer(engine, windows))
            np.save(Path(folder, "logits.npy"), logits, allow_pickle=False)
        except FileNotFoundError:
            if Path(folder).exists():  # or else the caller was interrupted
                raise
        send({"kind": "scored", "folder": folder})


if __name__ == "__main__":
    serve(_work)
