"""Load the training framework while Prefect loads, unless the run is probably cached."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bertsmith.components import POOLS
from bertsmith.recipe import Recipe
from bertsmith.recipe.addresses import without_tokens
from bertsmith.store import Store
from bertsmith.store.digests import digest_of_values
from bertsmith.training.distributed.processes import spare_workers, start_spare
from bertsmith.training.resolve import choose_runtime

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
    fingerprint = digest_of_values([without_tokens(recipe).model_dump(mode="json"), mtime])
    with spare_workers():
        if store.read_note("finished", recipe.name).get(_FINGERPRINT_KEY) != fingerprint:
            start_spare(choose_runtime(recipe)[0])
        yield
    store.write_note("finished", recipe.name, {_FINGERPRINT_KEY: fingerprint})
