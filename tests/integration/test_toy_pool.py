"""A new pool is one file and one registration: tests/toys/pool/, which PYTHONPATH brings in."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from fine_tuning import prepend_pythonpath
from pooling import parent_run_launcher, parse_result, write_recipe
from runs import command

TESTS = Path(__file__).parents[1]
TOY = {"PYTHONPATH": prepend_pythonpath(TESTS / "toys/pool")}


def test_it_passes_the_contract_tests():
    pytest_ = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "cpu-hosts"]
    contract = TESTS / "unit/pools/test_contract.py"
    done = subprocess.run(
        [*pytest_, contract], env=os.environ | TOY, capture_output=True, text=True
    )
    assert done.returncode == pytest.ExitCode.OK, done.stdout  # not so if none is selected


def test_it_checks_a_recipe_that_names_it(store, tmp_path):
    settings = {"compute.pool": "cpu-hosts", "compute.devices": 1}
    recipe = write_recipe(tmp_path / "recipe.yaml", "a/model", settings)
    assert "these hosts have no accelerator" in command("train", recipe, status=2, **TOY).stderr


def test_it_is_deployed_and_its_worker_trains(server, store, small_model, tmp_path):
    flags = ["--pool=cpu-hosts", f"--var=shared_folder={tmp_path}", "--var=loopback_ok=true"]
    assert "job/cpu-hosts" in command("deploy", *flags, PREFECT_API_URL=server.url, **TOY).stdout
    settings = {"compute.pool": "cpu-hosts", "train.engine": "torch", "export.formats": []}
    with (
        server.worker("bertsmith-cpu-hosts", tmp_path / "worker.log", **TOY),
        parent_run_launcher(server, tmp_path, small_model(), settings) as train,
    ):
        result = parse_result(train(**TOY))
    assert result["training"]["precision"] == "float32"
    [job] = server.runs("job")
    assert (job["work_pool_name"], job["state_type"]) == ("bertsmith-cpu-hosts", "COMPLETED")
    assert job["job_variables"]["env"]["CUDA_VISIBLE_DEVICES"] == "-1"
