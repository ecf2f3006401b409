"""After any fault the next run delivers a fault-free run's model. `make stress` runs all of it."""

import functools
import os
import random
import shutil
import subprocess
import time
from typing import NamedTuple

import pytest

from conftest import require
from faults import FaultyProxy, Sandbox, kill, parse_result, small_volume
from fine_tuning import BackgroundProcess
from runs import COMMAND

ENGINES = ["tensorflow", "torch"]
VICTIMS = ["parent", "worker", "everything"]


def rounds(in_ci, in_all):
    marks = [() if n < in_ci else pytest.mark.stress for n in range(in_all)]
    return pytest.mark.parametrize("n", [pytest.param(n, marks=x) for n, x in enumerate(marks)])


class ReferenceRun(NamedTuple):
    delivered: tuple
    seconds: float
    folders: int
    size: int


@pytest.fixture
def rng(request):
    return random.Random(f"{os.environ.get('STRESS_SEED', 0)} {request.node.name}")


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory, small_model, prefect_server):
    @functools.cache
    def run(engine):
        folder = tmp_path_factory.mktemp("reference_run")
        sandbox = Sandbox(folder, small_model(), engine, PREFECT_API_URL=prefect_server)
        start_time, process = time.monotonic(), sandbox.start()
        folders = sandbox.wait_for_folders(process, 10**6)
        seconds = time.monotonic() - start_time
        size = sum(path.stat().st_size for path in (folder / "store").rglob("*"))
        return ReferenceRun(sandbox.finish(), seconds, folders, size)

    return run


@pytest.fixture
def new_sandbox(tmp_path, small_model, prefect_server):
    sandboxes = []

    def make(engine="torch", server=True, model=None, **environment):
        (folder := tmp_path / str(len(sandboxes))).mkdir()
        environment = ({"PREFECT_API_URL": prefect_server} if server else {}) | environment
        sandboxes.append(Sandbox(folder, model or small_model(), engine, **environment))
        return sandboxes[-1]

    yield make
    for sandbox in sandboxes:
        kill(sandbox.processes())


def assert_explained(run, *words):
    status, log = run.wait(1500), run.log.read_text()
    assert "Traceback" not in log, log
    assert status == 1, log
    assert all(word in log.rpartition("\nbertsmith: ")[2] for word in words), log


@rounds(3, 200)
def test_a_kill(n, rng, new_sandbox, reference_run):
    engine, victim, server = ENGINES[n % 4 < 3], VICTIMS[n % 3], n % 25 != 24
    reference, hit = reference_run(engine), False
    while not hit:  # a run that ends first, or has no worker then, does not count
        sandbox = new_sandbox(engine, server)
        run = sandbox.start()
        if rng.random() < 0.4:
            time.sleep(rng.uniform(0, reference.seconds))
        else:
            sandbox.wait_for_folders(run, rng.randint(1, reference.folders))
            time.sleep(rng.uniform(0, 0.05))
        while victim == "worker" and run.poll() is None and not run.workers():
            time.sleep(0.05)
        if run.poll() is None:
            find = run.workers if victim == "worker" else sandbox.processes
            hit = kill([run] if victim == "parent" else find())
        run.wait(300)
    if victim == "worker" and run.returncode:
        assert_explained(run, "orker")
    assert sandbox.finish() == reference.delivered
    assert sandbox.problems() == []
    sandbox.assert_no_process_is_left()


@rounds(1, 6)
def test_files_cut_short(n, rng, new_sandbox, reference_run):
    sandbox = new_sandbox()
    sandbox.finish()
    files = sorted(path for path in (sandbox.folder / "store").rglob("*") if path.is_file())
    chosen = rng.sample(files, 5) + rng.sample([x for x in files if "steps" in x.parts], 1)
    for path in [*chosen, sandbox.folder / "output/model.safetensors"]:
        os.truncate(path, int(path.stat().st_size * rng.uniform(0, 0.9)))
    assert sandbox.problems()
    (old_report,) = (path for path in sandbox.folder.glob("store/steps/report/*") if path.is_dir())
    assert sandbox.finish() == reference_run("torch").delivered
    if left := sandbox.problems():
        # A model trained again has new timings and so a new report. No run repairs the old one.
        assert [sandbox.folder / "store" / problem.path for problem in left] == [old_report]
        assert len(list(sandbox.folder.glob("store/steps/report/*.json"))) == 2
        repair = [COMMAND, "store", "verify", "--repair"]
        BackgroundProcess(
            repair, sandbox.folder / "repair.log", sandbox.folder, sandbox.environment
        ).wait(60)
    assert sandbox.problems() == []


@rounds(1, 8)
def test_a_full_disk(n, rng, new_sandbox, reference_run):
    allowed = shutil.which("unshare") and not subprocess.run(["unshare", "-rm", "true"]).returncode
    require(allowed, "a volume of its own needs `unshare` and user namespaces")
    sandbox, reference = new_sandbox(), reference_run("torch")
    (sandbox.folder / "store").mkdir()
    with small_volume(sandbox.folder / "store", 32) as (sandbox.prefix, volume):
        room = int(reference.size * rng.uniform(0, 0.8)) if n != 1 else 0
        (volume / "ballast").write_bytes(bytes(shutil.disk_usage(volume).free - room))
        assert_explained(sandbox.start(), "The disk is full")
        (volume / "ballast").unlink()
        assert sandbox.finish() == reference.delivered
        assert sandbox.problems(volume) == []
    sandbox.assert_no_process_is_left()


@pytest.mark.stress
@pytest.mark.parametrize("fault", ["down", "stalled"])
@pytest.mark.parametrize("service", ["bucket", "hub", "Prefect server"])
def test_a_service_fails(service, fault, rng, new_sandbox, reference_run, request, small_model):
    """One that stays down is named. One that stalls for 20 s is waited for."""
    fixture, model, environment = request.getfixturevalue, None, {}
    if service == "bucket":
        environment["BERTSMITH_STORE"] = f"{fixture('bucket')}/store"
        variable, url, requests = "STORAGE_EMULATOR_HOST", fixture("storage_emulator"), 200
    elif service == "hub":
        files = {path.name: path.read_bytes() for path in small_model().iterdir()}
        fixture("web").publish("model", model := "a/bert", files)
        environment["HF_HOME"] = fixture("tmp_path") / "hub"
        variable, url, requests = "HF_ENDPOINT", fixture("web").url, 6
    else:
        variable, url, requests = "PREFECT_API_URL", fixture("prefect_server"), 10
    with FaultyProxy(url) as proxy:
        sandbox = new_sandbox(model=model, **environment | {variable: proxy.url})
        proxy.fault, proxy.healthy = fault, rng.randrange(requests)
        run = sandbox.start()
        assert proxy.triggered.wait(300), run.log.read_text()
        if fault == "down":
            assert_explained(run, "Cannot reach the model" if model else service)
        else:
            time.sleep(20)
        proxy.fault = None
        assert fault == "down" or parse_result(run)
        assert sandbox.finish() == reference_run("torch").delivered
    assert sandbox.problems() == []
    sandbox.assert_no_process_is_left()


@pytest.mark.parametrize(
    ("runs", "recipes"), [(2, 1), pytest.param(8, 5, marks=pytest.mark.stress)]
)
def test_runs_at_once_with_no_server_train_each_model_once(new_sandbox, runs, recipes):
    sandbox = new_sandbox(server=False)
    started = [sandbox.start(f"--set=train.seed={n % recipes}") for n in range(runs)]
    results = [parse_result(run) for run in started]
    assert len({result["model"] for result in results}) == recipes
    assert sum("Training for" in run.log.read_text() for run in started) == recipes
    assert len(list(sandbox.folder.glob("store/steps/fine_tune/*/*"))) == recipes
    assert sandbox.problems() == []
    sandbox.assert_no_process_is_left()
