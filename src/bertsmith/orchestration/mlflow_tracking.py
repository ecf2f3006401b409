"""Log a run to MLflow, when MLFLOW_TRACKING_URI is set.

The client runs in a child process, so that our short timeouts affect no other user of MLflow.
"""

import time
from collections.abc import Mapping
from typing import Any, TypedDict

from bertsmith.errors import BertsmithError
from bertsmith.objectives.scores import drop_undefined
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import dotted_keys
from bertsmith.recipe.secrets import strip_secrets
from bertsmith.redaction import redact_url
from bertsmith.results import Result
from bertsmith.runtime import environment, hardware
from bertsmith.runtime.child_process import ChildProcess, SendEvent, child_main
from bertsmith.store.digests import digest_of_values
from bertsmith.store.folder import Folder

# MLflow's defaults would wait minutes for a server that is down.
_TIMEOUTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}
_MAX_CHARS = 500  # of a parameter's or tag's value


class _Request(TypedDict):
    name: str
    parameters: dict[str, str]
    metrics: list[tuple[str, float, int]]  # name, value, step
    tags: dict[str, str]
    key: str  # equal for a cached run, which then links to the MLflow run that did the work
    report: str
    experiment: str


def log_to_mlflow(
    recipe: Recipe, result: Result, history: Mapping[str, Any], experiment: str
) -> Result:
    """Add the run's link, or a warning, to `result`. `history` is the fine-tune step's metadata."""
    uri = environment.get("MLFLOW_TRACKING_URI")
    if not uri or not result.metrics:
        return result
    if not hardware.is_installed("mlflow"):
        result.warnings.append("MLFLOW_TRACKING_URI is set, but bertsmith's `mlflow` extra is not.")
        return result
    request = _build_request(recipe, result, history, experiment)
    variables = _TIMEOUTS | environment.variables()
    try:
        with ChildProcess("MLflow's client", __name__, request, variables) as child:
            [done] = child.events()
    except BertsmithError as error:
        cause = str(error).replace(uri, redact_url(uri))
        result.warnings.append(f"The run was not sent to MLflow at {redact_url(uri)}: {cause}")
        return result
    page = f"{redact_url(uri).rstrip('/')}/#/experiments/{done['experiment']}/runs/{done['run']}"
    result.mlflow = page if uri.startswith("http") else f"runs:/{done['run']}"
    return result


def _build_request(
    recipe: Recipe, result: Result, history: Mapping[str, Any], experiment: str
) -> _Request:
    recipe, last_step = strip_secrets(recipe), history.get("steps", 0)
    parameters = {key: recipe._get(key) for key in dotted_keys()}
    parameters |= {f"train.{key}": history[key] for key in history if f"train.{key}" in parameters}
    points = [("train/loss", loss, step) for step, loss in history.get("losses", ())]
    for scores in history.get("validations", ()):
        points += [(f"validation/{name}", scores[name], scores["step"]) for name in result.metrics]
    points += [(name, value, last_step) for name, value in drop_undefined(result.metrics).items()]
    tags = {"split": result.split, "model": result.model}
    tags["scored_model"] = result._scored_model_label
    if counts := result.data.get(result.split):
        tags["rows"] = str(counts.rows)
    if result.promotion:
        tags |= {"decision": result.promotion.decision, "reason": result.promotion.reason}
    stages = [bool(result.report), bool(result.promotion)]
    folder, _, name = result.report.rpartition("/")
    return {
        "name": str(recipe.name),
        "parameters": {k: str(x)[:_MAX_CHARS] for k, x in parameters.items() if x is not None},
        "metrics": points,
        "tags": {f"bertsmith.{key}": text[:_MAX_CHARS] for key, text in tags.items()},
        "key": digest_of_values([result.model, result.predictions, stages]),
        "report": (Folder(folder).read(name) or b"").decode() if name else "",
        "experiment": environment.get("MLFLOW_EXPERIMENT_NAME") or experiment,
    }


def _log_run(request: _Request) -> tuple[str, str]:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param
    from mlflow.exceptions import MlflowException

    client: Any = MlflowClient()
    if not client.get_experiment_by_name(request["experiment"]):
        try:
            client.create_experiment(request["experiment"])
        except MlflowException as error:  # a parallel trial may have created it first
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
    experiment = client.get_experiment_by_name(request["experiment"]).experiment_id
    query = f"tags.`bertsmith.key` = '{request['key']}' and attributes.status = 'FINISHED'"
    if existing := client.search_runs([experiment], query, max_results=1):
        return experiment, existing[0].info.run_id
    tags, now = request["tags"] | {"bertsmith.key": request["key"]}, int(1000 * time.time())
    run = client.create_run(experiment, tags=tags, run_name=request["name"]).info.run_id
    client.log_batch(
        run,
        metrics=[Metric(name, value, now, step) for name, value, step in request["metrics"]],
        params=[Param(*pair) for pair in request["parameters"].items()],
    )
    if request["report"]:
        client.log_text(run, request["report"], "report.html")
    client.set_terminated(run)
    return experiment, run


def _child_main(request: _Request, send: SendEvent) -> None:
    try:
        experiment, run = _log_run(request)
    except Exception as error:  # its stores and their clients raise many types
        raise BertsmithError(" ".join(str(error).split())[:300]) from None
    send({"kind": "done", "experiment": experiment, "run": run})


if __name__ == "__main__":
    child_main(_child_main)
