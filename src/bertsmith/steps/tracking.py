"""Send a run to MLflow, when MLFLOW_TRACKING_URI is set.

It goes through a child process, whose short time-outs then touch nobody else's use of MLflow.
"""

import time
from typing import Any

from bertsmith.errors import BertsmithError
from bertsmith.objectives.scores import defined
from bertsmith.recipe import Recipe
from bertsmith.recipe.addresses import without_tokens
from bertsmith.recipe.schema import dotted_keys
from bertsmith.recipe.small import value_of
from bertsmith.redaction import shown
from bertsmith.results import Result
from bertsmith.runtime import environment, hardware
from bertsmith.runtime.child_process import Child, Send, serve
from bertsmith.store.digests import digest_of_values
from bertsmith.store.folder import Folder

# Its own defaults would wait minutes for a server that is down.
_SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
_LONGEST_VALUE = 500


def track(recipe: Recipe, result: Result, history: dict[str, Any], experiment: str) -> Result:
    """Adds the link to the result, or a warning. `history` is the fine-tune step's."""
    address = environment.get("MLFLOW_TRACKING_URI")
    if not address or not result.metrics:
        return result
    if not hardware.installed("mlflow"):
        result.warnings.append("MLFLOW_TRACKING_URI is set, but bertsmith's `mlflow` extra is not.")
        return result
    request = _request(recipe, result, history)
    request["experiment"] = environment.get("MLFLOW_EXPERIMENT_NAME") or experiment
    settings = _SETTINGS | environment.variables()
    try:
        with Child("MLflow's client", __name__, request, settings) as child:
            [done] = child.events()
    except BertsmithError as error:
        cause = str(error).replace(address, shown(address))
        result.warnings.append(f"The run was not sent to MLflow at {shown(address)}: {cause}")
        return result
    page = f"{shown(address).rstrip('/')}/#/experiments/{done['experiment']}/runs/{done['run']}"
    result.mlflow = page if address.startswith("http") else f"runs:/{done['run']}"
    return result


def _request(recipe: Recipe, result: Result, history: dict[str, Any]) -> dict[str, Any]:
    plain, last = without_tokens(recipe), history.get("steps", 0)
    parameters = {key: value_of(plain, key) for key in dotted_keys()}
    parameters |= {f"train.{key}": history[key] for key in history if f"train.{key}" in parameters}
    points = [("train/loss", loss, step) for step, loss in history.get("losses", ())]
    for look in history.get("validations", ()):
        points += [(f"validation/{name}", look[name], look["step"]) for name in result.metrics]
    points += [(name, value, last) for name, value in defined(result.metrics).items()]
    tags = {"split": result.split, "model": result.model, "scored_model": result._scored_in_words}
    if counts := result.data.get(result.split):
        tags["rows"] = str(counts.rows)
    if result.promotion:
        tags |= {"decision": result.promotion.decision, "reason": result.promotion.reason}
    folder, _, name = result.report.rpartition("/")
    return {
        "name": recipe.name,
        "parameters": {k: str(x)[:_LONGEST_VALUE] for k, x in parameters.items() if x is not None},
        "points": points,
        "tags": {f"bertsmith.{key}": text[:_LONGEST_VALUE] for key, text in tags.items()},
        # A cached run links to the run that did the work.
        "key": digest_of_values([result.model, result.predictions, _judged(result)]),
        "report": (Folder(folder).read(name) or b"").decode() if name else "",
    }


def _judged(result: Result) -> list[object]:
    return [bool(result.report), bool(result.promotion)]


def _log(request: dict[str, Any]) -> tuple[str, str]:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param
    from mlflow.exceptions import MlflowException

    client: Any = MlflowClient()
    if not client.get_experiment_by_name(request["experiment"]):
        try:
            client.create_experiment(request["experiment"])
        except MlflowException as error:  # a trial beside this one may have been first
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
    experiment = client.get_experiment_by_name(request["experiment"]).experiment_id
    wanted = f"tags.`bertsmith.key` = '{request['key']}' and attributes.status = 'FINISHED'"
    if earlier := client.search_runs([experiment], wanted, max_results=1):
        return experiment, earlier[0].info.run_id
    tags, now = request["tags"] | {"bertsmith.key": request["key"]}, int(1000 * time.time())
    run = client.create_run(experiment, tags=tags, run_name=request["name"]).info.run_id
    client.log_batch(
        run,
        metrics=[Metric(name, value, now, step) for name, value, step in request["points"]],
        params=[Param(*pair) for pair in request["parameters"].items()],
    )
    if request["report"]:
        client.log_text(run, request["report"], "report.html")
    client.set_terminated(run)
    return experiment, run


def _work(request: Any, send: Send) -> None:
    try:
        experiment, run = _log(request)
    except Exception as error:  # its stores and their clients raise many kinds
        raise BertsmithError(" ".join(str(error).split())[:300]) from None
    send({"kind": "done", "experiment": experiment, "run": run})


if __name__ == "__main__":
    serve(_work)
