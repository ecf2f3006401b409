"""The doctor's checks of the Prefect server, its workers, and a pool's machines."""

import uuid
from functools import partial

from prefect import get_client
from prefect.client.schemas.objects import WorkerStatus

from bertsmith.doctor import ENGINES, Check, attempt
from bertsmith.errors import BertsmithError
from bertsmith.orchestration.dispatch import dispatch, run_with_joint_progress
from bertsmith.orchestration.server import connect, endings_explained
from bertsmith.orchestration.work_pools import has_server, placement_on, read_pool, server
from bertsmith.pools.base import KINDS
from bertsmith.pools.job_spec import DoctorOrder
from bertsmith.pools.jobs import refusals_on
from bertsmith.pools.placement import Placement
from bertsmith.recipe import Recipe
from bertsmith.redaction import shown
from bertsmith.store import Store
from bertsmith.training.jobs import EngineName


def check_server(pool: str) -> list[Check]:
    """A `pool` other than the local one needs the server, and a worker of its own."""
    if pool == "local" and not has_server():
        detail = (
            "PREFECT_API_URL is not set, so each run starts a temporary one. See `bertsmith up`."
        )
        return [
            Check(name="server", status="unavailable", detail=detail),
            Check(name="workers", status="unavailable", detail="There is no server."),
        ]
    checks = [attempt("server", _server)]
    for word in (KINDS if pool == "local" else [pool]) if checks[0].status == "ok" else ():
        check = attempt(f"workers of {word}", partial(_workers, word))
        if check.status == "failed" and pool == "local":
            check.status = "unavailable"
        checks.append(check)
    return checks


def check_settings(store: Store, recipe: Recipe) -> Check:
    def work() -> str:
        with endings_explained():
            placement = placement_on(recipe.compute.pool, recipe)
        if refusals := refusals_on(placement, store.root.uri, server()):
            raise BertsmithError(" ".join(refusals))
        return "the pool has what a job needs"

    return attempt("settings", work)


def check_pool(store: Store, recipe: Recipe) -> list[Check]:
    """One job for each of the pool's images, side by side."""
    images: dict[str, tuple[Placement, list[EngineName]]] = {}
    found: dict[str, list[Check]] = {}

    def plan() -> str:
        settings = {"compute.workers": 1, "compute.max_restarts": 0, "compute.max_hours": 1}
        pool = placement_on(recipe.compute.pool, recipe).with_changes(settings)
        # The pool's default engine must work, and PyTorch too where it has its own image.
        both = pool.settings.get("torch_image") and not recipe.compute.image
        for engine in ENGINES:
            if engine == pool.engine or (both and recipe.train.engine == "auto"):
                there = pool.with_changes({"train.engine": engine})
                if there.value("accelerator") == "V100" and engine != pool.engine:
                    continue  # PyTorch's image is known not to run there
                name = "the workers' own" if pool.kind.worker_type == "process" else there.image
                images.setdefault(name, (there, []))[1].append(engine)
        return ", ".join(images)

    def run(image: str) -> None:
        there, engines = images[image]
        prefix = f"{engines[0]} image: " if len(images) > 1 else "on the pool: "
        theirs: list[Check] = []

        def job() -> str:
            settled, key = there.settled(), uuid.uuid4().hex
            order = DoctorOrder(key=key, device=there.device, recipe=settled, engines=engines)
            with endings_explained():
                dispatch(store, there, order)
            theirs.extend(Check(**each) for each in store.read_note("doctor", key)["checks"])
            return "it started, and reached the server and the store"

        checks = [attempt("job", job), *theirs]
        found[image] = [each.model_copy(update={"name": prefix + each.name}) for each in checks]

    planned = attempt("images", plan)
    if planned.status != "ok":
        return [planned]
    run_with_joint_progress([partial(run, image) for image in images])
    return [planned, *(check for image in images for check in found[image])]


def _server() -> str:
    url = server().url
    connect()
    with endings_explained(), get_client(sync_client=True) as client:
        client.read_work_pools(limit=1)  # needs the password, where there is one
        return f"{shown(url)}, Prefect {client.api_version()}"


def _workers(word: str) -> str:
    name = KINDS[word].work_pool
    with endings_explained(), get_client(sync_client=True) as client:
        pool = read_pool(client, KINDS[word])
        if pool is None:
            raise BertsmithError(f"There is no such pool. Run `bertsmith deploy --pool {word}`.")
        workers = client.read_workers_for_work_pool(name)
    if pool.is_paused:
        raise BertsmithError(f"The pool is paused. Run `prefect work-pool resume {name}`.")
    if not (online := sum(worker.status == WorkerStatus.ONLINE for worker in workers)):
        raise BertsmithError(
            f"None is online. Start one with `prefect worker start --pool {name}`."
        )
    return f"{online} online"
