"""The work pools on the Prefect server: read them, save them, and check a recipe against them."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import WorkPoolCreate, WorkPoolUpdate
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterState, FlowRunFilterStateType
from prefect.client.schemas.objects import FlowRun, StateType, WorkerStatus, WorkPool
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Crashed
from prefect.utilities.templating import apply_values

from bertsmith.components import POOLS
from bertsmith.errors import BertsmithError, InputError
from bertsmith.formats import tensorrt
from bertsmith.orchestration.preflight import check_tensorrt
from bertsmith.pools.base import Manifest, Pool, PoolSettings, Template, read_settings
from bertsmith.pools.placement import Placement, Server
from bertsmith.pools.validation import build_job_variables, check_without_a_server
from bertsmith.recipe import Recipe
from bertsmith.steps.export import requests_tensorrt

PlacementLoader = Callable[[str, Recipe], Placement]


def has_server() -> bool:
    return bool(get_current_settings().api.url)


def get_server() -> Server:
    api = get_current_settings().api
    if not api.url:
        raise InputError(
            "Pools and deployments need a Prefect server that stays up. Set PREFECT_API_URL to "
            "yours, or start `bertsmith up` in another terminal."
        )
    auth = "PREFECT_API_AUTH_STRING" if api.auth_string else "PREFECT_API_KEY" if api.key else None
    return Server(api.url, auth)


def _read_work_pool(client: SyncPrefectClient, pool: Pool) -> WorkPool | None:
    try:
        work_pool = client.read_work_pool(pool.work_pool)
    except ObjectNotFound:
        return None
    if work_pool.type != pool.worker_type:
        raise InputError(
            f"The work pool {work_pool.name} is of the type {work_pool.type}, not "
            f"{pool.worker_type}. Delete it, and run `bertsmith deploy`."
        )
    return work_pool


def count_online_workers(client: SyncPrefectClient, pool: Pool) -> int:
    """Raises with the reason when no worker would take a job."""
    name, work_pool = pool.work_pool, _read_work_pool(client, pool)
    if work_pool is None:
        raise BertsmithError(f"there is no such pool. Run `bertsmith deploy --pool {pool.name}`.")
    if work_pool.is_paused:
        raise BertsmithError(f"the pool is paused. Run `prefect work-pool resume {name}`.")
    workers = client.read_workers_for_work_pool(name)
    if online := sum(worker.status == WorkerStatus.ONLINE for worker in workers):
        return online
    raise BertsmithError(f"no worker is online. Run `prefect worker start --pool {name}`.")


def build_templates(changes: Mapping[str, PoolSettings], online: bool) -> dict[str, Template]:
    """Every pool's job template, with its settings from the server if `online`, then `changes`."""
    templates = {}
    with get_client(sync_client=True) if online else nullcontext() as client:
        for name, pool in POOLS.items():
            work_pool = _read_work_pool(client, pool) if client else None
            existing = work_pool.base_job_template if work_pool else None
            templates[name] = pool.build_template(existing, changes.get(name, {}))
    return templates


def save_templates(templates: Mapping[str, Template]) -> None:
    with get_client(sync_client=True) as client:
        for pool, template in ((POOLS[name], x) for name, x in templates.items()):
            name, work_pool = pool.work_pool, _read_work_pool(client, pool)
            if work_pool is None:
                new = WorkPoolCreate(name=name, type=pool.worker_type, base_job_template=template)
                client.create_work_pool(new)
            elif work_pool.base_job_template != template:
                client.update_work_pool(name, WorkPoolUpdate(base_job_template=template))


def preview_job(placement: Placement, store: str) -> Manifest:
    """What the pool's worker would submit, less its labels and its own PREFECT_ variables."""
    variables = build_job_variables(placement, store, "JOB_ID")
    template = placement.pool.build_template(None, {})
    config = apply_values(template["job_configuration"], {**placement.settings, **variables})
    env = config["env"] | placement.settings["env"] | variables["env"]
    entries = [{"name": name, "value": value} for name, value in env.items() if value is not None]
    return placement.pool.preview(placement, config, entries)


def crash_runs_of(worker: str, reason: str) -> None:
    """End the runs that a worker, now gone, has left unfinished."""
    states = FlowRunFilterStateType(any_=[StateType.PENDING, StateType.RUNNING])
    with get_client(sync_client=True) as client:
        unfinished = FlowRunFilter(state=FlowRunFilterState(type=states))
        runs: list[FlowRun] = []
        while page := client.read_flow_runs(flow_run_filter=unfinished, offset=len(runs)):
            runs += page
        for run in runs:
            if run.labels.get("prefect.worker.name") == worker:
                client.set_flow_run_state(run.id, Crashed(message=reason))


def load_placement(name: str, recipe: Recipe) -> Placement:
    """The recipe on that pool, with the pool's settings from the server."""
    prefect_server = get_server()
    with get_client(sync_client=True) as client:
        work_pool = _read_work_pool(client, POOLS[name])
        settings = read_settings(work_pool.base_job_template) if work_pool else None
        with suppress(ObjectNotFound):
            if client.read_deployment_by_name(f"job/{name}") and settings is not None:
                return Placement(POOLS[name], settings, recipe, prefect_server)
    raise InputError(
        f"The {name} pool does not exist on this Prefect server. Create it with "
        f"`bertsmith deploy --pool {name}`."
    )


def export_placement(recipe: Recipe, load: PlacementLoader = load_placement) -> Placement | None:
    """Where TensorRT engines are built. None is the parent's machine."""
    name = recipe.compute.export_pool or recipe.compute.pool
    if POOLS[name].is_local:
        return None
    placement = load(name, recipe).for_export()
    return placement if recipe.compute.export_pool or placement.device == "cuda" else None


def check_pools(
    store: str, recipe: Recipe, exporting: bool, load: PlacementLoader = load_placement
) -> None:
    """Refuse a recipe that its pools cannot run. `deploy` has its own `load`, for new settings."""
    check_without_a_server(store, recipe)
    if not POOLS[recipe.compute.pool].is_local:
        build_job_variables(load(recipe.compute.pool, recipe).resolve(), store)
    if not (exporting and requests_tensorrt(recipe)):
        return
    if placement := export_placement(recipe, load):
        check_tensorrt(recipe, placement.why_no_tensorrt)
        if not placement.why_no_tensorrt():
            build_job_variables(placement, store)
    elif load is load_placement:  # a deployed run has its worker's machine, not this one
        check_tensorrt(recipe, tensorrt.why_unavailable)


def check_prediction_pool(
    store: str, recipe: Recipe, load: PlacementLoader = load_placement
) -> None:
    if not POOLS[recipe.compute.pool].is_local:
        build_job_variables(load(recipe.compute.pool, recipe).for_prediction(), store)
