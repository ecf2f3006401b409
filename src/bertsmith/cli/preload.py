"""Load the training framework while Prefect loads, unless the run looks like a repeat."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bertsmith.recipe import Recipe
from bertsmith.recipe.addresses import without_tokens
from bertsmith.store import Store
from bertsmith.store.digests import digest_of_values
from bertsmith.training.distributed.processes import spare_workers, start_spare
from bertsmith.training.resolve import choose_runtime


@contextmanager
def head_start(recipe: Recipe) -> Iterator[None]:
    """A wrong guess costs only time: the store's keys decide what runs."""
    if recipe.compute.pool != "local" or recipe.compute.workers > 1:
        yield
        return
    store, changed = Store(), None
    with suppress(OSError, ValueError):
        changed = os.stat(recipe.data.train).st_mtime_ns
    looks = digest_of_values([without_tokens(recipe).model_dump(mode="json"), changed])
    with spare_workers():
        if store.read_note("finished", recipe.name).get("looks") != looks:
            start_spare(choose_runtime(recipe)[0])
        yield
    store.write_note("finished", recipe.name, {"looks": looks})
