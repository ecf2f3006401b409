"""Refuse a store, file or server that a pool's machines cannot reach."""

import os
from pathlib import PurePath

from bertsmith.pools.placement import UNKNOWN_SERVER, Placement
from bertsmith.pools.setup_errors import raise_or_collect
from bertsmith.recipe import Recipe
from bertsmith.redaction import redact_url
from bertsmith.runtime.proxies import is_loopback
from bertsmith.store.folder import is_remote

STORE_LABEL = "The store (BERTSMITH_STORE)"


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
            f"reach. Use a gs:// address{alternative}."
        )


def server_url_for_jobs(placement: Placement) -> str:
    url: str = placement.setting("api_url") or placement.server.url
    if is_loopback(url) and not placement.setting("loopback_ok"):
        name = placement.pool.name
        raise_or_collect(
            f"The Prefect server is at {redact_url(url)}, which a job on the {name} pool cannot reach. "
            f"Give its address as jobs see it: `bertsmith deploy --pool {name} --var api_url=URL`."
        )
    return url


def parent_runs_here(parent: Placement) -> bool:
    """A worker of a server on loopback is on this machine. Any other may not be."""
    elsewhere = parent.setting("shared_folder") or parent.setting("remote_worker")
    return not elsewhere and (parent.server is UNKNOWN_SERVER or is_loopback(parent.server.url))


def check_remote_parent(parent: Placement, store: str | None) -> None:
    """A parent flow on another machine must reach the store and all that the recipe names."""
    remote = {key: x for key, x in parent.recipe._locations().items() if is_remote(x)}
    locations = remote | _local_paths(parent.recipe) | ({STORE_LABEL: store} if store else {})
    for label, location in locations.items():
        check_reachable(parent, label, location)


def with_absolute_paths(recipe: Recipe) -> Recipe:
    """A deployed run starts in another folder, where relative paths would break."""
    paths = {key: os.path.abspath(os.path.expanduser(x)) for key, x in _local_paths(recipe).items()}
    return recipe._with_overrides(paths) if paths else recipe


def _local_paths(recipe: Recipe) -> dict[str, str]:
    paths = {key: x for key, x in recipe._locations().items() if not is_remote(x)}
    if not (recipe.model.startswith((".", "~", "/")) or os.path.isdir(recipe.model)):
        paths.pop("model", None)  # a hub id
    return paths
