"""The training loop, written once for every engine and any number of workers.

Every worker runs it in step with the others. Whatever decides its course is first summed over all
of them, so that they all decide alike. Only the first one writes.
"""

import math
import time
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from bertsmith.data.arrow import load_examples
from bertsmith.engines.base import Framework
from bertsmith.engines.packing import shares
from bertsmith.metrics.calibration import calibration
from bertsmith.models.config import read_config
from bertsmith.models.inference_config import Settings
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives import objective_named
from bertsmith.objectives.base import Logits
from bertsmith.objectives.decoding import (
    VALIDATION_TOKENS,
    by_window,
    sample_windows,
    score_windows,
    tuned,
)
from bertsmith.objectives.windows import StoredWindows, lengths_of
from bertsmith.runtime.child_process import Send, stop_requested
from bertsmith.training.checkpointing import Keeper
from bertsmith.training.initialization import keeps_one_logit
from bertsmith.training.jobs import Seat, TrainJob
from bertsmith.training.learner import learner_for
from bertsmith.training.profiling import Profiler
from bertsmith.training.schedule import Schedule
from bertsmith.training.state import FIRST_LOSS_SCALE, Standing, read_checkpoint
from bertsmith.training.tensorboard import Board


class _EndError(Exception):
    """The run cannot go on. Raised on every worker at the same point."""


class _StopError(_EndError):
    """It was asked to."""


class Training:
    def __init__(self, job: TrainJob, framework: Framework, seat: Seat, send: Send) -> None:
        self.job, self.framework, self.seat, self.send = job, framework, seat, send
        self.first = seat.rank == 0
        self.windows = StoredWindows(job.train_windows.local())
        held = StoredWindows(job.validation_windows.local())
        self.validation = [held[place] for place in sample_windows(held, VALIDATION_TOKENS)]
        self.examples = load_examples(job.validation_examples.local())
        self.schedule = Schedule(len(self.windows), job.hyperparameters)

        tokenizer = load_tokenizer(job.base.local())
        self.vary = objective_named(job.settings.objective).varying(tokenizer)
        self.learner = learner_for(job, framework, [self.windows, held], seat.workers)
        self.engine, self.feeder = self.learner.engine, self.learner.feeder
        self.feeder.tell, self.feeder.stopping = self._tell, stop_requested.is_set
        if job.resume:
            best = job.target if self.first else None
            self.standing = read_checkpoint(job.resume.local(), self.engine, best)
        else:
            scaled = job.runtime.precision == "float16"
            self.standing = Standing(loss_scale=FIRST_LOSS_SCALE if scaled else None)
            if keeps_one_logit(read_config(job.base.local()), job.settings):
                self.learner.fit_kept_head(self.windows)
        self.resumed_from = self.standing.step
        if self.resumed_from and self.first:
            self._tell(f"Resuming after step {self.resumed_from} of {self.schedule.steps}.")
        self.keeper = Keeper(job, self.engine, self.standing, self._tell)
        # For each worker, the rows that it took and the seconds that it spent on them.
        self._work = np.zeros((2, seat.workers))

    def run(self) -> dict[str, Any]:
        """Leave the best model in the job's target, and return the run's history."""
        ending, stopped = None, False
        with ExitStack() as stack:
            board = profiler = None
            if self.first:
                board = stack.enter_context(Board(self.job, self.standing.step, self._tell))
                if self.job.hyperparameters.profile:
                    steps = range(self.standing.step + 1, self.schedule.steps + 1)
                    profiler = stack.enter_context(Profiler(self.framework, board, steps))
            try:
                self._train(board, profiler)
            except _EndError as end:
                ending = f"{end} {self.keeper.kept}" if self.first else str(end)
                stopped = isinstance(end, _StopError)
        self.framework.sum(np.zeros(1, np.float32))  # the others wait until all is written
        return {"ending": ending, "stopped": stopped} if ending else self._history()

    def _train(self, board: Board | None, profiler: Profiler | None) -> None:
        standing, patience = self.standing, self.job.hyperparameters.patience
        while True:
            step = standing.step
            if step and self.schedule.validates_after(step) and not standing.validated:
                metrics = self._validate()
                if board:
                    board.add(step, {f"validation/{name}": x for name, x in metrics.items()})
            if step == self.schedule.steps:
                return
            if (
                patience
                and not self.job.keep_last
                and standing.looks_without_gain(self.job.metric) >= patience
            ):
                if self.first:
                    self._tell(f"Stopping early: no gain in the last {patience} validations.")
                return
            if profiler:
                profiler.before(step + 1)
            series = self._step(step + 1)
            if board:
                board.add(step + 1, series)

    def _step(self, step: int) -> dict[str, float]:
        began, standing, seat = time.perf_counter(), self.standing, self.seat
        places, rate = self.schedule.rows(step), self.schedule.learning_rate(step)
        batch = [self.windows[place] for place in places]
        if self.vary:
            random = np.random.default_rng([self.job.hyperparameters.seed, step, 1])
            batch = [self.vary(window, random) for window in batch]
        rows = [batch[at] for at in shares(self.windows.lengths[places], seat.workers)[seat.rank]]
        assert self.feeder.lesson
        total = self.feeder.lesson.total(batch)
        seed = partial(self.schedule.dropout_seed, step, seat.rank)
        while True:
            scale, work = standing.loss_scale or 1.0, np.zeros_like(self._work)
            losses = self.feeder.accumulate(self.engine, rows, scale / total, seed)
            work[:, seat.rank] = len(rows), time.perf_counter() - began
            stopping = stop_requested.is_set()  # some passes may then have been left out
            # Only once the weights have given a finite loss are they worth keeping.
            due = self.first and self.keeper.due and not stopping
            if due and math.isfinite(sum(map(float, losses))):
                paused = time.perf_counter()
                self.keeper.save()
                began += time.perf_counter() - paused
            # The host first waits for the device here, when the whole step has been handed over.
            norm = float(self.engine.update(step, rate, scale, veto=stopping))
            with np.errstate(over="ignore"):
                mine = [sum(map(float, losses)) / scale, stopping, *work.ravel()]
                loss, stopping, *everyones = self.framework.sum(np.array(mine, np.float32)).tolist()
            if not math.isfinite(loss):
                raise self._diverged(step)
            if stopping:
                raise self._stopped()
            if math.isfinite(norm):
                break
            if not standing.lower_loss_scale():
                raise self._diverged(step)

        standing.advance(loss)
        seconds = time.perf_counter() - began
        standing.time_step(len(places), seconds, cold=step == self.resumed_from + 1)
        if step > self.resumed_from + 1:
            self._work += np.reshape(everyones, self._work.shape)
        self._show_step(step, loss)
        series = {"loss": loss, "learning_rate": rate, "gradient_norm": norm}
        series["rows_per_second"] = len(places) / seconds
        if standing.loss_scale:
            series["loss_scale"] = scale
        return {f"train/{name}": value for name, value in series.items()}

    def _validate(self) -> dict[str, float]:
        settings, seat, standing = self.job.settings, self.seat, self.standing
        objective, lengths = objective_named(settings.objective), lengths_of(self.validation)
        own = shares(lengths, seat.workers)[seat.rank]
        found = self.feeder.infer(self.engine, [self.validation[place] for place in own])
        # Each worker fills in its own rows, so the sum holds every row once.
        size = len(lengths) if objective.head == "sequence" else int(lengths.sum())
        joined = np.zeros((size, objective.outputs(settings)), np.float32)
        views = by_window(joined, self.validation, objective.head)
        for place, values in zip(own, found, strict=False):  # fewer when stopping
            views[place][...] = values
        summed = self.framework.sum(np.append(joined, np.float32(stop_requested.is_set())))
        if not np.isfinite(summed).all():
            raise self._diverged(standing.step)
        if summed[-1]:
            raise self._stopped()

        mean, spread = settings.scale or (0, 1)
        joined = summed[:-1].reshape(joined.shape) * spread + mean
        logits = by_window(joined, self.validation, objective.head)
        settings = tuned(self.examples, self.validation, logits, settings, self.job.metric)
        _, metrics = score_windows(self.examples, self.validation, logits, settings)
        standing.validations.append({"step": standing.step, **metrics})
        if self.first:
            if self._best_step() == standing.step:
                self._save_best(logits, settings)
            self.send({"kind": "validation", "step": standing.step, "metrics": metrics})
        return metrics

    def _best_step(self) -> int:
        standing = self.standing
        return standing.step if self.job.keep_last else standing.best(self.job.metric)["step"]

    def _save_best(self, logits: list[Logits], settings: Settings) -> None:
        job, units = self.job, None
        if job.hyperparameters.calibrate and not job.keep_last:
            units = calibration(objective_named(settings.objective), self.validation, logits)
        if units:  # thresholds are in the logits' units
            logits = [units[0] + units[1] * values for values in logits]
            settings = tuned(self.examples, self.validation, logits, job.settings, job.metric)
        self.standing.calibration = units
        self.learner.save(job.target, units or settings.scale)
        settings.write(job.target)

    def _stopped(self) -> _EndError:
        if self.first:
            self.keeper.save()
        return _StopError(
            f"Training was stopped after step {self.standing.step}. Run the same recipe to go on."
        )

    def _diverged(self, step: int) -> _EndError:
        safer = ", or use float32" if self.job.runtime.precision != "float32" else ""
        return _EndError(
            f"The loss turned NaN at step {step}, so training stopped. "
            f"Lower train.learning_rate{safer}."
        )

    def _show_step(self, step: int, loss: float) -> None:
        print(f"step {step}: loss {loss:.4f}", flush=True)  # among its last lines, should it die
        rows, seconds = self._work
        event = {"kind": "step", "step": step, "steps": self.schedule.steps, "loss": loss}
        event["speed"] = self.standing.speed
        event["speeds"] = (rows / seconds).tolist() if seconds.all() else []
        if self.first:
            self.send(event)

    def _tell(self, text: str) -> None:
        self.send({"kind": "note", "text": text})

    def _history(self) -> dict[str, Any]:
        standing = self.standing
        return {
            "steps": standing.step,
            "rows_per_second": standing.speed,
            "resumed_from_step": self.resumed_from or None,
            "workers": self.seat.workers,
            "best_step": self._best_step(),
            "calibration": standing.calibration,
            "losses": standing.curve(),
            "validations": standing.validations,
            "warnings": self.learner.warnings,
        }
