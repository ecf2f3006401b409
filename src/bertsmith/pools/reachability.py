"""Refuse a store, file or server that a pool's machines cannot reach."""

import os
from pathlib import PurePath

from bertsmith.pools.placement import Placement
from bertsmith.pools.refusals import refuse
from bertsmith.recipe import Recipe
from bertsmith.redaction import shown
from bertsmith.runtime.proxies import on_loopback
from bertsmith.store.folder import is_remote


def check_location(placement: Placement, title: str, location: str) -> None:
    word, shared = placement.kind.word, placement.value("shared_folder")
    pool = f"the pool {placement.kind.work_pool}"
    if is_remote(location):
        if location.startswith("http") and on_loopback(location):
            refuse(
                f"{title} is {shown(location)}, which on the machines of {pool} means themselves. "
                "Use an address that they can reach."
            )
    elif not (shared and PurePath(os.path.abspath(location)).is_relative_to(shared)):
        other = f", or a path under {shared}" if shared else ""
        if not shared and word != "vertex":
            other = (
                ", or name a folder that its machines mount: `bertsmith deploy --pool "
                f"{word} --var shared_folder=PATH`"
            )
        refuse(
            f"{title} is {location}, on this machine, which {pool} cannot reach. "
            f"Use a gs:// address{other}."
        )


def anchored(recipe: Recipe) -> Recipe:
    """With absolute paths, since a deployed run starts in another folder."""
    paths = {key: os.path.abspath(os.path.expanduser(x)) for key, x in _paths(recipe).items()}
    return recipe._with(paths) if paths else recipe


def parent_is_here(parents: Placement, server: str | None) -> bool:
    """A worker of a server on loopback is on this machine. Any other may not be."""
    elsewhere = parents.value("shared_folder") or parents.value("remote_worker")
    return not elsewhere and (not server or on_loopback(server))


def check_for_parent(parents: Placement, store: str | None) -> None:
    """For a worker that is elsewhere."""
    recipe = parents.recipe
    places = {key: x for key, x in recipe._locations().items() if is_remote(x)} | _paths(recipe)
    if store:
        places["The store (BERTSMITH_STORE)"] = store
    for title, location in places.items():
        check_location(parents, title, location)


def _paths(recipe: Recipe) -> dict[str, str]:
    paths = {key: x for key, x in recipe._locations().items() if not is_remote(x)}
    if not (recipe.model.startswith((".", "~", "/")) or os.path.isdir(recipe.model)):
        paths.pop("model", None)  # a hub id
    return paths


def server_for(placement: Placement, own: str) -> str:
    """The Prefect server's address, as the pool's jobs are given it."""
    url: str = placement.value("api_url") or own
    if on_loopback(url) and not placement.value("loopback_ok"):
        word = placement.kind.word
        refuse(
            f"The Prefect server is at {shown(url)}, which a job on the {word} pool cannot reach. "
            f"Give its address as they see it: `bertsmith deploy --pool {word} --var api_url=URL`."
        )
    return url
