"""Run a flow from the command: preflight checks, a quiet Prefect, and the result on stdout."""

import json
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

from bertsmith.cli.summary import show
from bertsmith.components import POOLS
from bertsmith.errors import BertsmithError, InputError
from bertsmith.orchestration import preflight
from bertsmith.orchestration.sweep import list_candidates
from bertsmith.pools.validation import check_without_a_server
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import as_list
from bertsmith.recipe.secrets import expand_variables, strip_secrets
from bertsmith.results import PredictResult
from bertsmith.store import Store
from bertsmith.store.digests import digest_of_values
from bertsmith.training.distributed.cluster import find_cluster
from bertsmith.training.distributed.launch import join_training
from bertsmith.training.distributed.processes import start_warm_worker, warm_workers
from bertsmith.training.resolve import resolve_runtime

# By flow: the check of its store, output and devices, then that of its data and model.
PREFLIGHT_CHECKS: dict[str, tuple[Callable[[Store, Recipe], None], ...]] = {
    "train": (preflight.check_training, preflight.check_training_inputs),
    "evaluate": (preflight.check_evaluation, preflight.check_evaluation_inputs),
    "export": (preflight.check_export, preflight.check_export_inputs),
    "predict": (preflight.check_prediction,),
}
_FINGERPRINT_KEY = "looks"  # its name in stored notes


def train(recipe: Recipe, as_json: bool, flow: Literal["train", "retrain"] = "train") -> None:
    cluster = find_cluster(recipe.compute.workers)
    if cluster and cluster.index:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        join_training(cluster, resolve_runtime(recipe)[0].processes, recipe.compute.timeout_seconds)
        if as_json:
            print(json.dumps({"machine": cluster.index}))
        return
    _preflight("train", recipe)
    with _preload_framework(recipe):
        result = _run_flow(flow, recipe)
    show(result, as_json)


def sweep(recipe: Recipe, as_json: bool) -> None:
    errors: list[InputError] = []
    for candidate in list_candidates(recipe):
        try:
            _preflight("train", candidate.trial_recipe)
        except InputError as error:
            errors.append(error)
        else:  # one valid trial is enough; the flow reports the others as failed
            show(_run_flow("sweep", recipe), as_json)
            return
    raise errors[0]


def evaluate(recipe: Recipe, as_json: bool) -> None:
    _preflight("evaluate", recipe)
    show(_run_flow("evaluate", recipe), as_json)


def export(recipe: Recipe, as_json: bool) -> None:
    _preflight("export", recipe)
    result = _run_flow("export", recipe)
    show(result, as_json)
    if not any(entry.uri for entry in (result.exports or {}).values()):
        raise BertsmithError("No export passed verification, so none is published.")


def predict(recipe: Recipe) -> PredictResult:
    preflight.check_prediction(Store(), expand_variables(recipe))
    result: PredictResult = _run_flow("predict", recipe)
    return result


def _preflight(flow: str, recipe: Recipe) -> None:
    """The flow would find all of this too, but only after Prefect has started."""
    check_without_a_server(Store().root.uri, recipe)
    if not recipe.secrets:  # Secret blocks are on the server
        for check in PREFLIGHT_CHECKS[flow]:
            check(Store(), expand_variables(recipe))


@contextmanager
def _preload_framework(recipe: Recipe) -> Iterator[None]:
    """Load the training framework while Prefect loads, unless the run is probably cached.

    A wrong guess costs only time: the store's cache keys decide what runs.
    """
    if not POOLS[recipe.compute.pool].is_local or recipe.compute.workers > 1:
        yield
        return
    store, mtime = Store(), None
    with suppress(OSError, ValueError):
        mtime = max(os.stat(path).st_mtime_ns for path in as_list(recipe.data.train))
    fingerprint = digest_of_values([strip_secrets(recipe).model_dump(mode="json"), mtime])
    with warm_workers():
        if store.get_record("finished", recipe.name).get(_FINGERPRINT_KEY) != fingerprint:
            start_warm_worker(resolve_runtime(recipe)[0])
        yield
    store.put_record("finished", recipe.name, {_FINGERPRINT_KEY: fingerprint})


def _run_flow(name: str, recipe: Recipe) -> Any:
    # We print our own lines and errors. The server still gets the whole log.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from bertsmith import flows
    from bertsmith.orchestration.server import connect, explain_prefect_errors, use_running_up
    from bertsmith.orchestration.work_pools import get_server

    with use_running_up():
        if not POOLS[recipe.compute.pool].is_local:
            get_server()
        # Until the flow installs its own handler, SIGTERM would orphan the temporary server.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        connect()
        with explain_prefect_errors():
            return getattr(flows, name)(recipe)
