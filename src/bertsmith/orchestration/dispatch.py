"""Run a job on a pool: start it or attach to it, restart it, and cancel it."""

import logging
import re
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any, cast

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.deployments import run_deployment
from prefect.exceptions import TerminationSignal
from prefect.runtime import flow_run as parent_run

from bertsmith.errors import BertsmithError, InputError, InterruptionError
from bertsmith.orchestration.job_monitor import JobMonitor, cancel, is_cancelled, state_of
from bertsmith.pools.base import JobVariables, Pool
from bertsmith.pools.job_spec import JobSpec
from bertsmith.pools.job_variables import build_job_variables
from bertsmith.pools.placement import Placement
from bertsmith.recipe.urls import strip_secrets
from bertsmith.runtime.threads import run_queued
from bertsmith.store import Store
from bertsmith.training.progress import progress_callback

_CANCEL_SECONDS = 30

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
                _wait_for_success(client, JobMonitor(client, run, placement, store))
                return
            except InterruptionError as error:
                if restart == max_restarts:
                    raise BertsmithError(
                        f"{error}\nThat was after {max_restarts} restarts, which is "
                        "compute.max_restarts. Run the recipe again to resume from its checkpoint."
                    ) from None
                log.warning("%s\nRestart %d of at most %d.", error, restart + 1, max_restarts)


def run_with_joint_progress(jobs: Sequence[Callable[[], None]]) -> None:
    """Dispatch several at once. Ctrl-C, or one's failure, cancels the others."""
    fractions, show = [0.0] * len(jobs), progress_callback.get()

    def run(number: int) -> None:
        def report(text: str, fraction: float) -> None:
            fractions[number] = fraction
            if show:
                show(text, fmean(fractions))

        progress_callback.set(report)
        jobs[number]()
        report("Done", 1)

    numbered = {f"Job {number + 1}": partial(run, number) for number in range(len(jobs))}
    run_queued(numbered, len(jobs), _CANCEL_SECONDS)


def _attach_or_start(
    client: SyncPrefectClient, pool: Pool, spec: JobSpec, job_id: str, variables: JobVariables
) -> FlowRun:
    # An idempotency key also attaches to a run that has failed, so each attempt gets a number.
    latest, attempt = _latest_run(client, job_id), 1
    if latest:
        state = state_of(latest)
        if not (state.is_final() or state.is_cancelling()):
            same_pool = latest.work_pool_name == pool.work_pool
            if state.is_running() or (same_pool and latest.job_variables == variables):
                log.info("Attached to the job %s, which is already doing this work.", latest.name)
                return latest
            cancel(client, latest, "Replaced by a job with other machine settings.")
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


def _latest_run(client: SyncPrefectClient, job_id: str) -> FlowRun | None:
    runs = client.read_flow_runs(
        flow_filter=filters.FlowFilter(name=filters.FlowFilterName(any_=["job"])),
        flow_run_filter=filters.FlowRunFilter(name=filters.FlowRunFilterName(like_=job_id[:12])),
        sort=FlowRunSort.EXPECTED_START_TIME_DESC,
    )
    return next((run for run in runs if (run.idempotency_key or "").startswith(job_id)), None)


def _wait_for_success(client: SyncPrefectClient, monitor: JobMonitor) -> None:
    try:
        run = monitor.wait()
    except (KeyboardInterrupt, TerminationSignal) as stop:
        ids = {parent_run.id, parent_run.root_flow_run_id}
        if isinstance(stop, KeyboardInterrupt) or any(is_cancelled(client, id) for id in ids):
            cancel(client, monitor.run, "The parent run was cancelled.")
        else:  # such as a worker that is being replaced
            log.warning("The job keeps running. Run the recipe again to attach to it.")
        raise
    state, title = state_of(run), monitor.title
    warnings = "".join(f"\n  {line}" for line in monitor.warnings[-10:])
    if state.is_completed():
        return
    if state.is_cancelled():
        raise BertsmithError(f"{title} was cancelled.")
    error_type, cause = "", state.message or "it gave no reason"
    if match := re.search(r"(Input|Interruption|Bertsmith)Error: (.*)", cause, re.DOTALL):
        error_type, cause = match.groups()
    if error_type == "Input":
        raise InputError(f"{title} was refused: {cause}")
    if cause.startswith("Failed to submit"):  # a quota or a permission: no use trying again
        raise BertsmithError(f"{title} could not be submitted: {cause}{warnings}")
    if state.is_crashed() or error_type == "Interruption":
        if cause.startswith("No active or succeeded pods"):
            cause = "one of its pods failed, or was deleted or evicted."
        raise InterruptionError(f"{title} was interrupted: {cause}{warnings}")
    raise BertsmithError(f"{title} failed: {cause}")
