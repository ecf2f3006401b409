"""What Prefect's worker is given to start one job. Working it out also checks the placement."""

from dataclasses import dataclass
from typing import Any

from bertsmith.errors import InputError
from bertsmith.pools import ORDER_VARIABLE, SECRET_VARIABLE, WORKERS_VARIABLE, kubernetes, vertex
from bertsmith.pools.base import KINDS
from bertsmith.pools.placement import Placement
from bertsmith.pools.reachability import check_location, server_for
from bertsmith.pools.refusals import collect_refusals
from bertsmith.recipe import Recipe


@dataclass(frozen=True)
class Server:
    url: str
    # The variable that carries its key or password, if it needs one.
    login: str | None = None


def job_variables(placement: Placement, store: str, server: Server, order: str) -> dict[str, Any]:
    kind = placement.kind
    _check_machines(placement)
    check_location(placement, "The store (BERTSMITH_STORE)", store)
    env = {
        "BERTSMITH_STORE": store,
        ORDER_VARIABLE: order,
        WORKERS_VARIABLE: str(placement.recipe.compute.workers),
        "PREFECT_API_URL": server_for(placement, server.url),
    }
    if kind.worker_type == "kubernetes":
        return {"env": env, **kubernetes.variables(placement)}
    if kind.worker_type == "process":
        return {"env": env}
    if server.login:
        env[SECRET_VARIABLE] = f"{server.login}={placement.required('api_secret')}"
    return {"env": env, **vertex.variables(placement, env, f"{store}/vertex/{order}")}


def refusals_on(placement: Placement, store: str, server: Server) -> list[str]:
    """All that keeps a job from being sent."""
    with collect_refusals() as found:
        try:
            job_variables(placement, store, server, "")
        except InputError as error:
            found.append(str(error))
    return found


def check_without_a_server(store: str, recipe: Recipe) -> None:
    """Refuse what no setting of the pool could put right."""
    compute = recipe.compute
    for word in {compute.pool, compute.export_pool or "local"} - {"local"}:
        kind = KINDS[word]
        placement = Placement(kind, {}, recipe)
        if word == compute.pool:
            placement.settled()
            _check_machines(placement)
        if word == "vertex":
            if compute.accelerator and compute.devices is not None:
                vertex.machine_spec(compute.accelerator, compute.devices, compute.machine_type)
            check_location(placement, "The store (BERTSMITH_STORE)", store)


def _check_machines(placement: Placement) -> None:
    if placement.kind.word == "gaudi" and placement.recipe.compute.workers > 1:
        raise InputError(
            "compute.workers: a job on the gaudi pool has one host, with all of its cards. For "
            "several hosts, use the pool gaudi-kubernetes."
        )
