"""The real images: each is built, and the chart is installed and trains in them."""

import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from packaging.utils import canonicalize_name

from bertsmith import Predictor
from bertsmith.examples import TICKETS
from cluster import NAMESPACE, ROOT, control_plane
from containers import Containers, run
from image_pins import FOLDER
from learnable import TOPICS, keyword_rows, quick_recipe, run_retrain, save
from pooling import STANDINS
from postgres import postgres
from servers import free_port, wait_for
from serving import Client, approx
from standins.container_kubelet import ContainerKubelet
from standins.kubelet import resolve_env

pytestmark = pytest.mark.images

PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


@pytest.fixture(scope="module")
def containers(tmp_path_factory):
    kept = os.environ.get("BERTSMITH_TEST_IMAGES")
    folder = Path(kept) if kept else tmp_path_factory.mktemp("images")
    folder.mkdir(exist_ok=True)
    made = Containers(folder)
    made.make_base()
    yield made
    if not kept:
        run(*made.buildah, "rmi", "--all", "--force")


@pytest.fixture(scope="module")
def images(containers):
    nvidia = containers.build("kubernetes")
    cpu = containers.build("local")["image"]
    return {"cpu": cpu, "tensorflow": nvidia["image"], "torch": nvidia["torch_image"]}


@pytest.fixture
def inside(containers, images):
    def execute(image, *command, options=()):
        return run(*containers.command("--network=none", *options, images[image], *command))

    return execute


@pytest.mark.parametrize("image", ["cpu", "tensorflow", "torch"])
def test_every_package_has_its_locked_version(inside, image):
    lines = re.findall(r"^(\S+)==(\S+)", (FOLDER / f"{image}.txt").read_text(), re.MULTILINE)
    listed = json.loads(
        inside(image, "pip", "list", "--format=json", "--disable-pip-version-check")
    )
    installed = {(canonicalize_name(each["name"]), each["version"]) for each in listed}
    assert {name for name, _ in installed - set(lines)} == {"pip", "bertsmith"}
    assert {"prefect", "onnxruntime"} <= dict(installed).keys()


@pytest.mark.parametrize(("image", "cuda"), [("tensorflow", "12"), ("torch", "13")])
def test_a_gpu_image_loads_its_framework_and_has_one_version_of_cuda(inside, image, cuda):
    script = f"from bertsmith.engines.{image}.gpu import build_info; print(*build_info())"
    version, _, capabilities = inside(image, "python", "-c", script).partition(" ")
    assert version.partition(".")[0] == cuda
    assert {8.0, 9.0} <= set(json.loads(capabilities))
    files = inside(image, "find", "/opt/venv", "-name", "lib*.so.*")
    assert set(re.findall(r"lib(?:cudart|cublas|nvrtc|nvJitLink)\.so\.(\d+)", files)) == {cuda}
    packages = inside(image, "pip", "freeze")
    assert set(re.findall(r"-cu(\d+)==|cuda-bindings==(\d+)", packages)) == {(cuda, ""), ("", cuda)}
    assert ("\ntorch==" in packages, "\ntensorflow==" in packages) == (cuda == "13", cuda == "12")


def test_tensorflows_own_loader_finds_every_cuda_library(inside):
    """It runs this only once it has found a card."""
    script = """
import ctypes, tensorflow as tf
library = ctypes.CDLL(f"{tf.sysconfig.get_lib()}/libtensorflow_framework.so.2")
library._ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv(ctypes.create_string_buffer(64))
"""
    logging = ["--env=TF_CPP_MIN_LOG_LEVEL=0", "--env=TF_CPP_MAX_VLOG_LEVEL=2"]
    log = inside("tensorflow", "sh", "-c", 'python -c "$0" 2>&1', script, options=logging)
    opened = set(re.findall(r"Successfully opened dynamic library lib(\w+)", log))
    assert {"cudart", "cublas", "cusolver", "cudnn"} <= opened
    assert not re.findall(r"Could not load dynamic library '(?!libcuda\.)(.+?)'", log)


@pytest.mark.parametrize("image", ["tensorflow", "torch"])
def test_a_gpu_image_with_no_driver_says_so(containers, images, image):
    smi = f"--volume={STANDINS}/tensorrt_standin/nvidia-smi:/usr/local/nvidia/bin/nvidia-smi:ro"
    script = f"from bertsmith.engines.probe import why_no_gpu; print(why_no_gpu('{image}'))"
    line = containers.command("--network=none", smi, images[image], "python", "-c", script)
    assert "libcuda.so.1, cannot be loaded" in run(*line)


@pytest.fixture(scope="module")
def cluster(containers, images, small_model, tmp_path_factory):
    """One `helm install` on an empty cluster. Only PostgreSQL's image cannot be had."""
    folder = tmp_path_factory.mktemp("cluster")
    pool = {"image": images["tensorflow"], "torch_image": images["torch"], "devices": 0}
    server = {"enabled": True, "pools": {"kubernetes": pool}}
    values = {"image": images["cpu"], "server": server, "store": {"volume": {"enabled": True}}}
    (folder / "values.json").write_text(json.dumps(values))
    (shared := folder / "shared").mkdir()
    shutil.copytree(small_model(), shared / "base")
    shutil.copyfile(TICKETS, shared / "tickets.csv")
    run("chmod", "-R", "a+rX", shared)
    with ExitStack() as stack:
        api = stack.enter_context(
            control_plane(folder, ["deployment", "replicaset", "serviceaccount"])
        )
        api.add_node("node", {}, {})
        kubelet = ContainerKubelet(api, folder / "pods", containers)
        kubelet.start()
        flags = ["--create-namespace", f"--namespace={NAMESPACE}", f"-f{folder}/values.json"]
        helm = stack.enter_context(ThreadPoolExecutor(1))
        installed = helm.submit(api.helm, "install", "bertsmith", ROOT / "infra/chart", *flags)
        try:
            wait_for(lambda: api.items("statefulsets") or (installed.done() and installed.result()))
            api.bind_store_volume(shared)
            # With no volume controller here, nothing tells the scheduler to try this pod again.
            api.delete(PODS, params={"labelSelector": "app.kubernetes.io/component=cpu"})
            [container] = api.pod_spec("statefulsets", "bertsmith-postgres")["containers"]
            settings = resolve_env(api, {"namespace": NAMESPACE}, container)
            stack.enter_context(postgres(settings, kubelet.address("bertsmith-postgres"), 5432))
            installed.result()
            yield SimpleNamespace(api=api, kubelet=kubelet, shared=shared, numbers=count())
        finally:
            kubelet.stop()


def as_parent(cluster, *command):
    """Run a command in a pod like that of the chart's worker for parent flows."""
    spec = cluster.api.pod_spec("deployments", "bertsmith-cpu") | {"restartPolicy": "Never"}
    spec["containers"][0]["args"], name = command, f"command-{next(cluster.numbers)}"
    cluster.api.post(PODS, json={"metadata": {"name": name}, "spec": spec}).raise_for_status()

    def phase():
        return cluster.api.get(f"{PODS}/{name}").json()["status"]["phase"]

    wait_for(lambda: phase() in ("Succeeded", "Failed"), 900)
    assert phase() == "Succeeded", cluster.kubelet.log_of(name)
    return cluster.kubelet.log_of(name)


def document(log):
    return json.JSONDecoder().raw_decode(log[log.index('{\n  "') :])[0]


def test_a_pod_is_confined_as_its_spec_asks(cluster):
    script = "id -u; for d in /var/tmp /opt /tmp ~ /shared; do touch $d/x 2>&1 && echo ok; done"
    lines = as_parent(cluster, "sh", "-c", script).splitlines()
    assert lines[0] == "1000"
    assert all("Read-only file system" in line for line in lines[1:3])
    assert lines[3:] == ["ok"] * 3


def test_a_two_worker_job_trains_in_the_cpu_image(cluster, images):
    cluster.kubelet.seen.clear()
    flags = ["--model=/shared/base", "--epochs=1", "--pool=kubernetes", "--json"]
    flags += ["--set=compute.workers=2", f"--set=compute.image={images['cpu']}"]
    result = document(as_parent(cluster, "bertsmith", "train", "/shared/tickets.csv", *flags))
    assert (result["training"]["engine"], result["training"]["workers"]) == ("tensorflow", 2)
    assert result["exports"]["onnx"]["status"] == "verified"
    jobs = [pod["spec"] for pod in cluster.kubelet.seen if "subdomain" in pod["spec"]]
    assert [x["containers"][0]["securityContext"]["readOnlyRootFilesystem"] for x in jobs] == [
        True
    ] * 2


def test_the_charts_own_worker_runs_a_deployment(cluster):
    recipe = {"model": "/shared/base", "data": {"train": "/shared/tickets.csv"}}
    recipe |= {"train": {"epochs": 1}, "output": "/shared/model"}
    flags = ["--watch", "--watch-timeout=600", f"--param=recipe={json.dumps(recipe)}"]
    as_parent(cluster, "prefect", "deployment", "run", "train/default", *flags)
    assert (cluster.shared / "model/exports/onnx/model.onnx").exists()


def test_the_doctor_trains_in_each_engines_image(cluster):
    log = as_parent(cluster, "bertsmith", "doctor", "--pool=kubernetes", "--json")
    found = {each["name"]: each["status"] for each in document(log)["checks"]}
    for own, other in [("tensorflow", "torch"), ("torch", "tensorflow")]:
        assert found[f"{own} image: train on {own}"] == "ok"
        assert found[f"{own} image: export from {own}"] == "ok"
        assert found[f"{own} image: train on {other}"] == "unavailable"


def test_the_servers_ui_loads_from_a_read_only_image(cluster):
    page = "http://bertsmith-server:4200/"
    script = f"import httpx; print(httpx.get('{page}', follow_redirects=True).text)"
    assert "<script" in as_parent(cluster, "python", "-c", script)


def test_the_serving_image_answers_in_the_charts_pod(
    containers, small_model, store, in_process, tmp_path
):
    image = containers.build_serving()
    packages = run(*containers.command("--network=none", image, "pip", "freeze")).lower()
    assert re.findall("onnxruntime|tensorflow|torch|prefect", packages) == ["onnxruntime"]
    source = save(tmp_path / "topics.csv", keyword_rows(TOPICS, 300))
    run_retrain(quick_recipe(small_model, source, {"name": "topics"}))
    (shared := tmp_path / "shared").mkdir()
    shutil.copytree(store.root.uri, shared / "store")
    run("chmod", "-R", "a+rX", shared)
    # Pods share this machine's network, so this one is kept to loopback.
    arguments = ["--reject-outliers=0.05", "--host=127.0.0.1", f"--port={(port := free_port())}"]
    model = {"model": "models:/topics", "args": arguments}
    values = {"image": "none", "apiUrl": "http://none/api", "store": {"volume": {"enabled": True}}}
    values["serving"] = {"image": image, "models": {"topics": model}}
    (tmp_path / "values.json").write_text(json.dumps(values))
    with control_plane(tmp_path, ["serviceaccount"]) as api:
        flags = ["--create-namespace", f"--namespace={NAMESPACE}", f"-f{tmp_path}/values.json"]
        api.helm("install", "bertsmith", ROOT / "infra/chart", *flags)
        api.add_node("node", {}, {})
        api.bind_store_volume(shared)
        kubelet = ContainerKubelet(api, tmp_path / "pods", containers)
        kubelet.start()
        try:
            spec = api.pod_spec("deployments", "bertsmith-serve-topics")
            api.post(PODS, json={"metadata": {"name": "serve"}, "spec": spec}).raise_for_status()
            with Client(base_url=f"http://127.0.0.1:{port}") as client:

                def is_ready():
                    with suppress(httpx.TransportError):
                        return client.get(
                            spec["containers"][0]["readinessProbe"]["httpGet"]["path"]
                        )

                assert wait_for(is_ready, 60).is_success
                answer = client.predict("my refund")
        finally:
            kubelet.stop()
    expected = Predictor("models:/topics").predict("my refund", reject_outliers=0.05)
    assert (answer["predictions"], answer["model"]["version"]) == (approx(expected), 1)
