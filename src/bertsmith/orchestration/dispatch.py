"""Run an order as a job on a pool: start it or attach to it, restart it, and cancel it."""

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
from prefect.runtime import flow_run as own_run

from bertsmith.errors import BertsmithError, InputError, InterruptionError
from bertsmith.orchestration.job_monitor import Follower, cancel, is_cancelled, state_of
from bertsmith.orchestration.work_pools import server
from bertsmith.pools.job_spec import Order, Pulse
from bertsmith.pools.jobs import job_variables
from bertsmith.pools.placement import Placement
from bertsmith.runtime.threads import in_turns
from bertsmith.store import Store
from bertsmith.training.progress import listener

_CANCEL_SECONDS = 30

log = logging.getLogger(__name__)


def dispatch(store: Store, placement: Placement, order: Order) -> None:
    name, restarts = order.name_in(store), placement.recipe.compute.max_restarts
    variables = job_variables(placement, store.root.uri, server(), name)
    order.write(store)
    with get_client(sync_client=True) as client:
        for restart in range(restarts + 1):
            run = _attach_or_start(client, placement, order, name, variables)
            try:
                _follow(client, Follower(client, run, placement, Pulse(store, name)))
                return
            except InterruptionError as error:
                if restart == restarts:
                    raise BertsmithError(
                        f"{error}\nThat was after {restarts} restarts, which is "
                        "compute.max_restarts. Run the recipe again to go on from its checkpoint."
                    ) from None
                log.warning("%s\nRestart %d of at most %d.", error, restart + 1, restarts)


def run_with_joint_progress(jobs: Sequence[Callable[[], None]]) -> None:
    """Dispatch several at once. Ctrl-C, or one's failure, cancels the others."""
    shares, show = [0.0] * len(jobs), listener.get()

    def run(number: int) -> None:
        def note(text: str, share: float) -> None:
            shares[number] = share
            if show:
                show(text, fmean(shares))

        listener.set(note)
        jobs[number]()
        note("Done", 1)

    numbered = {f"Job {number + 1}": partial(run, number) for number in range(len(jobs))}
    in_turns(numbered, len(jobs), _CANCEL_SECONDS)


def _attach_or_start(
    client: SyncPrefectClient,
    placement: Placement,
    order: Order,
    name: str,
    variables: dict[str, Any],
) -> FlowRun:
    # An idempotency key also attaches to a run that has failed, so each attempt gets a number.
    latest, attempt = _latest(client, name), 1
    if latest:
        state = state_of(latest)
        if not (state.is_final() or state.is_cancelling()):
            if state.is_running() or (
                latest.work_pool_name == placement.kind.work_pool
                and latest.job_variables == variables
            ):
                log.info("Attached to the job %s, which is already doing this work.", latest.name)
                return latest
            cancel(client, latest, "Replaced by a job with other machine settings.")
        attempt = int(str(latest.idempotency_key).rpartition("-")[2]) + 1
    run = run_deployment(
        f"job/{placement.kind.word}",
        parameters={"order": name, "version": order.bertsmith},
        job_variables=variables,
        flow_run_name=f"{order.work}-{name[:12]}-{attempt}",
        idempotency_key=f"{name}-{attempt}",
        timeout=0,
        _sync=True,  # type: ignore[call-arg]
    )
    log.info("Sent the job %s to %s.", cast(FlowRun, run).name, placement.kind.work_pool)
    return cast(FlowRun, run)


def _latest(client: SyncPrefectClient, name: str) -> FlowRun | None:
    runs = client.read_flow_runs(
        flow_filter=filters.FlowFilter(name=filters.FlowFilterName(any_=["job"])),
        flow_run_filter=filters.FlowRunFilter(name=filters.FlowRunFilterName(like_=name[:12])),
        sort=FlowRunSort.EXPECTED_START_TIME_DESC,
    )
    return next((run for run in runs if (run.idempotency_key or "").startswith(name)), None)


def _follow(client: SyncPrefectClient, follower: Follower) -> None:
    try:
        run = follower.until_it_ends()
    except (KeyboardInterrupt, TerminationSignal) as stop:
        ours = {own_run.id, own_run.root_flow_run_id}
        if isinstance(stop, KeyboardInterrupt) or any(is_cancelled(client, id) for id in ours):
            cancel(client, follower.run, "The parent run was cancelled.")
        else:  # such as a worker that is being replaced
            log.warning("The job goes on. Run the recipe again to attach to it.")
        raise
    state = state_of(run)
    if state.is_completed():
        return
    if state.is_cancelled():
        raise BertsmithError(f"{follower.title} was cancelled.")
    kind, cause = "", state.message or "it gave no reason"
    if found := re.search(r"(Input|Interruption|Bertsmith)Error: (.*)", cause, re.DOTALL):
        kind, cause = found.groups()
    if kind == "Input":
        raise InputError(f"{follower.title} was refused: {cause}")
    if cause.startswith("Failed to submit"):  # a quota or a permission: no use trying again
        raise BertsmithError(
            f"{follower.title} could not be submitted: {cause}{follower.last_warnings}"
        )
    if state.is_crashed() or kind == "Interruption":
        if cause.startswith("No active or succeeded pods"):
            cause = "one of its pods failed, or was deleted or evicted."
        raise InterruptionError(f"{follower.title} was cut short: {cause}{follower.last_warnings}")
    raise BertsmithError(f"{follower.title} failed: {cause}")
