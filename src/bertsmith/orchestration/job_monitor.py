"""Follow one job: relay its log and progress, say why it waits, and keep its time limits."""

import logging
import re
import time
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, State, WorkerStatus
from prefect.context import FlowRunContext
from prefect.states import Cancelled, Cancelling

from bertsmith.errors import BertsmithError, InterruptionError
from bertsmith.pools.job_spec import PULSE_SECONDS, Pulse
from bertsmith.pools.placement import Placement
from bertsmith.runtime.threads import heed
from bertsmith.training.progress import listener

_LOOK_SECONDS = 3
_FIRST_NOTICE_SECONDS = 30
# Lines reach the server in batches, so not in the order of their times.
_LOG_OVERLAP = timedelta(seconds=30)
_PREFECTS_OWN = ("Beginning ", "Finished in state", "Encountered exception", "Downloading flow")

log = logging.getLogger(__name__)


class RunCancelledError(BertsmithError):
    """The parent's own run was cancelled, so not even an optional step is passed over."""


def state_of(run: FlowRun) -> State[Any]:
    assert run.state
    return run.state


def is_cancelled(client: SyncPrefectClient, id: UUID | str) -> bool:
    state = state_of(client.read_flow_run(UUID(str(id))))
    return state.is_cancelling() or state.is_cancelled()


def cancel(client: SyncPrefectClient, run: FlowRun, reason: str) -> None:
    state = state_of(client.read_flow_run(run.id))
    if not (state.is_final() or state.is_cancelling()):
        client.set_flow_run_state(run.id, Cancelling(message=reason))
        log.info("Cancelled the job %s.", run.name)


def _without_traceback(message: str) -> str:
    """Keeps the last error's own line, unless that only says that retries ran out."""
    text, _, trace = message.partition("\nTraceback")
    errors = re.findall(r"^[\w.]+(?:Error|Exception|exceptions\.\w+): .+", trace, re.MULTILINE)
    return " ".join([text, *[line for line in errors if "RetryError" not in line][-1:]])


class Follower:
    def __init__(
        self, client: SyncPrefectClient, run: FlowRun, placement: Placement, pulse: Pulse
    ) -> None:
        self.client, self.run, self.pulse = client, run, pulse
        self.kind, self.compute = placement.kind, placement.recipe.compute
        self.title = f"The job {run.name} on {self.kind.work_pool}"
        self._began = self._heard = time.monotonic()
        self._next_notice = float(_FIRST_NOTICE_SECONDS)
        self._last_pulse: Any = None
        self._seen: set[UUID] = set()
        self._logs_from: datetime | None = None
        self._warnings: list[str] = []

    @property
    def last_warnings(self) -> str:
        return "".join(f"\n  {line}" for line in self._warnings[-10:])

    def until_it_ends(self) -> FlowRun:
        next_look, answered = 0.0, time.monotonic()
        if reason := self._why_no_worker():
            log.warning("%s waits: %s", self.title, reason)
        self._show({"text": "Waiting", "share": 0})
        while True:
            heed()
            try:
                self.run = self.client.read_flow_run(self.run.id)
                if state_of(self.run).is_final():
                    if state_of(self.run).is_crashed():
                        time.sleep(_LOOK_SECONDS)  # the worker's log, which has the cause, lags
                    self._relay_log()
                    return self.run
                answered = time.monotonic()
                if answered >= next_look:
                    self._look()
                    next_look = time.monotonic() + _LOOK_SECONDS
            except httpx.HTTPError as error:  # a server's restart should not cost the run
                if time.monotonic() - answered > self.compute.timeout_seconds:
                    raise BertsmithError(
                        f"Lost the Prefect server: {error}. {self.title} may still be running; "
                        "run the recipe again to attach to it."
                    ) from error
                self._heard = time.monotonic()
            # Briefly fast, for a short job. Prefect Cloud limits requests by the minute.
            time.sleep(0.5 if time.monotonic() - self._began < 30 else _LOOK_SECONDS)

    def _look(self) -> None:
        self._relay_log()
        self._notice_own_cancellation()
        if self.run.start_time is None:
            self._heard = time.monotonic()
            self._explain_waiting()
            return
        if datetime.now(UTC) - self.run.start_time > timedelta(hours=self.compute.max_hours):
            cancel(self.client, self.run, "It reached compute.max_hours.")
            raise BertsmithError(
                f"{self.title} reached compute.max_hours ({self.compute.max_hours}). Run the "
                "recipe again to go on from its checkpoint."
            )
        if (pulse := self.pulse.read()) != self._last_pulse:
            self._last_pulse, self._heard = pulse, time.monotonic()
            self._show(pulse)
        silence = time.monotonic() - self._heard
        if silence > max(self.compute.timeout_seconds, 3 * PULSE_SECONDS):
            cancel(self.client, self.run, "It gave no sign of life.")
            raise InterruptionError(f"{self.title} has been silent for {silence:.0f} s.")

    @staticmethod
    def _show(progress: dict[str, Any]) -> None:
        if "share" in progress and (listen := listener.get()):
            listen(progress["text"], progress["share"])

    def _notice_own_cancellation(self) -> None:
        """No worker stops a run that a script or the command started."""
        context = FlowRunContext.get()
        own = context.flow_run if context else None
        if own and not own.deployment_id and is_cancelled(self.client, own.id):
            cancel(self.client, self.run, "The parent run was cancelled.")
            self.client.set_flow_run_state(own.id, Cancelled(), force=True)
            raise RunCancelledError("The run was cancelled.")

    def _explain_waiting(self) -> None:
        waited = time.monotonic() - self._began
        if waited > 60 * self.compute.start_minutes:
            reason = self._why_waiting()
            cancel(self.client, self.run, "It did not start within compute.start_minutes.")
            raise BertsmithError(
                f"{self.title} did not start within {self.compute.start_minutes:g} minutes, which "
                f"is compute.start_minutes: {reason}"
            )
        if waited > self._next_notice:
            self._next_notice *= 2
            log.warning("%s has waited for %.0f s: %s", self.title, waited, self._why_waiting())

    def _why_waiting(self) -> str:
        state = state_of(self.run)
        if state.is_scheduled():
            return (
                self._why_no_worker() or "its workers are busy, or it is at its concurrency limit."
            )
        if self._warnings:
            return self._warnings[-1]
        job = self.run.infrastructure_pid or "it"
        return f"a worker has submitted {job}, and it waits for a machine or its image."

    def _why_no_worker(self) -> str | None:
        pool = self.kind.work_pool
        if not state_of(self.run).is_scheduled():
            return None
        if self.client.read_work_pool(pool).is_paused:
            return f"the pool is paused. Resume it with `prefect work-pool resume {pool}`."
        workers = self.client.read_workers_for_work_pool(pool)
        if all(worker.status != WorkerStatus.ONLINE for worker in workers):
            return f"no worker is online. Start one with `prefect worker start --pool {pool}`."
        return None

    def _relay_log(self) -> None:
        wanted = filters.LogFilter(
            flow_run_id=filters.LogFilterFlowRunId(any_=[self.run.id]),
            level=filters.LogFilterLevel(ge_=logging.INFO),
            timestamp=self._logs_from and filters.LogFilterTimestamp(after_=self._logs_from),
        )
        offset = 0
        while lines := self.client.read_logs(wanted, offset=offset):
            offset += len(lines)
            self._logs_from = lines[-1].timestamp - _LOG_OVERLAP
            for line in lines:
                routine = line.name.endswith(("worker", "runner")) and line.level == logging.INFO
                if line.id in self._seen or routine or line.message.startswith(_PREFECTS_OWN):
                    continue
                self._seen.add(line.id)
                text = _without_traceback(line.message)
                log.log(min(line.level, logging.WARNING), "[%s] %s", self.kind.word, text)
                if line.level >= logging.WARNING:
                    self._warnings.append(text)
