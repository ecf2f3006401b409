"""The training loop, written once for every engine and any number of workers.

Every worker runs it in lockstep. Whatever decides its course is first all-reduced, so that they
all decide alike. Only the chief, rank 0, writes.
"""

import math
import time
from contextlib import ExitStack
from functools import partial

import numpy as np

from bertsmith.engines.base import Framework
from bertsmith.engines.config import Rank
from bertsmith.engines.packing import shard_rows
from bertsmith.models.config import read_config
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.models.tokenizer import load_tokenizer
from bertsmith.objectives import get_objective
from bertsmith.objectives.base import Logits
from bertsmith.objectives.windows import StoredWindows
from bertsmith.runtime.child_process import stop_requested
from bertsmith.training.checkpointing import CheckpointManager, load_checkpoint
from bertsmith.training.initialization import keeps_one_logit
from bertsmith.training.jobs import Aborted, History, SendWorkerEvent, StepEvent, TrainJob
from bertsmith.training.model import TrainableModel
from bertsmith.training.profiling import Profiler
from bertsmith.training.schedule import Schedule
from bertsmith.training.state import INITIAL_LOSS_SCALE, TrainState
from bertsmith.training.tensorboard import TensorBoardWriter
from bertsmith.training.validation import Validator


class _AbortError(Exception):
    """The run cannot continue. Raised on every worker at the same point."""


class _StopRequestedError(_AbortError):
    """By Ctrl-C or SIGTERM."""


class Trainer:
    def __init__(
        self, job: TrainJob, framework: Framework, rank: Rank, send: SendWorkerEvent
    ) -> None:
        self.job, self.framework, self.rank, self.send = job, framework, rank, send
        self.is_chief = rank.global_rank == 0
        self.windows = StoredWindows(job.train_windows.local_path())
        validation = StoredWindows(job.validation_windows.local_path())
        self.validator = Validator(job, validation)
        self.schedule = Schedule(len(self.windows), job.hyperparameters)

        tokenizer = load_tokenizer(job.base.local_path())
        self.augment = get_objective(job.config.objective).augmenter(tokenizer)
        self.model = TrainableModel(job, framework, [self.windows, validation], rank.world_size)
        self.engine, self.batcher = self.model.engine, self.model.batcher
        self.batcher.notify, self.batcher.should_stop = self._notify, stop_requested.is_set
        if job.resume:
            best = job.target if self.is_chief else None
            self.state = load_checkpoint(job.resume.local_path(), self.engine, best)
        else:
            float16 = job.runtime.precision == "float16"
            self.state = TrainState(loss_scale=INITIAL_LOSS_SCALE if float16 else None)
            model_config = read_config(job.base.local_path())
            if not job.fitted_head and keeps_one_logit(model_config, job.config):
                self.model.fit_kept_head(self.windows)
        self.resumed_from = self.state.step
        if self.resumed_from and self.is_chief:
            self._notify(f"Resuming after step {self.resumed_from} of {self.schedule.steps}.")
        self.checkpoints = CheckpointManager(job, self.engine, self.state, self._notify)
        # For each worker, the rows that it took and the seconds that it spent on them.
        self._workloads = np.zeros((2, rank.world_size))

    def run(self) -> History | Aborted:
        """Leave the best model in the job's target, and return the run's history."""
        aborted = None
        with ExitStack() as stack:
            writer = profiler = None
            if self.is_chief:
                writer = TensorBoardWriter(self.job, self.state.step, self._notify)
                stack.push(writer)
                if self.job.hyperparameters.profile:
                    steps = range(self.state.step + 1, self.schedule.steps + 1)
                    profiler = stack.enter_context(Profiler(self.framework, writer, steps))
            try:
                self._train(writer, profiler)
            except _AbortError as error:
                message = f"{error} {self.checkpoints.status}" if self.is_chief else str(error)
                aborted = Aborted(ending=message, stopped=isinstance(error, _StopRequestedError))
        self.framework.all_reduce(np.zeros(1, np.float32))  # a barrier, until all is written
        return aborted or self._history()

    def _train(self, writer: TensorBoardWriter | None, profiler: Profiler | None) -> None:
        state, patience = self.state, self.job.hyperparameters.patience
        patience = None if self.job.keep_last else patience
        while True:
            step = state.step
            if self._validates_after(step) and not state.validated:
                metrics = self._validate()
                if writer and not self.job.cross_validated:
                    writer.add_scalars("validation", step, metrics)
            if step == self.schedule.steps:
                return
            if patience and state.validations_since_best(self.job.metric) >= patience:
                if self.is_chief:
                    self._notify(f"Stopping early: no gain in the last {patience} validations.")
                return
            if profiler:
                profiler.before_step(step + 1)
            scalars = self._step(step + 1)
            if writer:
                writer.add_scalars("train", step + 1, scalars)

    def _validates_after(self, step: int) -> bool:
        if not step:  # a fitted head is a candidate for the best checkpoint
            return self.job.fitted_head is not None
        if self.job.cross_validated:
            return step == self.schedule.steps
        return self.schedule.validates_after(step)

    def _step(self, step: int) -> dict[str, float]:
        started, state, rank = time.perf_counter(), self.state, self.rank
        indices, learning_rate = self.schedule.rows(step), self.schedule.learning_rate(step)
        batch = [self.windows[index] for index in indices]
        if self.augment:
            random = np.random.default_rng([self.job.hyperparameters.seed, step, 1])
            batch = [self.augment(window, random) for window in batch]
        shard = shard_rows(self.windows.lengths[indices], rank.world_size)[rank.global_rank]
        rows = [batch[index] for index in shard]
        normalizer = self.batcher.loss.normalizer([window.targets for window in batch])
        seed = partial(self.schedule.dropout_seed, step, rank.global_rank)
        while True:  # again after a float16 overflow, with a lower loss scale
            scale, workloads = state.loss_scale or 1.0, np.zeros_like(self._workloads)
            losses = self.batcher.accumulate(self.engine, rows, scale / normalizer, seed)
            workloads[:, rank.global_rank] = len(rows), time.perf_counter() - started
            stopping = stop_requested.is_set()  # some micro-batches may then have been left out
            # Only once the weights have given a finite loss are they worth saving.
            due = self.is_chief and self.checkpoints.is_due and not stopping
            if due and math.isfinite(sum(map(float, losses))):
                paused = time.perf_counter()
                self.checkpoints.save()
                started += time.perf_counter() - paused
            # The host first waits for the device here, when the whole step has been queued.
            norm = float(self.engine.update(step, learning_rate, scale, skip=stopping))
            with np.errstate(over="ignore"):
                local = [sum(map(float, losses)) / scale, stopping, *workloads.ravel()]
                totals = self.framework.all_reduce(np.array(local, np.float32))
            loss, stopping, *all_workloads = totals.tolist()
            if not math.isfinite(loss):
                raise self._divergence_error(step)
            if stopping:
                raise self._save_and_stop()
            if math.isfinite(norm):
                break
            if not state.lower_loss_scale():
                raise self._divergence_error(step)

        state.advance(loss)
        seconds = time.perf_counter() - started
        state.time_step(len(indices), seconds, cold=step == self.resumed_from + 1)
        if step > self.resumed_from + 1:
            self._workloads += np.reshape(all_workloads, self._workloads.shape)
        self._report_step(step, loss)
        scalars = {"loss": loss, "learning_rate": learning_rate, "gradient_norm": norm}
        scalars["rows_per_second"] = len(indices) / seconds
        return scalars | ({"loss_scale": scale} if state.loss_scale else {})

    def _validate(self) -> dict[str, float]:
        step, local = self.state.step, self.validator.infer_shard(self.model, self.rank)
        totals = self.framework.all_reduce(np.append(local, np.float32(stop_requested.is_set())))
        if not np.isfinite(totals).all():
            raise self._divergence_error(step)
        if totals[-1]:
            raise self._save_and_stop()
        logits, config, metrics = self.validator.score(totals[:-1].reshape(local.shape))
        self.state.validations.append({"step": step, **metrics})
        if self.is_chief:
            if self._best_step() == step:
                self._save_best(logits, config)
            if not self.job.cross_validated:  # or they would pass for held-out scores
                self.send({"kind": "validation", "step": step, "metrics": metrics})
        return metrics

    def _best_step(self) -> int:
        state, metric = self.state, self.job.metric
        if self.job.cross_validated:
            return 0 if state.has_collapsed(metric) else state.step
        return state.step if self.job.keep_last else state.best(metric)["step"]

    def _save_best(self, logits: list[Logits], config: InferenceConfig) -> None:
        job, validator = self.job, self.validator
        if calibration := validator.calibrate(logits):  # thresholds are in the logits' units
            shift, scale = calibration
            config = validator.tune_thresholds([shift + scale * values for values in logits])
        self.state.calibration = calibration
        self.model.save(job.target, calibration or config.scale)
        config.write(job.target)

    def _save_and_stop(self) -> _AbortError:
        if self.is_chief:
            self.checkpoints.save()
        return _StopRequestedError(
            f"Training was stopped after step {self.state.step}. Run the same recipe to resume."
        )

    def _divergence_error(self, step: int) -> _AbortError:
        safer = ", or use float32" if self.job.runtime.precision != "float32" else ""
        return _AbortError(
            f"The loss turned NaN at step {step}, so training stopped. "
            f"Lower train.learning_rate{safer}."
        )

    def _report_step(self, step: int, loss: float) -> None:
        print(f"step {step}: loss {loss:.4f}", flush=True)  # for the log tail, if it crashes
        rows, seconds = self._workloads
        speeds = (rows / seconds).tolist() if seconds.all() else []
        last, speed = self.schedule.steps, self.state.rows_per_second
        event = StepEvent(kind="step", step=step, steps=last, loss=loss, speed=speed, speeds=speeds)
        if self.is_chief:
            self.send(event)

    def _notify(self, text: str) -> None:
        self.send({"kind": "note", "text": text})

    def _unhelpful_training_warnings(self) -> list[str]:
        if not (self.job.fitted_head and self.state.has_collapsed(self.job.metric)):
            return []
        if self._best_step():
            return []
        metric, rate = self.job.metric, self.job.hyperparameters.learning_rate
        first, last = (self.state.validations[index][metric] for index in (0, -1))
        rows = "training" if self.job.cross_validated else "validation"
        return [
            f"Fine-tuning took {metric} on the {rows} rows from {first:.4f} to {last:.4f}, so the "
            f"fitted head is kept. A train.learning_rate below {rate:g} may help."
        ]

    def _history(self) -> History:
        return History(
            steps=self.state.step,
            rows_per_second=self.state.rows_per_second,
            resumed_from_step=self.resumed_from or None,
            workers=self.rank.world_size,
            best_step=self._best_step(),
            calibration=self.state.calibration,
            losses=self.state.loss_curve(),
            # Scores on the training rows would pass for held-out ones.
            validations=[] if self.job.cross_validated else self.state.validations,
            warnings=[*self.model.warnings, *self._unhelpful_training_warnings()],
        )
