"""Run a job on a pool: start it or attach to it, monitor it, restart it, and cancel it."""

import logging
import re
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from statistics import fmean
from typing import Any, TypeVar, cast
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.sorting import FlowRunSort
from prefect.context import FlowRunContext
from prefect.deployments import run_deployment
from prefect.exceptions import TerminationSignal
from prefect.runtime import flow_run as parent_run
from prefect.states import Cancelled, Cancelling

from bertsmith.errors import BertsmithError, InputError, InterruptionError
from bertsmith.orchestration.work_pools import count_online_workers
from bertsmith.pools.base import JobVariables, Pool
from bertsmith.pools.job_spec import (
    HEARTBEAT_SECONDS,
    Heartbeat,
    JobSpec,
    RunCancelledError,
    read_heartbeat,
)
from bertsmith.pools.placement import Placement
from bertsmith.pools.validation import build_job_variables
from bertsmith.recipe.secrets import strip_secrets
from bertsmith.runtime.threads import raise_if_cancelled, run_queued
from bertsmith.store import Store
from bertsmith.training.progress import progress_callback

_CANCEL_SECONDS = 30
_POLL_SECONDS = 3
# Lines reach the server in batches, so not in the order of their times.
_LOG_OVERLAP = timedelta(seconds=30)
_BOILERPLATE = ("Beginning ", "Finished in state", "Encountered exception", "Downloading flow")

T = TypeVar("T")

log = logging.getLogger(__name__)


def dispatch(store: Store, placement: Placement, spec_class: type[JobSpec], **fields: Any) -> None:
    spec = spec_class(device=placement.device, recipe=strip_secrets(placement.recipe), **fields)
    job_id, max_restarts = spec.job_id(store), placement.recipe.compute.max_restarts
    variables = build_job_variables(placement, store.root.uri, job_id)
    spec.write(store)
    with get_client(sync_client=True) as client:
        for restart in range(max_restarts + 1):
            run = _attach_or_start(client, placement.pool, spec, job_id, variables)
            try:
                _JobMonitor(client, run, placement, store).wait()
                return
            except InterruptionError as error:
                if restart == max_restarts:
                    raise BertsmithError(
                        f"{error}\nThat was after {max_restarts} restarts, which is "
                        "compute.max_restarts. Run the recipe again to resume from its checkpoint."
                    ) from None
                log.warning("%s\nRestart %d of at most %d.", error, restart + 1, max_restarts)


def run_with_joint_progress(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Dispatch several at once. Ctrl-C, or one's failure, cancels the others."""
    fractions, show = [0.0] * len(jobs), progress_callback.get()

    def run(number: int) -> T:
        def report(text: str, fraction: float) -> None:
            fractions[number] = fraction
            if show:
                show(text, fmean(fractions))

        progress_callback.set(report)
        result = jobs[number]()
        report("Done", 1)
        return result

    numbered = {f"Job {number + 1}": partial(run, number) for number in range(len(jobs))}
    return run_queued(numbered, len(jobs), _CANCEL_SECONDS)


def _attach_or_start(
    client: SyncPrefectClient, pool: Pool, spec: JobSpec, job_id: str, variables: JobVariables
) -> FlowRun:
    runs = client.read_flow_runs(
        flow_filter=filters.FlowFilter(name=filters.FlowFilterName(any_=["job"])),
        flow_run_filter=filters.FlowRunFilter(name=filters.FlowRunFilterName(like_=job_id[:12])),
        sort=FlowRunSort.EXPECTED_START_TIME_DESC,
    )
    # An idempotency key also attaches to a run that has failed, so each attempt gets a number.
    attempt = 1
    if latest := next((x for x in runs if (x.idempotency_key or "").startswith(job_id)), None):
        state = _state_of(latest)
        if not (state.is_final() or state.is_cancelling()):
            same_pool = latest.work_pool_name == pool.work_pool
            if state.is_running() or (same_pool and latest.job_variables == variables):
                log.info("Attached to the job %s, which is already doing this work.", latest.name)
                return latest
            _cancel(client, latest, "Replaced by a job with other machine settings.")
        attempt = int(str(latest.idempotency_key).rpartition("-")[2]) + 1
    run: Any = run_deployment(
        f"job/{pool.name}",
        parameters={"order": job_id, "version": spec.bertsmith},
        job_variables=variables,
        flow_run_name=f"{spec.work}-{job_id[:12]}-{attempt}",
        idempotency_key=f"{job_id}-{attempt}",
        timeout=0,
        _sync=True,  # type: ignore[call-arg]
    )
    log.info("Sent the job %s to %s.", run.name, pool.work_pool)
    return cast(FlowRun, run)


def _state_of(run: FlowRun) -> State[Any]:
    assert run.state
    return run.state


def _is_cancelled(client: SyncPrefectClient, *ids: UUID | str) -> bool:
    states = (_state_of(client.read_flow_run(UUID(str(id)))) for id in ids)
    return any(state.is_cancelling() or state.is_cancelled() for state in states)


def _cancel(client: SyncPrefectClient, run: FlowRun, reason: str) -> None:
    state = _state_of(client.read_flow_run(run.id))
    if not (state.is_final() or state.is_cancelling()):
        client.set_flow_run_state(run.id, Cancelling(message=reason))
        log.info("Cancelled the job %s.", run.name)


def _strip_traceback(message: str) -> str:
    """Keeps the last error's own line, unless that only says that retries ran out."""
    text, _, trace = message.partition("\nTraceback")
    errors = re.findall(r"^[\w.]+(?:Error|Exception|exceptions\.\w+): .+", trace, re.MULTILINE)
    return " ".join([text, *[line for line in errors if "RetryError" not in line][-1:]])


class _JobMonitor:
    """Relays a job's log and progress, says why it waits, and enforces its time limits."""

    def __init__(
        self, client: SyncPrefectClient, run: FlowRun, placement: Placement, store: Store
    ) -> None:
        self.client, self.run, self.store, self.job_id = client, run, store, run.parameters["order"]
        self.pool, self.compute = placement.pool, placement.recipe.compute
        self.title = f"The job {run.name} on {self.pool.work_pool}"
        self._started = self._last_alive = time.monotonic()
        self._next_notice_seconds = 30
        self._heartbeat: Heartbeat | None = None
        self._relayed: set[UUID] = set()
        self._logs_from: datetime | None = None
        self.warnings: list[str] = []
        self._show_progress = progress_callback.get() or (lambda text, fraction: None)

    def wait(self) -> None:
        """Raises unless the job succeeds."""
        try:
            self._poll_until_final()
        except (KeyboardInterrupt, TerminationSignal) as stop:
            ids = {parent_run.id, parent_run.root_flow_run_id}
            if isinstance(stop, KeyboardInterrupt) or _is_cancelled(self.client, *ids):
                _cancel(self.client, self.run, "The parent run was cancelled.")
            else:  # such as a worker that is being replaced
                log.warning("The job keeps running. Run the recipe again to attach to it.")
            raise
        if not _state_of(self.run).is_completed():
            raise self._error()

    def _error(self) -> BertsmithError:
        state, title = _state_of(self.run), self.title
        warnings = "".join(f"\n  {line}" for line in self.warnings[-10:])
        if state.is_cancelled():
            return BertsmithError(f"{title} was cancelled.")
        error_type, cause = "", state.message or "it gave no reason"
        if match := re.search(r"(Input|Interruption|Bertsmith)Error: (.*)", cause, re.DOTALL):
            error_type, cause = match.groups()
        if error_type == "Input":
            return InputError(f"{title} was refused: {cause}")
        if cause.startswith("Failed to submit"):  # a quota or a permission: no use trying again
            return BertsmithError(f"{title} could not be submitted: {cause}{warnings}")
        if state.is_crashed() or error_type == "Interruption":
            if cause.startswith("No active or succeeded pods"):
                cause = "one of its pods failed, or was deleted or evicted."
            return InterruptionError(f"{title} was interrupted: {cause}{warnings}")
        return BertsmithError(f"{title} failed: {cause}")

    def _poll_until_final(self) -> None:
        next_poll, last_response = 0.0, time.monotonic()
        if _state_of(self.run).is_scheduled() and (reason := self._why_no_worker()):
            log.warning("%s waits: %s", self.title, reason)
        self._show_progress("Waiting", 0)
        while True:
            raise_if_cancelled()
            try:
                self.run = self.client.read_flow_run(self.run.id)
                if _state_of(self.run).is_final():
                    if _state_of(self.run).is_crashed():
                        time.sleep(_POLL_SECONDS)  # the worker's log, which has the cause, lags
                    self._relay_log()
                    return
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
            _cancel(self.client, self.run, "It reached compute.max_hours.")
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
            _cancel(self.client, self.run, "Its heartbeat stopped.")
            raise InterruptionError(f"{self.title} has been silent for {silence:.0f} s.")

    def _raise_if_parent_cancelled(self) -> None:
        """No worker stops a run that a script or the command started."""
        context = FlowRunContext.get()
        parent = context.flow_run if context else None
        if parent and not parent.deployment_id and _is_cancelled(self.client, parent.id):
            _cancel(self.client, self.run, "The parent run was cancelled.")
            self.client.set_flow_run_state(parent.id, Cancelled(), force=True)
            raise RunCancelledError("The run was cancelled.")

    def _check_start_time(self) -> None:
        waited = time.monotonic() - self._started
        if waited > 60 * self.compute.start_minutes:
            reason = self._why_waiting()
            _cancel(self.client, self.run, "It did not start within compute.start_minutes.")
            raise BertsmithError(
                f"{self.title} did not start within {self.compute.start_minutes:g} minutes, which "
                f"is compute.start_minutes: {reason}"
            )
        if waited > self._next_notice_seconds:
            self._next_notice_seconds *= 2
            log.warning("%s has waited for %.0f s: %s", self.title, waited, self._why_waiting())

    def _why_waiting(self) -> str:
        if _state_of(self.run).is_scheduled():
            return self._why_no_worker() or "the pool is busy, or at its concurrency limit."
        if self.warnings:
            return self.warnings[-1]
        job = self.run.infrastructure_pid or "it"
        return f"a worker has submitted {job}, and it waits for a machine or its image."

    def _why_no_worker(self) -> str | None:
        try:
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
