"""Monitor one job: relay its log and progress, say why it waits, and enforce its time limits."""

import logging
import re
import time
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import FlowRunContext
from prefect.states import Cancelled, Cancelling

from bertsmith.errors import BertsmithError, InterruptionError
from bertsmith.orchestration.work_pools import count_online_workers
from bertsmith.pools.job_spec import HEARTBEAT_SECONDS, Heartbeat, read_heartbeat
from bertsmith.pools.placement import Placement
from bertsmith.runtime.threads import raise_if_cancelled
from bertsmith.store import Store
from bertsmith.training.progress import progress_callback

_POLL_SECONDS = 3
_FIRST_NOTICE_SECONDS = 30
# Lines reach the server in batches, so not in the order of their times.
_LOG_OVERLAP = timedelta(seconds=30)
_BOILERPLATE = ("Beginning ", "Finished in state", "Encountered exception", "Downloading flow")

log = logging.getLogger(__name__)


class RunCancelledError(BertsmithError):
    """The parent's own run was cancelled, so not even an optional step is skipped."""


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


def _strip_traceback(message: str) -> str:
    """Keeps the last error's own line, unless that only says that retries ran out."""
    text, _, trace = message.partition("\nTraceback")
    errors = re.findall(r"^[\w.]+(?:Error|Exception|exceptions\.\w+): .+", trace, re.MULTILINE)
    return " ".join([text, *[line for line in errors if "RetryError" not in line][-1:]])


class JobMonitor:
    def __init__(
        self, client: SyncPrefectClient, run: FlowRun, placement: Placement, store: Store
    ) -> None:
        self.client, self.run, self.store, self.job_id = client, run, store, run.parameters["order"]
        self.pool, self.compute = placement.pool, placement.recipe.compute
        self.title = f"The job {run.name} on {self.pool.work_pool}"
        self._started = self._last_alive = time.monotonic()
        self._next_notice = float(_FIRST_NOTICE_SECONDS)
        self._heartbeat: Heartbeat | None = None
        self._relayed: set[UUID] = set()
        self._logs_from: datetime | None = None
        self.warnings: list[str] = []
        self._show_progress = progress_callback.get() or (lambda text, fraction: None)

    def wait(self) -> FlowRun:
        next_poll, last_response = 0.0, time.monotonic()
        if reason := self._why_no_worker():
            log.warning("%s waits: %s", self.title, reason)
        self._show_progress("Waiting", 0)
        while True:
            raise_if_cancelled()
            try:
                self.run = self.client.read_flow_run(self.run.id)
                if state_of(self.run).is_final():
                    if state_of(self.run).is_crashed():
                        time.sleep(_POLL_SECONDS)  # the worker's log, which has the cause, lags
                    self._relay_log()
                    return self.run
                last_response = time.monotonic()
                if last_response >= next_poll:
                    self._poll()
                    next_poll = time.monotonic() + _POLL_SECONDS
            except httpx.HTTPError as error:  # a server's restart should not cost the run
                if time.monotonic() - last_response > self.compute.timeout_seconds:
                    raise BertsmithError(
                        f"Lost the Prefect server: {error}. {self.title} may still be running; "
                        "run the recipe again to attach to it."
                    ) from error
                self._last_alive = time.monotonic()
            # Briefly fast, for a short job. Prefect Cloud limits requests by the minute.
            time.sleep(0.5 if time.monotonic() - self._started < 30 else _POLL_SECONDS)

    def _poll(self) -> None:
        self._relay_log()
        self._raise_if_parent_cancelled()
        if self.run.start_time is None:
            self._last_alive = time.monotonic()
            self._check_start_time()
            return
        if datetime.now(UTC) - self.run.start_time > timedelta(hours=self.compute.max_hours):
            cancel(self.client, self.run, "It reached compute.max_hours.")
            raise BertsmithError(
                f"{self.title} reached compute.max_hours ({self.compute.max_hours}). Run the "
                "recipe again to resume from its checkpoint."
            )
        if (heartbeat := read_heartbeat(self.store, self.job_id)) != self._heartbeat:
            self._heartbeat, self._last_alive = heartbeat, time.monotonic()
            if "share" in heartbeat:
                self._show_progress(heartbeat["text"], heartbeat["share"])
        silence = time.monotonic() - self._last_alive
        if silence > max(self.compute.timeout_seconds, 3 * HEARTBEAT_SECONDS):
            cancel(self.client, self.run, "Its heartbeat stopped.")
            raise InterruptionError(f"{self.title} has been silent for {silence:.0f} s.")

    def _raise_if_parent_cancelled(self) -> None:
        """No worker stops a run that a script or the command started."""
        context = FlowRunContext.get()
        parent = context.flow_run if context else None
        if parent and not parent.deployment_id and is_cancelled(self.client, parent.id):
            cancel(self.client, self.run, "The parent run was cancelled.")
            self.client.set_flow_run_state(parent.id, Cancelled(), force=True)
            raise RunCancelledError("The run was cancelled.")

    def _check_start_time(self) -> None:
        waited = time.monotonic() - self._started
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
        if state_of(self.run).is_scheduled():
            return self._why_no_worker() or "the pool is busy, or at its concurrency limit."
        if self.warnings:
            return self.warnings[-1]
        job = self.run.infrastructure_pid or "it"
        return f"a worker has submitted {job}, and it waits for a machine or its image."

    def _why_no_worker(self) -> str | None:
        try:
            if state_of(self.run).is_scheduled():
                count_online_workers(self.client, self.pool)
        except BertsmithError as error:
            return str(error)
        return None

    def _relay_log(self) -> None:
        log_filter = filters.LogFilter(
            flow_run_id=filters.LogFilterFlowRunId(any_=[self.run.id]),
            level=filters.LogFilterLevel(ge_=logging.INFO),
            timestamp=self._logs_from and filters.LogFilterTimestamp(after_=self._logs_from),
        )
        offset = 0
        while lines := self.client.read_logs(log_filter, offset=offset):
            offset += len(lines)
            self._logs_from = lines[-1].timestamp - _LOG_OVERLAP
            for line in lines:
                routine = line.name.endswith(("worker", "runner")) and line.level == logging.INFO
                if line.id in self._relayed or routine or line.message.startswith(_BOILERPLATE):
                    continue
                self._relayed.add(line.id)
                text = _strip_traceback(line.message)
                log.log(min(line.level, logging.WARNING), "[%s] %s", self.pool.name, text)
                if line.level >= logging.WARNING:
                    self.warnings.append(text)
