"""Check that a pool can run a recipe, and can reach its store, its files and the server."""

import os
from pathlib import PurePath

from bertsmith.components import POOLS
from bertsmith.errors import InputError
from bertsmith.pools import JOB_ID_VARIABLE, WORKERS_VARIABLE
from bertsmith.pools.base import JobVariables
from bertsmith.pools.placement import (
    UNKNOWN_SERVER,
    Placement,
    collect_setup_errors,
    raise_or_collect,
)
from bertsmith.recipe import Recipe
from bertsmith.redaction import redact_url
from bertsmith.runtime.proxies import is_loopback
from bertsmith.store.folder import is_remote

STORE_LABEL = "The store (BERTSMITH_STORE)"


def build_job_variables(placement: Placement, store: str, job_id: str = "") -> JobVariables:
    """What Prefect's worker gets for one job. Building them also validates the job."""
    check_reachable(placement, STORE_LABEL, store)
    url, name = placement.setting("api_url") or placement.server.url, placement.pool.name
    if is_loopback(url) and not placement.setting("loopback_ok"):
        raise_or_collect(
            f"The Prefect server is at {redact_url(url)}, which a job on the {name} pool cannot "
            f"reach. Give its address as jobs see it: `bertsmith deploy --pool {name} --var "
            "api_url=URL`."
        )
    env = {
        "BERTSMITH_STORE": store,
        JOB_ID_VARIABLE: job_id,
        WORKERS_VARIABLE: str(placement.recipe.compute.workers),
        "PREFECT_API_URL": url,
    }
    placement.pool.check_recipe(placement, store)
    return placement.pool.job_variables(placement, env)


def list_setup_errors(placement: Placement, store: str) -> list[str]:
    """Everything that keeps a job from being sent."""
    with collect_setup_errors() as errors:
        try:
            build_job_variables(placement, store)
        except InputError as error:
            errors.append(str(error))
    return errors


def check_without_a_server(store: str, recipe: Recipe) -> None:
    """Refuse what no pool setting could fix."""
    compute = recipe.compute
    for name in filter(None, [compute.pool, compute.export_pool]):
        placement = Placement(POOLS[name], {}, recipe)
        if name == compute.pool and not placement.pool.is_local:
            placement.resolve()
        placement.pool.check_recipe(placement, store)


def check_reachable(placement: Placement, label: str, location: str) -> None:
    pool, shared = placement.pool, placement.setting("shared_folder")
    if is_remote(location):
        if location.startswith("http") and is_loopback(location):
            raise_or_collect(
                f"{label} is {redact_url(location)}, a loopback address, which the machines of the "
                f"pool {pool.work_pool} cannot reach. Use an address that they can."
            )
    elif not (shared and PurePath(os.path.abspath(location)).is_relative_to(shared)):
        alternative = f", or a path under {shared}" if shared else ""
        if not shared and "shared_folder" in pool.setting_schemas():
            alternative = (
                ", or name a folder that its machines mount: `bertsmith deploy --pool "
                f"{pool.name} --var shared_folder=PATH`"
            )
        raise_or_collect(
            f"{label} is {location}, on this machine, which the pool {pool.work_pool} cannot "
            f"reach. Use a gs:// or s3:// address{alternative}."
        )


def parent_runs_here(parent: Placement) -> bool:
    """A worker of a server on loopback is on this machine. Any other may not be."""
    elsewhere = parent.setting("shared_folder") or parent.setting("remote_worker")
    return not elsewhere and (parent.server is UNKNOWN_SERVER or is_loopback(parent.server.url))


def check_remote_parent(parent: Placement, store: str | None) -> None:
    """A parent flow on another machine must reach the store and all that the recipe names."""
    recipe = parent.recipe
    locations = [(key, x) for key, x in recipe._locations() if not _is_hub_id(key, x)]
    for label, location in locations + ([(STORE_LABEL, store)] if store else []):
        check_reachable(parent, label, location)


def with_absolute_paths(recipe: Recipe) -> Recipe:
    """A deployed run starts in another folder, where relative paths would break."""

    def absolute(key: str, location: str) -> str:
        if location.startswith("sqlite:///") and not location.startswith("sqlite:////"):
            return f"sqlite:///{os.path.abspath(location.removeprefix('sqlite:///'))}"
        is_path = not (is_remote(location) or _is_hub_id(key, location))
        return os.path.abspath(os.path.expanduser(location)) if is_path else location

    return recipe._map_locations(absolute)


def _is_hub_id(key: str, location: str) -> bool:
    is_path = location.startswith((".", "~", "/")) or os.path.isdir(location)
    return key == "model" and not (is_path or is_remote(location))
