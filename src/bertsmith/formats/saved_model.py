"""Write a SavedModel and try it out, in a child process, so that the caller needs no TensorFlow."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bertsmith.errors import InputError
from bertsmith.export.trial_run import Trial, try_out
from bertsmith.formats.runner import Feed, Outputs, Runner
from bertsmith.models.config import Config, architecture_of, read_config, why_not_built_in
from bertsmith.models.families import Head
from bertsmith.models.weights import read_weights
from bertsmith.objectives.windows import StoredWindows, Window, write_windows
from bertsmith.runtime import hardware
from bertsmith.runtime.child_process import Child, Send, serve


class SavedModelRunner(Runner):
    most_slots = 2048

    def __init__(self, folder: Path, device: str = "auto") -> None:
        from bertsmith.engines.probe import why_no_gpu
        from bertsmith.engines.tensorflow.saved_model import Served

        problem: str | None = "This machine has no NVIDIA GPU."
        if device != "cpu" and hardware.gpus():
            problem = why_no_gpu("tensorflow")
        if problem and device == "cuda":
            raise InputError(f"The SavedModel cannot run on the device cuda. {problem}")
        self._served = Served(folder, "CPU:0" if problem else "GPU:0")
        self.inputs = self._served.inputs

    def run(self, feed: Feed) -> Outputs:
        return self._served(feed)


def why_no_saved_model(config: Config | None) -> str | None:
    if config and (reason := why_not_built_in(config)):
        return f"TensorFlow cannot run this model: {reason}"
    return None if hardware.installed("tensorflow") else "TensorFlow is not installed"


def write_and_try(checkpoint: Path, head: Head, target: Path, windows: Sequence[Window]) -> Trial:
    with tempfile.TemporaryDirectory() as scratch:
        write_windows(Path(scratch, "windows.arrow"), [windows])
        request = [str(checkpoint), head, str(target), scratch]
        quiet = {"TF_CPP_MIN_LOG_LEVEL": "2", "CUDA_VISIBLE_DEVICES": ""}
        with Child("The SavedModel's export", __name__, request, quiet) as child:
            list(child.events())
        return Trial.load(Path(scratch, "trial.npz"))


def _work(request: Any, _: Send) -> None:
    from bertsmith.engines.tensorflow.saved_model import write_saved_model

    checkpoint, head, target, scratch = request
    architecture = architecture_of(read_config(Path(checkpoint)))
    weights = read_weights(Path(checkpoint), architecture, head)
    write_saved_model(Path(target), architecture, head, weights)
    del weights
    windows = StoredWindows(Path(scratch, "windows.arrow"))
    # Loaded again from its files: those are what is published.
    try_out(SavedModelRunner(Path(target)), windows, head).save(Path(scratch, "trial.npz"))


if __name__ == "__main__":
    serve(_work)
