"""Resumable checkpoints: when the chief saves one, and how it is written and loaded."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from safetensors.numpy import load_file

from bertsmith.engines.base import Engine, StateName
from bertsmith.models.weights import write_tensors
from bertsmith.store.checkpoints import Checkpoints
from bertsmith.training.jobs import TrainJob
from bertsmith.training.state import TrainState

# The TrainState. Stored checkpoints have this name.
STATE_FILE = "standing.json"
BEST_FOLDER = "best"


class CheckpointManager:
    def __init__(
        self, job: TrainJob, engine: Engine, state: TrainState, notify: Callable[[str], None]
    ) -> None:
        self.job, self.engine, self.state, self.notify = job, engine, state, notify
        self._last_step, self._last_time = state.step, time.monotonic()
        # For the message of a run that ends early.
        self.status = self._describe(job.resume.uri) if job.resume else "No checkpoint was saved."

    @property
    def is_due(self) -> bool:
        if every := self.job.checkpoint_steps:
            return self.state.step % every == 0
        return time.monotonic() - self._last_time >= self.job.checkpoint_seconds

    def save(self) -> None:
        if (step := self.state.step) == self._last_step:
            return
        try:
            self.status = self._describe(Checkpoints(self.job.checkpoints).save(step, self._write))
        except Exception as error:  # a bucket client has many kinds, and none should end the run
            self.notify(f"The checkpoint of step {step} could not be saved: {error}")
        else:
            self.notify(f"Saved a checkpoint after step {step}.")
        self._last_step, self._last_time = step, time.monotonic()

    def _write(self, folder: Path) -> None:
        for name in get_args(StateName):  # one at a time, so that only one is ever copied in memory
            write_tensors(folder / f"{name}.safetensors", self.engine.get_state(name))
        if self.state.validations:
            shutil.copytree(self.job.target, folder / BEST_FOLDER)
        (folder / STATE_FILE).write_text(self.state.model_dump_json())

    def _describe(self, uri: str) -> str:
        text = f"The checkpoint of step {self.state.step} is kept"
        if self.state.validations:
            return f"{text}, with the best model up to then in {uri}/{BEST_FOLDER}."
        return f"{text} in {uri}."


def load_checkpoint(folder: Path, engine: Engine, best: Path | None) -> TrainState:
    """Also copies the best model so far into `best`."""
    for name in get_args(StateName):
        engine.set_state(name, load_file(folder / f"{name}.safetensors"))
    if best and (folder / BEST_FOLDER).exists():
        shutil.copytree(folder / BEST_FOLDER, best, dirs_exist_ok=True)
    return TrainState.model_validate_json((folder / STATE_FILE).read_text())
