"""Run a flow from the command: early checks, a quiet Prefect, and the result on standard output."""

import json
import os
import signal
from collections.abc import Callable
from typing import Any

from bertsmith.cli.summary import show
from bertsmith.engines.choices import choose_runtime
from bertsmith.engines.crew.cluster import find_cluster
from bertsmith.engines.crew.launch import join
from bertsmith.recipe import Recipe
from bertsmith.results import Result
from bertsmith.steps import checks
from bertsmith.store import Store


def train(recipe: Recipe, as_json: bool) -> None:
    cluster = find_cluster(recipe.compute.workers)
    if cluster and cluster.index:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        join(cluster, choose_runtime(recipe)[0].processes, recipe.compute.timeout_seconds)
        if as_json:
            print(json.dumps({"machine": cluster.index}))
        return
    # The flow would find all of this too, but only after Prefect has taken ten seconds to start.
    checks.check_training(Store(), recipe)
    checks.preview_training(Store(), recipe)
    show(_run(lambda flows: flows.train(recipe)), as_json)


def evaluate(recipe: Recipe, as_json: bool) -> None:
    checks.check_scoring(Store(), recipe)
    checks.preview_scoring(Store(), recipe)
    show(_run(lambda flows: flows.evaluate(recipe)), as_json)


def _run(start: Callable[[Any], Result]) -> Result:
    # We print our own lines and errors. The server still gets the whole log.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from bertsmith import flows
    from bertsmith.tasks.server import connect, termination_as_error

    # Until the flow installs its own handler, SIGTERM would orphan the temporary server.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    connect()
    with termination_as_error():
        return start(flows)
