"""Load the training framework while Prefect loads, unless the run is probably cached."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bertsmith.components import POOLS
from bertsmith.recipe import Recipe
from bertsmith.recipe.urls import strip_secrets
from bertsmith.store import Store
from bertsmith.store.digests import digest_of_values
from bertsmith.training.distributed.processes import start_warm_worker, warm_workers
from bertsmith.training.resolve import resolve_runtime

_FINGERPRINT_KEY = "looks"  # its name in stored notes


@contextmanager
def preload_framework(recipe: Recipe) -> Iterator[None]:
    """A wrong guess costs only time: the store's cache keys decide what runs."""
    if not POOLS[recipe.compute.pool].is_local or recipe.compute.workers > 1:
        yield
        return
    store, mtime = Store(), None
    with suppress(OSError, ValueError):
        mtime = os.stat(recipe.data.train).st_mtime_ns
    fingerprint = digest_of_values([strip_secrets(recipe).model_dump(mode="json"), mtime])
    with warm_workers():
        if store.get_record("finished", recipe.name).get(_FINGERPRINT_KEY) != fingerprint:
            start_warm_worker(resolve_runtime(recipe)[0])
        yield
    store.put_record("finished", recipe.name, {_FINGERPRINT_KEY: fingerprint})
