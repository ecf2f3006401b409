"""The work pools on the Prefect server."""

from collections.abc import Callable, Mapping
from typing import Any

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import WorkPoolCreate, WorkPoolUpdate
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterState, FlowRunFilterStateType
from prefect.client.schemas.objects import FlowRun, StateType, WorkPool
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Crashed

from bertsmith.errors import InputError
from bertsmith.formats import tensorrt
from bertsmith.pools.base import KINDS, Kind, Template, settings_in
from bertsmith.pools.jobs import Server, check_without_a_server, job_variables
from bertsmith.pools.placement import Placement
from bertsmith.recipe import Recipe
from bertsmith.steps.checks import check_tensorrt
from bertsmith.steps.export import wants_tensorrt

Place = Callable[[str, Recipe], Placement]


def has_server() -> bool:
    return bool(get_current_settings().api.url)


def server() -> Server:
    api = get_current_settings().api
    if not api.url:
        raise InputError(
            "Pools and deployments need a Prefect server that stays up. Set PREFECT_API_URL to "
            "yours, or to the address that `bertsmith up` prints."
        )
    login = "PREFECT_API_AUTH_STRING" if api.auth_string else "PREFECT_API_KEY" if api.key else None
    return Server(api.url, login)


def read_pool(client: SyncPrefectClient, kind: Kind) -> WorkPool | None:
    try:
        pool = client.read_work_pool(kind.work_pool)
    except ObjectNotFound:
        return None
    if pool.type != kind.worker_type:
        raise InputError(
            f"The work pool {pool.name} is of the type {pool.type}, not {kind.worker_type}. "
            "Delete it, and run `bertsmith deploy`."
        )
    return pool


def read_templates() -> dict[str, Template]:
    with get_client(sync_client=True) as client:
        pools = {word: read_pool(client, kind) for word, kind in KINDS.items()}
    return {word: pool.base_job_template for word, pool in pools.items() if pool}


def save_templates(templates: Mapping[str, Template]) -> None:
    with get_client(sync_client=True) as client:
        for word, template in templates.items():
            name, pool = KINDS[word].work_pool, read_pool(client, KINDS[word])
            if pool is None:
                type = KINDS[word].worker_type
                client.create_work_pool(
                    WorkPoolCreate(name=name, type=type, base_job_template=template)
                )
            elif pool.base_job_template != template:
                client.update_work_pool(name, WorkPoolUpdate(base_job_template=template))


def save_all_pools(**changes: Mapping[str, Any]) -> None:
    """`changes` gives new settings, by a pool's word."""
    earlier = read_templates()
    save_templates(
        {
            word: kind.template(earlier.get(word), changes.get(word, {}))
            for word, kind in KINDS.items()
        }
    )


def crash_runs_of(worker: str, reason: str) -> None:
    """End the runs that a worker, now gone, has left unfinished."""
    unfinished = FlowRunFilterStateType(any_=[StateType.PENDING, StateType.RUNNING])
    with get_client(sync_client=True) as client:
        wanted = FlowRunFilter(state=FlowRunFilterState(type=unfinished))
        runs: list[FlowRun] = []
        while page := client.read_flow_runs(flow_run_filter=wanted, offset=len(runs)):
            runs += page
        for run in runs:
            if run.labels.get("prefect.worker.name") == worker:
                client.set_flow_run_state(run.id, Crashed(message=reason))


def placement_on(word: str, recipe: Recipe) -> Placement:
    kind = KINDS[word]
    server()
    with get_client(sync_client=True) as client:
        pool = read_pool(client, kind)
        settings = settings_in(pool.base_job_template) if pool else None
        try:
            client.read_deployment_by_name(f"job/{word}")
        except ObjectNotFound:
            settings = None
    if settings is None:
        raise InputError(
            f"The {word} pool does not exist on this Prefect server. Create it with "
            f"`bertsmith deploy --pool {word}`."
        )
    return Placement(kind, settings, recipe)


def export_placement(recipe: Recipe, place: Place = placement_on) -> Placement | None:
    """Where TensorRT engines are built. None is beside the parent."""
    compute = recipe.compute
    word = compute.export_pool or compute.pool
    if word == "local":
        return None
    placement = place(word, recipe).for_export()
    return placement if compute.export_pool or placement.device == "cuda" else None


def check_pools(
    store: str,
    recipe: Recipe,
    exporting: bool,
    place: Place = placement_on,
    planned: Server | None = None,
) -> None:
    """Refuse a recipe that its pools cannot run. `place` and `planned` are for one to deploy."""
    check_without_a_server(store, recipe)
    if recipe.compute.pool != "local":
        placement = place(recipe.compute.pool, recipe)
        placement.settled()
        job_variables(placement, store, planned or server(), "")
    if not (exporting and wants_tensorrt(recipe)):
        return
    if there := export_placement(recipe, place):
        check_tensorrt(recipe, there.why_no_tensorrt)
        if not there.why_no_tensorrt():
            job_variables(there, store, planned or server(), "")
    elif not planned:  # a deployed run has its worker's machine, not this one
        check_tensorrt(recipe, tensorrt.why_unavailable)


def check_prediction_pool(
    store: str, recipe: Recipe, place: Place = placement_on, planned: Server | None = None
) -> None:
    if recipe.compute.pool != "local":
        placement = place(recipe.compute.pool, recipe).for_prediction()
        job_variables(placement, store, planned or server(), "")
