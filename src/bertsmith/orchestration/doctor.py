"""The doctor's checks of the Prefect server, its workers, and a pool's machines."""

import uuid
from dataclasses import replace
from functools import partial

from prefect import get_client

from bertsmith.components import POOLS
from bertsmith.doctor import ENGINES, Check, run_check
from bertsmith.engines.config import EngineName
from bertsmith.errors import BertsmithError
from bertsmith.orchestration import work_pools
from bertsmith.orchestration.dispatch import dispatch, run_with_joint_progress
from bertsmith.orchestration.server import connect, explain_prefect_errors
from bertsmith.pools.base import Pool
from bertsmith.pools.job_spec import DoctorJobSpec
from bertsmith.pools.placement import Placement
from bertsmith.pools.validation import list_setup_errors
from bertsmith.recipe import Recipe
from bertsmith.redaction import redact_url
from bertsmith.store import Store


def check_server(pool: Pool) -> list[Check]:
    """A remote pool needs the server and a worker. For the local one, all workers are optional."""
    if pool.is_local and not work_pools.has_server():
        why = "PREFECT_API_URL is not set, so each run starts a temporary one. See `bertsmith up`."
        no_workers = Check("workers", "unavailable", "There is no server.")
        return [Check("server", "unavailable", why), no_workers]
    checks = [run_check("server", _describe_server)]
    if checks[0].status != "ok":
        return checks
    for each in POOLS.values() if pool.is_local else [pool]:
        checks.append(run_check(f"workers of {each.name}", partial(_describe_workers, each)))
        if checks[-1].status == "failed" and pool.is_local:
            checks[-1].status = "unavailable"
    return checks


def check_settings(store: Store, recipe: Recipe) -> Check:
    def check() -> str:
        with explain_prefect_errors():
            placement = work_pools.load_placement(recipe.compute.pool, recipe)
        if errors := list_setup_errors(placement, store.root.uri):
            raise BertsmithError(" ".join(errors))
        return "the pool has what a job needs"

    return run_check("settings", check)


def check_pool(store: Store, recipe: Recipe) -> list[Check]:
    """One job for each of the pool's images, in parallel."""
    images: dict[str, tuple[Placement, list[EngineName]]] = {}

    def list_images() -> str:
        limits = {"compute.workers": 1, "compute.max_restarts": 0, "compute.max_hours": 1}
        default = work_pools.load_placement(recipe.compute.pool, recipe).with_changes(limits)
        # The default engine must work, and PyTorch too where it has its own image. That image is
        # known not to run on a V100.
        both = default.setting("torch_image") and default.setting("accelerator") != "V100"
        both = both and not recipe.compute.image and recipe.train.engine == "auto"
        for engine in (x for x in ENGINES if both or x == default.engine):
            placement = default.with_changes({"train.engine": engine})
            image = placement.image if placement.pool.starts_containers else "the workers' own"
            images.setdefault(image, (placement, []))[1].append(engine)
        return ", ".join(images)

    def check_image(placement: Placement, engines: list[EngineName]) -> list[Check]:
        prefix = f"{engines[0]} image: " if len(images) > 1 else "on the pool: "
        remote_checks: list[Check] = []

        def send_job() -> str:
            key = uuid.uuid4().hex
            with explain_prefect_errors():
                dispatch(store, placement.resolve(), DoctorJobSpec, key=key, engines=engines)
            remote_checks.extend(Check(**x) for x in store.get_record("doctor", key)["checks"])
            return "it started, and reached the server and the store"

        checks = [run_check("job", send_job), *remote_checks]
        return [replace(check, name=prefix + check.name) for check in checks]

    listing = run_check("images", list_images)
    if listing.status != "ok":
        return [listing]
    results = run_with_joint_progress([partial(check_image, *job) for job in images.values()])
    return [listing, *(check for checks in results for check in checks)]


def _describe_server() -> str:
    url = work_pools.get_server().url
    connect()
    with explain_prefect_errors(), get_client(sync_client=True) as client:
        client.read_work_pools(limit=1)  # needs the password, where there is one
        return f"{redact_url(url)}, Prefect {client.api_version()}"


def _describe_workers(pool: Pool) -> str:
    with explain_prefect_errors(), get_client(sync_client=True) as client:
        return f"{work_pools.count_online_workers(client, pool)} online"
