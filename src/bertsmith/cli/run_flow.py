"""Run a flow from the command: early checks, a quiet Prefect, and the result on standard output."""

import json
import os
import signal
from collections.abc import Callable
from typing import Any

from bertsmith.cli.preload import head_start
from bertsmith.cli.summary import show, show_sweep
from bertsmith.errors import BertsmithError, InputError
from bertsmith.pools.jobs import check_without_a_server
from bertsmith.recipe import Recipe
from bertsmith.recipe.addresses import filled_in
from bertsmith.results import PredictResult
from bertsmith.steps import checks
from bertsmith.steps.sweep import candidates
from bertsmith.store import Store
from bertsmith.training.distributed.cluster import find_cluster
from bertsmith.training.distributed.launch import join
from bertsmith.training.resolve import choose_runtime


def train(recipe: Recipe, as_json: bool, gated: bool = False) -> None:
    cluster = find_cluster(recipe.compute.workers)
    if cluster and cluster.index:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        join(cluster, choose_runtime(recipe)[0].processes, recipe.compute.timeout_seconds)
        if as_json:
            print(json.dumps({"machine": cluster.index}))
        return
    _check_early(recipe, checks.check_training, checks.preview_training)
    with head_start(recipe):
        result = _run(recipe, lambda flows: (flows.retrain if gated else flows.train)(recipe))
    show(result, as_json)


def sweep(recipe: Recipe, as_json: bool) -> None:
    faults: list[InputError] = []
    for candidate in candidates(recipe):
        try:
            _check_early(candidate.trial, checks.check_training, checks.preview_training)
        except InputError as error:
            faults.append(error)
        else:  # one that can run is enough; the others fail by themselves
            show_sweep(_run(recipe, lambda flows: flows.sweep(recipe)), as_json)
            return
    raise faults[0]


def evaluate(recipe: Recipe, as_json: bool) -> None:
    _check_early(recipe, checks.check_scoring, checks.preview_scoring)
    show(_run(recipe, lambda flows: flows.evaluate(recipe)), as_json)


def export(recipe: Recipe, as_json: bool) -> None:
    _check_early(recipe, checks.check_exporting, checks.preview_exporting)
    result = _run(recipe, lambda flows: flows.export(recipe))
    show(result, as_json)
    if not any(each.uri for each in (result.exports or {}).values()):
        raise BertsmithError("No export passed its check, so none is published.")


def predict(recipe: Recipe) -> PredictResult:
    checks.check_predicting(Store(), filled_in(recipe))
    result: PredictResult = _run(recipe, lambda flows: flows.predict(recipe))
    return result


def _check_early(recipe: Recipe, *tests: Callable[[Store, Recipe], None]) -> None:
    """The flow would find all of this too, but only after Prefect has started."""
    check_without_a_server(Store().root.uri, recipe)
    if not recipe.secrets:  # those are on the server
        for test in tests:
            test(Store(), filled_in(recipe))


def _run(recipe: Recipe, start: Callable[[Any], Any]) -> Any:
    # We print our own lines and errors. The server still gets the whole log.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from bertsmith import flows
    from bertsmith.orchestration.server import connect, endings_explained
    from bertsmith.orchestration.work_pools import server

    if recipe.compute.pool != "local":
        server()
    # Until the flow installs its own handler, SIGTERM would orphan the temporary server.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    connect()
    with endings_explained():
        return start(flows)
