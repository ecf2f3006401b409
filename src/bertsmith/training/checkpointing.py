"""When the first worker saves a resumable checkpoint, and what it says about it."""

import time
from collections.abc import Callable
from functools import partial

from bertsmith.engines.base import Engine
from bertsmith.store.checkpoints import Checkpoints
from bertsmith.training.jobs import TrainJob
from bertsmith.training.state import BEST_FOLDER, Standing, write_checkpoint


class Keeper:
    def __init__(
        self, job: TrainJob, engine: Engine, standing: Standing, tell: Callable[[str], None]
    ) -> None:
        self.job = job
        self.engine = engine
        self.standing = standing
        self.tell = tell
        self._tried_step, self._tried_time = standing.step, time.monotonic()
        self._kept = self._described(job.resume.uri) if job.resume else None

    @property
    def kept(self) -> str:
        return self._kept or "No checkpoint had been saved yet."

    @property
    def due(self) -> bool:
        if every := self.job.checkpoint_steps:
            return self.standing.step % every == 0
        return time.monotonic() - self._tried_time >= self.job.checkpoint_seconds

    def save(self) -> None:
        step = self.standing.step
        if step == self._tried_step:
            return
        write = partial(
            write_checkpoint, standing=self.standing, engine=self.engine, best=self.job.target
        )
        try:
            self._kept = self._described(Checkpoints(self.job.checkpoints).save(step, write))
        except Exception as error:  # a bucket client has many kinds, and none should end the run
            self.tell(f"The checkpoint of step {step} could not be saved: {error}")
        else:
            self.tell(f"Saved a checkpoint after step {step}.")
        self._tried_step, self._tried_time = step, time.monotonic()

    def _described(self, uri: str) -> str:
        text = f"The checkpoint of step {self.standing.step} is kept"
        if self.standing.validations:
            return f"{text}, with the best model up to then in {uri}/{BEST_FOLDER}."
        return f"{text} in {uri}."
