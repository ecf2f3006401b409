"""Prefect's real worker, with only the chart's permissions, on a real control plane."""

import base64
import json
import re
from types import SimpleNamespace

import httpx
import pytest

from cluster import NAMESPACE, ROOT, control_plane
from fine_tuning import checkpoint_steps, start_process, wait_for_exit
from pooling import (
    GPU_IMAGE,
    LONG_RUN_OVERRIDES,
    STANDINS,
    parent_run_launcher,
    parse_result,
    write_recipe,
)
from runs import COMMAND, uncached_steps
from servers import wait_for
from standins.kubelet import Kubelet

API_KEY = "the-workers-own-key"
GAUDI = str(STANDINS / "gaudi_standin")
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


@pytest.fixture(scope="module")
def cluster(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with control_plane(folder) as api:
        values = ["image=cpu", f"apiUrl={server.url}", "store.volume.enabled=true"]
        values += [f"{part}.enabled=true" for part in ("tensorboard", "mlflow")]
        values += ["serving.models.tickets.model=models:/tickets"]
        values += ["pools.vertex=true", "pools.gaudi-kubernetes=true"]
        flags = ["--create-namespace", f"--namespace={NAMESPACE}", f"--set={','.join(values)}"]
        api.helm("install", "bertsmith", ROOT / "infra/chart", *flags)
        api.bind_store_volume("/shared")
        api.add_node("gpu", {"kind": "gpu"}, {"nvidia.com/gpu": "4"}, "nvidia.com/gpu")
        cards = {"habana.ai/gaudi": "8", "hugepages-2Mi": "35202Mi"}
        api.add_node("gaudi", {}, cards, "habana.ai/gaudi")
        secret = {"PREFECT_API_KEY": base64.b64encode(API_KEY.encode()).decode()}
        api.post(
            PODS.replace("pods", "secrets"),
            json={"metadata": {"name": "bertsmith"}, "data": secret},
        )

        on_gaudi = {"PATH": GAUDI, "PYTHONPATH": GAUDI, "STANDIN_LOG": str(folder / "card.log")}
        kubelet = Kubelet(api, folder / "pods", {"cuda": GPU_IMAGE, "gaudi": on_gaudi})
        kubelet.start()
        shared = {"shared_folder": str(tmp_path_factory.getbasetemp()), "keep_seconds": 2}
        tolerations = [{"key": "nvidia.com/gpu", "operator": "Exists"}]
        for pool, image in [("kubernetes", "cuda"), ("gaudi-kubernetes", "gaudi")]:
            server.deploy(
                "--pool", pool, image=image, loopback_ok=True, tolerations=tolerations, **shared
            )
        try:
            with start_chart_worker(api, "kubernetes", folder) as worker:
                yield SimpleNamespace(api=api, kubelet=kubelet, worker=worker, folder=folder)
        finally:
            kubelet.stop()


def start_chart_worker(api, pool, folder):
    """The command, environment and account that the chart's Deployment gives it."""
    pod = api.pod_spec("deployments", f"bertsmith-{pool}")
    [container], account = pod["containers"], pod["serviceAccountName"]
    env = {each["name"]: each["value"] for each in container["env"]}
    env |= {
        "KUBECONFIG": api.config(account, api.service_account_token(account)),
        "PREFECT_API_KEY": API_KEY,
    }
    program, *arguments = container["args"]
    start = [COMMAND.removesuffix("bertsmith") + program, *arguments]
    return start_process(start, folder / f"{pool}.log", **env)


@pytest.fixture
def train(cluster, server, store, small_model, tmp_path):
    cluster.kubelet.seen.clear()
    common = {"compute.pool": "kubernetes", "compute.devices": 0}
    with parent_run_launcher(server, tmp_path, small_model(), common) as start:
        yield start


def test_one_pod_trains_a_gpu_pod_exports_and_a_second_run_starts_no_job(train, cluster, server):
    settings = {"compute.export_pool": "kubernetes", "compute.node_selector": {"kind": "gpu"}}
    result = parse_result(train(settings))
    assert uncached_steps(result) == ["download", "tokenize", "fine_tune", "evaluate", "export"]
    assert (result["training"]["engine"], result["training"]["precision"]) == (
        "tensorflow",
        "float32",
    )
    assert result["exports"]["tensorrt"]["status"] == "verified"
    training, export = cluster.kubelet.seen
    assert "nvidia.com/gpu" not in training["spec"]["containers"][0]["resources"]["limits"]
    assert export["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert export["spec"]["nodeName"] == "gpu"
    assert API_KEY not in json.dumps(cluster.kubelet.seen)
    assert "PREFECT_HOME" not in json.dumps(cluster.kubelet.seen)

    jobs = len(server.runs("job"))
    again = parse_result(train(settings))
    assert (uncached_steps(again), again["exports"]) == ([], result["exports"])
    assert len(server.runs("job")) == jobs


@pytest.mark.stress
def test_two_pods_train_and_resume_when_the_first_is_deleted(train, cluster, store):
    often = {"train.engine": "torch", "train.checkpoint_steps": 30}
    parent = train({"compute.workers": 2, "train.epochs": 50} | often)
    parent.wait_until(lambda: checkpoint_steps(store))
    [first] = [pod for pod in cluster.kubelet.seen if pod["spec"]["hostname"].endswith("-0")]
    cluster.api.delete(f"{PODS}/{first['metadata']['name']}").raise_for_status()
    training = parse_result(parent)["training"]
    log = parent.log.read_text()
    assert "Restart 1 of at most 3" in log
    assert training["workers"] == 2
    assert f"Resuming after step {training['resumed_from_step']} of 450" in log
    assert len(cluster.kubelet.seen) == 4


@pytest.mark.stress
def test_cancelling_a_deployed_parent_removes_the_job(
    train, cluster, server, small_model, tmp_path
):
    settings = LONG_RUN_OVERRIDES | {"compute.pool": "kubernetes", "compute.devices": 0}
    server.deploy(write_recipe(tmp_path / "long.yaml", small_model(), settings))
    parent = server.start("train/long")
    with server.worker("bertsmith-cpu", tmp_path / "worker.log") as worker:
        worker.wait_until(
            lambda: "Validation after step" in json.dumps(server.find_for_run("logs", parent))
        )
        [pod] = cluster.kubelet.seen
        process = cluster.kubelet.processes[pod["metadata"]["name"]]
        family = [process, *process.children(recursive=True)]
        server.cancel(parent)
        wait_for(lambda: not cluster.api.items("jobs") and not cluster.api.items("pods"))
        wait_for(lambda: server.state(parent) == "CANCELLED")
    assert server.runs("job")[-1]["state_type"] == "CANCELLED"
    assert wait_for_exit(family)


def test_a_job_that_no_node_fits_is_reported_with_the_reason(train, cluster):
    log = train({"compute.devices": 16, "compute.start_minutes": 0.25}).wait_for_status(1)
    assert re.search(r"did not start within .*Insufficient nvidia.com/gpu", log, re.DOTALL), log
    for job in cluster.api.items("jobs"):
        path = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs/{job['metadata']['name']}"
        cluster.api.delete(path, params={"propagationPolicy": "Background"})


def test_a_gaudi_node_trains(train, cluster):
    settings = {"compute.pool": "gaudi-kubernetes", "compute.devices": 1}
    with start_chart_worker(cluster.api, "gaudi-kubernetes", cluster.folder):
        result = parse_result(train(settings | {"compute.gaudi_mode": "lazy"}))
    assert (result["training"]["engine"], result["training"]["precision"]) == ("torch", "bfloat16")
    [pod] = [each["spec"] for each in cluster.kubelet.seen]
    assert (pod["nodeName"], pod["hostIPC"]) == ("gaudi", True)
    assert pod["containers"][0]["resources"]["limits"]["hugepages-2Mi"] == "4400Mi"
    assert pod["containers"][0]["securityContext"]["capabilities"]["add"] == ["SYS_NICE"]


def test_the_worker_has_all_that_it_needs_and_no_more(cluster):
    assert "forbidden" not in cluster.worker.log.read_text().lower()
    api = cluster.api
    for account, path in [
        ("submitter", PODS.replace("pods", "secrets")),
        ("submitter", "/api/v1/pods"),
        ("job", PODS),
        ("parent", PODS),
    ]:
        headers = {"Authorization": f"Bearer {api.service_account_token(f'bertsmith-{account}')}"}
        assert api.get(path, headers=headers).status_code == httpx.codes.FORBIDDEN


def test_the_api_server_accepts_what_a_dry_run_prints(cluster, server, store):
    printed = json.loads(server.deploy("sst2-three-workers", "--dry-run", "--json").stdout)["job"]
    path = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs?dryRun=All&fieldValidation=Strict"
    response = cluster.api.post(path, json=printed)
    assert response.status_code == httpx.codes.CREATED, response.text
    assert response.json()["spec"]["parallelism"] == 3
