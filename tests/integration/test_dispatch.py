"""A parent and its job, on the pool of bare Gaudi hosts: a real worker with the device stand-in."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from bertsmith.examples import TICKETS
from fine_tuning import (
    checkpoint_steps,
    prepend_pythonpath,
    runs_module,
    start_process,
    wait_for_exit,
)
from learnable import TOPICS, keyword_rows
from pooling import LONG_RUN_OVERRIDES, STANDINS, parent_run_launcher, parse_result
from runs import COMMAND, command, uncached_steps, write_csv
from servers import wait_for
from small_models import as_sentence_encoder, tickets

GAUDI = STANDINS / "gaudi_standin"


@pytest.fixture(scope="module")
def host(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    shared = str(tmp_path_factory.getbasetemp())
    server.deploy("--pool", "gaudi", shared_folder=shared, loopback_ok=True)
    environment = {
        "PATH": f"{GAUDI}:{os.environ['PATH']}",
        "PYTHONPATH": prepend_pythonpath(GAUDI),
        "STANDIN_LOG": folder / "card.log",
    }
    with server.worker("bertsmith-gaudi", folder / "worker.log", **environment) as worker:
        worker.cards = folder / "card.log"
        yield worker


@pytest.fixture
def train(host, server, store, small_model, tmp_path):
    common = {"compute.pool": "gaudi", "compute.devices": 1, "compute.gaudi_mode": "lazy"}
    with parent_run_launcher(server, tmp_path, small_model(), common) as start:
        yield start


def processes(host, module):
    return [each for each in host.children(recursive=True) if runs_module(each, module)]


def test_a_host_trains_on_all_of_its_cards_and_no_secret_is_stored(train, host, server, web, store):
    token = "a-signature-to-keep-secret"
    kind = server.get("/block_types/slug/secret").json()
    [schema] = server.find("block_schemas", block_schemas={"block_type_id": {"any_": [kind["id"]]}})
    block = {"name": "data-token", "data": {"value": token}, "block_type_id": kind["id"]}
    server.post(
        "/block_documents/", json=block | {"block_schema_id": schema["id"]}
    ).raise_for_status()
    web.files["/train.csv"] = web.files["/test.csv"] = TICKETS.read_bytes()
    settings = {
        "secrets": {"SIGNATURE": "data-token"},
        "data.train": f"{web.url}/train.csv?sig=${{SIGNATURE}}",
        "data.test": f"{web.url}/test.csv?token={token}",
        "compute.devices": None,
    }
    parent = train(settings)
    result = parse_result(parent)
    assert len(uncached_steps(result)) == 5
    assert "torch on Gaudi in bfloat16, in lazy mode, 2 workers" in parent.log.read_text()
    assert "hccl on card 1" in host.cards.read_text()
    assert result["exports"]["tensorrt"]["status"] == "skipped"
    assert f"sig={token}" in web.queries

    run, job = server.runs("train")[-1], server.runs("job")[-1]
    artifacts = server.find_for_run("artifacts", run)
    assert [each["data"] for each in artifacts if each["type"] == "progress"] == [100]
    on_the_server = [
        run,
        job,
        artifacts,
        server.find_for_run("logs", run),
        server.find_for_run("logs", job),
    ]
    assert token not in json.dumps(on_the_server) + parent.log.read_text() + host.log.read_text()
    files = [path for path in Path(store.root.uri).rglob("*") if path.is_file()]
    assert not [path for path in files if token.encode() in path.read_bytes()]


@pytest.mark.stress
def test_a_host_fits_the_head_and_the_parent_gets_its_cross_validation(
    train, small_model, tmp_path
):
    encoder = as_sentence_encoder(small_model(initializer_range=0.1), tmp_path / "encoder")
    rows = write_csv(tmp_path / "few.csv", keyword_rows(TOPICS, 90))
    settings = {"model": str(encoder), "data.train": str(rows), "train.learning_rate": 1e-4}
    parent = train(settings | {"compute.devices": None})
    result = parse_result(parent)
    assert (result["folds"], result["training"]["workers"]) == (5, 2)
    assert result["metrics"]["accuracy"] > 0.75
    assert result["exports"]["onnx"]["status"] == "verified"


def test_a_jobs_failure_reaches_the_parent_and_is_not_tried_again(train, server):
    before = len(server.runs("job"))
    log = train({"train.learning_rate": 1e30}).wait_for_status(1)
    assert "failed: The loss turned NaN" in log
    assert "Traceback" not in log
    assert len(server.runs("job")) == before + 1


@pytest.mark.stress
def test_a_new_parent_attaches_restarts_are_counted_and_cancelling_ends_the_job(
    train, host, server, store
):
    before = len(server.runs("job"))
    settings = LONG_RUN_OVERRIDES | {"train.checkpoint_steps": 20, "compute.max_restarts": 1}
    first = train(settings)
    first.wait_until(lambda: checkpoint_steps(store))
    first.kill()

    second = train(settings)
    second.wait_for_log("Attached to the job")
    assert len(server.runs("job")) == before + 1
    processes(host, "bertsmith.training.worker")[0].kill()
    second.wait_for_log("Resuming after step")
    processes(host, "bertsmith.training.worker")[0].parent().kill()
    assert "after 1 restarts, which is compute.max_restarts" in second.wait_for_status(1)
    assert len(server.runs("job")) == before + 2

    third = train(settings)
    third.wait_for_log("Resuming after step")
    workers = processes(host, "bertsmith.training.worker")
    server.cancel(server.runs("train")[-1])
    log = third.wait_for_status(1)
    assert "was cancelled" in log
    assert "Traceback" not in log, log
    assert wait_for_exit(workers)
    wait_for(lambda: server.runs("job")[-1]["state_type"] == "CANCELLED")


def test_a_job_that_no_worker_takes_says_why_and_ctrl_c_withdraws_it(train, server):
    server.patch("/work_pools/bertsmith-gaudi", json={"is_paused": True}).raise_for_status()
    try:
        parent = train()
        parent.wait_for_log("waits: the pool is paused")
        parent.send_signal(signal.SIGINT)
        parent.wait_for_status(1)
        assert server.runs("job")[-1]["state_type"] == "CANCELLED"
    finally:
        server.patch("/work_pools/bertsmith-gaudi", json={"is_paused": False})


@pytest.mark.stress
def test_three_jobs_predict_what_one_machine_does_though_one_is_killed(
    host, server, store, small_model, tmp_path
):
    model, before = small_model("bert", "sequence"), len(server.runs("job"))
    texts = [text for text, _ in tickets()]
    rows = [(n, f"{texts[n % 300]} {n}" if n % 5000 else "") for n in range(1, 30_001)]
    data = write_csv(tmp_path / "rows.csv", rows, ("id", "text"))
    command("predict", model, "--input", data, "--output", tmp_path / "alone.csv")
    line = [COMMAND, "predict", model, "--input", data, "--output", tmp_path / "shared.csv"]
    line += ["--pool=gaudi", "--workers=3"]

    def finished():
        manifests = Path(store.root.uri).glob("steps/predict_shard/*.json")
        return {path: path.read_text() for path in manifests}

    def lease_holders():
        """The processes that are scoring a shard, once some shard is finished."""
        if not finished():
            return []
        found = []
        for path in Path(store.root.uri).glob("claims/predict_shard-*/*.json"):
            with suppress(OSError, ValueError):
                found.append(json.loads(path.read_text())["process"])
        return [each for each in host.children(recursive=True) if each.pid in found]

    with start_process(line, tmp_path / "log", PREFECT_API_URL=server.url) as parent:
        wait_for(lease_holders)[0].kill()
        kept, log = finished(), parent.wait_for_status(0)
    assert "Restart 1 of at most 3" in log
    assert "6 of 30,000 rows have an error" in log
    assert len(server.runs("job")) == before + 4
    assert (tmp_path / "shared.csv").read_bytes() == (tmp_path / "alone.csv").read_bytes()
    assert len(finished()) == 15
    assert kept.items() <= finished().items()
    # Only the shard that was interrupted is begun twice.
    assert len(list(Path(store.root.uri).glob("steps/predict_shard/*/*/"))) <= 16


def test_the_doctor_checks_the_pool_with_a_job(host, server, store):
    flags = ["--set=compute.devices=1", "--set=compute.gaudi_mode=lazy", "--json"]
    done = command("doctor", "--pool=gaudi", *flags, PREFECT_API_URL=server.url)
    checks = {each["name"]: each for each in json.loads(done.stdout)["checks"]}
    assert checks["workers of gaudi"]["detail"] == "1 online"
    assert "in bfloat16 on 1 x hpu" in checks["on the pool: train on torch"]["detail"]
    assert checks["on the pool: train on tensorflow"]["status"] == "unavailable"
    assert checks["on the pool: store"]["status"] == "ok"


def test_an_image_of_another_version_is_refused(train, tmp_path):
    info = tmp_path / "newer/bertsmith-99.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: bertsmith\nVersion: 99.0\n")
    log = train(PYTHONPATH=prepend_pythonpath(info.parent)).wait_for_status(2)
    assert "the flow that sent this job has 99.0" in log
