"""Prefect's real Vertex worker against a JobService on loopback, with the store on the emulator."""

import base64
import json
import sys
from pathlib import Path

import pytest

from bertsmith import InputError
from bertsmith.pools import vertex
from bertsmith.store.folder import Folder
from fine_tuning import prepend_pythonpath, start_process
from pooling import FAST_POLLING, parent_run_launcher, parse_result
from runs import uncached_steps
from standins import job_service

TENSORBOARD = "projects/1/locations/us-central1/tensorboards/2"
API_KEY = "the-workers-own-key"


@pytest.fixture(scope="module")
def service(server, storage_emulator, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vertex")
    account = "job@example.iam.gserviceaccount.com"
    pool = {"project": "example", "region": "us-central1", "service_account": account}
    server.deploy("--pool", "vertex", image="cuda", loopback_ok=True, **pool)
    images = {"cuda": {"STORAGE_EMULATOR_HOST": storage_emulator}}
    environment = FAST_POLLING | {
        "PYTHONPATH": prepend_pythonpath(Path(__file__).parents[1]),
        "PREFECT_API_KEY": API_KEY,
    }
    with job_service.JobService(folder, images) as service:
        worker = [sys.executable, job_service.__file__, service.port]
        with start_process(
            worker, folder / "worker.log", PREFECT_API_URL=server.url, **environment
        ):
            yield service


@pytest.fixture
def train(service, server, bucket, small_model, tmp_path, monkeypatch):
    monkeypatch.setenv("BERTSMITH_STORE", f"{bucket}/store")
    common = {"compute.pool": "vertex", "compute.devices": 0}
    with parent_run_launcher(server, tmp_path, small_model(), common) as start:
        yield start


def test_one_replica_trains_into_a_bucket(train, service, bucket):
    machine = {"compute.spot": True, "compute.max_hours": 3, "compute.tensorboard": TENSORBOARD}
    settings = machine | {"train.engine": "torch", "output": "gs://${BUCKET}/out"}
    result = parse_result(train(settings, BUCKET=bucket.removeprefix("gs://")))
    assert len(uncached_steps(result)) == 5
    assert result["exports"]["onnx"]["status"] == "verified"
    assert Folder(f"{bucket}/out").size("model.safetensors")

    *_, job = service.jobs.values()
    spec = job.job_spec
    assert job.name.startswith("projects/example/locations/us-central1/")
    assert (spec.scheduling.strategy.name, spec.scheduling.timeout.seconds) == ("SPOT", 3 * 3600)
    assert spec.tensorboard == TENSORBOARD
    assert Folder(f"{spec.base_output_directory.output_uri_prefix}/logs").sizes()
    assert API_KEY not in str(job)


@pytest.mark.stress
def test_two_replicas_train_with_tensorflow(train, service):
    training = parse_result(train({"compute.workers": 2}))["training"]
    assert (training["engine"], training["workers"]) == ("tensorflow", 2)
    *_, job = service.jobs.values()
    assert [pool.replica_count for pool in job.job_spec.worker_pool_specs] == [1, 1]


def test_a_machine_without_its_gpu_is_refused_and_not_tried_again(train, service):
    before = len(service.jobs)
    assert "was refused" in train(
        {"compute.devices": 2, "compute.accelerator": "H100"}
    ).wait_for_status(2)
    *_, job = service.jobs.values()
    assert job.job_spec.worker_pool_specs[0].machine_spec.machine_type == "a3-highgpu-2g"
    scheduling = job.job_spec.scheduling
    assert (scheduling.strategy.name, scheduling.max_wait_duration.seconds) == ("FLEX_START", 1800)
    assert len(service.jobs) == before + 1


def test_googles_refusal_reaches_the_parent(train, service, monkeypatch):
    monkeypatch.setattr(service, "refusal", "quota exceeded: custom_model_training_cpus")
    log = train().wait_for_status(1)
    assert "quota exceeded" in log.partition("could not be submitted")[2], log


@pytest.mark.parametrize(
    ("gpu", "count", "machine", "message"),
    [
        ("A100", 1, "n1-standard-8", "Use 'a2-highgpu-1g'"),
        ("T4", 3, None, "1, 2, 4"),
        ("T4", 1, "n1-standard-96", "cannot take 1 T4"),
        ("L4", 2, "g2-standard-8", "g2-standard-24"),
        ("T4", 0, "a2-highgpu-1g", "comes with GPUs"),
        ("A10", 1, None, "has no A10"),
    ],
)
def test_a_machine_that_cannot_take_the_accelerator_is_refused(gpu, count, machine, message):
    with pytest.raises(InputError, match=message):
        vertex.machine_spec(gpu, count, machine)


def test_a_job_reads_the_servers_key_from_secret_manager(web, monkeypatch):
    import google.auth
    from google.auth.credentials import AnonymousCredentials

    monkeypatch.setattr(google.auth, "default", lambda *_: (AnonymousCredentials(), None))
    monkeypatch.setattr(vertex, "SECRET_MANAGER", web.url)
    payload = {"payload": {"data": base64.b64encode(b"key\n").decode()}}
    web.files["/projects/p/secrets/s/versions/1:access"] = json.dumps(payload).encode()
    assert vertex.read_secret("projects/p/secrets/s/versions/1") == "key"
    with pytest.raises(InputError, match="secretAccessor"):
        vertex.read_secret("projects/p/secrets/s/versions/2")
