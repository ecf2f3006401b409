"""Sweeps, and logging runs to MLflow."""

import json
import signal
from pathlib import Path

import httpx
import pytest
import yaml

import servers
from bertsmith import InputError, Recipe
from bertsmith.orchestration.mlflow_tracking import log_to_mlflow
from bertsmith.orchestration.sweep import list_candidates
from bertsmith.recipe.parsing import parse_search_space
from bertsmith.results import Result
from fine_tuning import checkpoint_steps, start_process, wait_for_exit
from pooling import LONG_RUN_OVERRIDES, write_recipe
from runs import COMMAND, command, uncached_steps


@pytest.fixture
def mlflow(vendors, tmp_path):
    port, folder = servers.free_port(), tmp_path / "mlflow"
    folder.mkdir()
    line = [vendors / "mlflow/bin/mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    line += ["--workers=1", "--backend-store-uri=sqlite:///runs.db"]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    url = f"http://127.0.0.1:{port}"
    with servers.run_server(line, f"{url}/health", folder, **quiet):
        yield url


def test_a_sweep_shares_its_work_and_its_best_recipe_reaches_mlflow(
    server, store, small_model, tmp_path, mlflow
):
    source = write_recipe(tmp_path / "r.yaml", small_model(), {"train.engine": "torch"})

    def run(*arguments, **environment):
        return command(*arguments, PREFECT_API_URL=server.url, **environment).stdout

    def count_artifacts(step):
        return len(list(Path(store.root.uri, "steps", step).glob("*/*/")))

    rates = "train.learning_rate=1e-5,1e-3,3e-3,1e-2"
    result = json.loads(run("sweep", source, "--vary", rates, "--json"))
    assert [count_artifacts(step) for step in ("examples", "windows", "fine_tune")] == [1, 2, 4]
    assert sum("tokenize" in uncached_steps(trial) for trial in result["trials"]) == 1
    scores = [trial["metrics"]["accuracy"] for trial in result["trials"]]
    assert scores == sorted(scores, reverse=True)
    best = result["trials"][0]["settings"]["train.learning_rate"]
    assert result["best_recipe"]["train"]["learning_rate"] == best

    printed = run("sweep", source, "--vary", f"{rates},1e30,2e-5")
    assert (count_artifacts("windows"), count_artifacts("fine_tune")) == (2, 5)
    assert "failed" in next(line for line in printed.splitlines() if "1e+30" in line)
    assert "sweep" not in yaml.safe_load(printed)

    (tmp_path / "best.yaml").write_text(printed)
    result = json.loads(run("train", tmp_path / "best.yaml", "--json", MLFLOW_TRACKING_URI=mlflow))
    assert uncached_steps(result) == ["export"]
    api, run_id = f"{mlflow}/api/2.0/mlflow", result["mlflow"].rpartition("/")[2]
    logged = httpx.get(f"{api}/runs/get", params={"run_id": run_id}).json()["run"]
    assert logged["info"]["status"] == "FINISHED"
    assert {"key": "train.epochs", "value": "1.0"} in logged["data"]["params"]
    latest = {each["key"]: each["value"] for each in logged["data"]["metrics"]}
    assert latest["accuracy"] == latest["validation/accuracy"] == result["metrics"]["accuracy"]
    query = {"run_id": run_id, "metric_key": "train/loss", "max_results": 100}
    curve = httpx.get(f"{api}/metrics/get-history", params=query).json()["metrics"]
    assert [int(x["step"]) for x in curve] == list(range(1, result["training"]["steps"] + 1))
    page = httpx.get(f"{mlflow}/get-artifact", params={"run_id": run_id, "path": "report.html"})
    assert page.text == Path(result["report"]).read_text()
    [link] = server.find("artifacts", artifacts={"key": {"any_": ["r-mlflow"]}})
    assert result["mlflow"] in link["data"]


def test_a_tracking_server_that_is_down_costs_a_warning(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{servers.free_port()}")
    result = Result(steps={}, objective="qa", model="m", metrics={"f1": 1}, warnings=[])
    [warning] = log_to_mlflow(Recipe(data={"train": "a.csv"}), result, {}, "a").warnings
    assert "not sent to MLflow" in warning
    assert "hunter2" not in warning


@pytest.mark.stress
def test_ctrl_c_stops_every_trial_after_a_checkpoint(server, store, small_model, tmp_path):
    source = write_recipe(tmp_path / "r.yaml", small_model(), LONG_RUN_OVERRIDES)
    line = [COMMAND, "sweep", source, "--vary", "train.seed=1,2,3", "--parallel", 2]
    with start_process(line, tmp_path / "log", PREFECT_API_URL=server.url) as process:
        for number in (1, 2):
            process.wait_for_log(f"Trial {number}: Validation after")
        workers = process.workers()
        process.send_signal(signal.SIGINT)
        output = process.wait_for_status(1)
    assert wait_for_exit(workers)
    assert len(workers) == len(checkpoint_steps(store)) == 2
    assert "Trial 3" not in output
    assert "Traceback" not in output


def expand_grid(*flags, **sweep):
    recipe = Recipe(data={"train": "a.csv"}, sweep={"vary": parse_search_space(flags), **sweep})
    return [list(x.overrides.values()) for x in list_candidates(recipe)]


def test_a_grid_takes_any_key_and_no_value_twice():
    found = expand_grid("train.learning_rate=1e-4,0.0001,null", "data.text=[a,b],c")
    assert found == [[1e-4, ["a", "b"]], [1e-4, "c"], [None, ["a", "b"]], [None, "c"]]


def test_a_sample_is_seeded_and_a_larger_one_starts_with_it():
    flags = "train.seed=1,2,3,4,5", "train.epochs=1,2,3,4,5"
    sample = expand_grid(*flags, trials=4)
    assert sample == expand_grid(*flags, trials=9)[:4]
    assert sample != expand_grid(*flags, trials=4, seed=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Say what to try"),
        (["train.epochs"], "KEY=V1,V2"),
        (["train.learningrate=1,2"], "Did you mean 'train.learning_rate'"),
        (["train.epochs=1,many"], "'many'"),
        (["output=a,b"], "changes no validation score"),
    ],
)
def test_a_bad_sweep_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        expand_grid(*flags)
