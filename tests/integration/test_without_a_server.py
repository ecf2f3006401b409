"""The flow with no Prefect server set up: in a script, a notebook, a subflow, and interrupted."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from bertsmith.examples import TICKETS
from runs import COMMAND
from servers import wait_for


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    # Folders and files that Prefect users really have, which must not shadow ours.
    for name in ("flows", "tasks"):
        (folder / name).mkdir()
        (folder / name / "__init__.py").write_text("raise ImportError")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_HOME", str(folder / "prefect"))
        patch.setenv("BERTSMITH_STORE", str(folder / "store"))
        yield folder


@pytest.fixture
def program(small_model):
    recipe = {"model": str(small_model()), "data": {"train": str(TICKETS)}, "train": {"epochs": 1}}
    return f"""
import sys
from bertsmith import Predictor
from bertsmith.flows import train
recipe = {recipe!r}
def predict(result):
    assert 'tensorflow' not in sys.modules
    print('prediction', *Predictor(result.model).predict(['I was charged twice'])[0])
"""


def recorded(home, table):
    with closing(sqlite3.connect(home / "prefect/prefect.db")) as database:
        return [
            name for (name,) in database.execute(f"select state_name from {table} order by created")
        ]


def run_script(home, text):
    (home / "script.py").write_text(text)
    done = subprocess.run([sys.executable, "script.py"], cwd=home, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    assert done.stdout.strip() == "prediction label score"


def test_from_a_script_with_no_task_state_lost(home, program):
    run_script(home, program + "predict(train(recipe))")
    assert set(recorded(home, "task_run")[-5:]) <= {"Completed", "Cached"}
    assert len(recorded(home, "task_run")) % 5 == 0


def test_as_a_subflow(home, program):
    parent = "from prefect import flow\n@flow\ndef mine():\n    return train(recipe)\n"
    run_script(home, program + parent + "predict(mine())")
    assert recorded(home, "flow_run")[-2:] == ["Completed", "Completed"]


def test_in_a_jupyter_kernel(home, program):
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel(startup_timeout=180, cwd=home)
    messages = []
    try:
        cell = program + "predict(train(recipe))"
        reply = client.execute_interactive(cell, output_hook=messages.append, timeout=600)
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
    printed = "".join(message["content"].get("text", "") for message in messages)
    assert reply["content"]["status"] == "ok", json.dumps(reply["content"])
    assert "prediction label score" in printed
    assert "Traceback" not in printed


@pytest.mark.parametrize(
    "stop", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.stress)]
)
def test_an_interrupted_run_leaves_no_process_and_no_cache_entry(home, small_model, tmp_path, stop):
    log, store = tmp_path / "log", tmp_path / "store"
    with log.open("w") as errors:
        process = psutil.Popen(
            [COMMAND, "train", TICKETS, "--model", small_model(), "--epochs", "100000"],
            env=os.environ | {"BERTSMITH_STORE": str(store)},
            stderr=errors,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        wait_for(lambda: "Validation after" in log.read_text() or process.poll() is not None, 300)
        children = process.children(recursive=True)
        # A terminal sends Ctrl-C to the whole group; a supervisor signals one process.
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
        assert process.wait(120) == 1
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    assert len(children) >= 3  # the temporary server, its guard and the worker
    assert not [child for child in children if child.is_running()]
    assert "Traceback" not in log.read_text()
    assert not list(store.glob("steps/fine_tune/*.json"))
    assert recorded(home, "flow_run")[-1] == "Crashed"
