"""Every test gets its own store, and nothing reaches a user's Prefect home or a cloud."""

import atexit
import os
import shutil
import sys
import tempfile
import uuid
from importlib import import_module
from pathlib import Path

import pytest

_HOME = Path(tempfile.mkdtemp(prefix="bertsmith-tests-"))
atexit.register(shutil.rmtree, _HOME, ignore_errors=True)
_EXTERNAL_VARIABLE_PREFIXES = (
    "PREFECT_",
    "GOOGLE_",
    "AWS_",
    "AZURE_",
    "FSSPEC_",
    "CLUSTER_SPEC",
    "TF_CONFIG",
    "JOB_COMPLETION_INDEX",
)
for _name in [name for name in os.environ if name.startswith(_EXTERNAL_VARIABLE_PREFIXES)]:
    del os.environ[_name]
_cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser()
os.environ.setdefault("HF_HOME", str(_cache / "huggingface"))
os.environ.setdefault("UV_CACHE_DIR", str(_cache / "uv"))
os.environ.update(
    PREFECT_HOME=str(_HOME / "prefect"),
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    DO_NOT_TRACK="1",
    ORT_DISABLE_TELEMETRY="1",
    XDG_CACHE_HOME=str(_HOME / "cache"),
    BERTSMITH_STORE=str(_HOME / "store"),
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_ENDPOINT_URL="http://127.0.0.1:1",
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST="127.0.0.1:1",
    GCE_METADATA_IP="127.0.0.1:1",
    OMP_WAIT_POLICY="PASSIVE",  # tests run side by side, and a spinning thread starves the others
    GLIBC_TUNABLES="",  # huge pages only slow a model this small
    TF_CPP_MIN_LOG_LEVEL="2",
)

# It keeps the hub address that it first sees, which must not be one test's own server.
import httpx  # noqa: E402
import huggingface_hub.constants  # noqa: E402, F401
import hypothesis  # noqa: E402

import servers  # noqa: E402
import small_models  # noqa: E402
from bertsmith.runtime.startup import raise_gc_threshold  # noqa: E402
from bertsmith.sources import retry  # noqa: E402
from bertsmith.store import Store  # noqa: E402
from bertsmith.store.bucket import bucket_filesystem, open_filesystem  # noqa: E402

raise_gc_threshold()
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


# Of the files for `make test-integration`, the slowest first.
_SLOWEST = ["up", "docs", "stress", "retraining", "pipeline", "kubernetes", "promotion", "resuming"]
_SLOWEST += ["chart_server", "doctor", "deploy", "same_model", "vertex", "without_a_server"]
_SLOWEST += [
    "other_encoders",
    "auto",
    "sweep",
    "dispatch",
    "other_pipelines",
    "gaudi",
    "tensorboard",
]
_SLOWEST += ["serving", "abstaining", "champion"]
_SLOWEST += ["sources", "clusters", "gpu_benchmark", "toy_pool", "toy_format", "toy_objective"]


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """Long files first, so that no worker is left with one at the end."""
    ranks = {f"test_{name}": rank for rank, name in enumerate(_SLOWEST)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))
    for item in items:
        slow = item.path.parent.name == "integration" or item.path.stem in ranks
        if slow or "prefect_server" in item.fixturenames:
            item.add_marker(pytest.mark.integration)


def pytest_make_parametrize_id(val, argname):
    """Workers must collect the same names, and an archive's bytes hold the time it was made."""
    return argname if isinstance(val, bytes) else None


def require(present, reason):
    """Skip for a missing program or file. CI has them all, so there it is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.fixture(scope="session")
def public_data():
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("BERTSMITH_TEST_DATA", default))
    require(folder.is_dir(), "the public data sets are absent: set BERTSMITH_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def vendors():
    folder = Path(sys.prefix, "vendors")
    require((folder / "installed").exists(), "NVIDIA's bindings are absent: run `make vendors`")
    return folder


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("BERTSMITH_STORE", str(tmp_path / "store"))
    return Store()


@pytest.fixture(autouse=True)
def fast_retries(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT_SECONDS", 0.01)


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """Makes small random models: small_model(family, head=None, **config)."""
    made = {}

    def make(family="bert", head=None, **config):
        key = repr((family, head, config))
        if key not in made:
            made[key] = small_models.save(tmp_path_factory.mktemp(family), family, head, config)
        return made[key]

    return make


@pytest.fixture(scope="session")
def storage_emulator(tmp_path_factory):
    port = servers.free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    url = f"http://127.0.0.1:{port}"
    with servers.run_server(command, url, tmp_path_factory.mktemp("emulator")):
        yield url


@pytest.fixture
def bucket(storage_emulator, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", storage_emulator)
    name = f"bucket-{uuid.uuid4().hex[:8]}"
    httpx.post(f"{storage_emulator}/storage/v1/b", json={"name": name}).raise_for_status()
    assert bucket_filesystem().find(name) == []
    return f"gs://{name}"


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """The variables that reach a real MinIO server."""
    from cluster import find_executable

    folder, address = tmp_path_factory.mktemp("minio"), f"127.0.0.1:{servers.free_port()}"
    command = [find_executable("minio"), "server", "data", "--address", address]
    command += ["--console-address", f"127.0.0.1:{servers.free_port()}", "--certs-dir", "certs"]
    user, password, url = "tester", "not-a-secret", f"http://{address}"
    settings = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with servers.run_server(command, f"{url}/minio/health/ready", folder, **settings):
        servers.wait_for(lambda: httpx.get(f"{url}/minio/health/cluster").is_success)
        yield {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": user,
            "AWS_SECRET_ACCESS_KEY": password,
        }


@pytest.fixture
def s3_bucket(minio, monkeypatch):
    for variable, value in minio.items():
        monkeypatch.setenv(variable, value)
    filesystem, name = open_filesystem(f"s3://bucket-{uuid.uuid4().hex[:8]}")
    filesystem.mkdir(name)
    return f"s3://{name}"


@pytest.fixture(scope="session")
def database():
    """A real PostgreSQL server, whose password has characters that mean something in a URL."""
    from postgres import Database, postgres

    port, password = servers.free_port(), "swordfish@marlin/tuna#cod"
    login = {"POSTGRES_USER": "reader", "POSTGRES_PASSWORD": password, "POSTGRES_DB": "support"}
    with postgres(login, "127.0.0.1", port):
        yield Database(f"postgresql://reader:{password}@127.0.0.1:{port}/support", password, port)


@pytest.fixture(params=["folder", "bucket", "s3_bucket"])
def any_store(request, store, monkeypatch):
    """A store on each kind of place."""
    if request.param != "folder":
        monkeypatch.setenv("BERTSMITH_STORE", f"{request.getfixturevalue(request.param)}/store")
    return Store()


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """A real Prefect server's API address."""
    port, home = servers.free_port(), tmp_path_factory.mktemp("prefect")
    prefect = "from bertsmith.runtime.startup import raise_gc_threshold; raise_gc_threshold(); "
    prefect += "import runpy; runpy.run_module('prefect', run_name='__main__')"
    command = [sys.executable, "-c", prefect, "server", "start", "--no-ui"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    url = f"http://127.0.0.1:{port}/api"
    with servers.run_server(command, f"{url}/health", home, PREFECT_HOME=str(home)):
        yield url


@pytest.fixture(scope="module")
def server(prefect_server):
    """That server, with no runs, deployments or pools from other tests."""
    from pooling import Server

    with Server(prefect_server) as client:
        for kind in ("flow_runs", "deployments", "work_pools"):
            for each in client.find(kind):
                client.delete(f"/{kind}/{each['name' if kind == 'work_pools' else 'id']}")
        yield client


@pytest.fixture
def web():
    with servers.FakeWebServer() as server:
        yield server


@pytest.fixture
def hub(web, tmp_path, monkeypatch):
    """`web` as the hub. Its random models must stay out of the developer's own cache."""
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    # This process read the variable when it imported the library.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub/hub"))
    return web


@pytest.fixture
def in_process(monkeypatch):
    """The worker's code runs in this process, which has loaded PyTorch already.

    Training stops after each step that is added to the list.
    """
    import torch

    from bertsmith.engines.config import Rank
    from bertsmith.errors import InterruptionError
    from bertsmith.formats import child
    from bertsmith.runtime.child_process import stop_requested
    from bertsmith.training import worker
    from bertsmith.training.trainer import Trainer

    stops = []

    def send(event):
        if event["kind"] == "step" and event["step"] in stops:
            stop_requested.set()

    def lead(job, *_):
        history = Trainer(job, worker.open_framework(job.runtime, Rank(), send), Rank(), send).run()
        stop_requested.clear()
        if "ending" in history:
            raise InterruptionError(history["ending"])
        return history

    def score(job):
        job.runtime.engine = "torch"
        getattr(worker, job.kind)(job, send)

    monkeypatch.setattr("bertsmith.steps.fine_tune.launch_training", lead)
    for module in ("steps.evaluate", "steps.embed", "export.first_use"):
        monkeypatch.setattr(f"bertsmith.{module}.run_in_worker", score)

    def call(title, module, request, env=None, in_child=child.call):
        return in_child(title, module, request, env) if env else import_module(module).run(request)

    monkeypatch.setattr(child, "call", call)
    yield stops
    torch.use_deterministic_algorithms(False)  # a CPU engine sets it for its whole process


@pytest.fixture
def flows(server, store, in_process):
    """The flows, called in this process and reporting to the real server."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from bertsmith import flows

    with temporary_settings({PREFECT_API_URL: server.url}):
        yield flows
