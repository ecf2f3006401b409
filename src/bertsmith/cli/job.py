"""`bertsmith job`: the command of every pod and replica. Only the first one runs the flow."""

import logging
import os
import runpy
import signal
import sys
import tempfile
from base64 import b64decode
from contextlib import chdir
from uuid import UUID

from bertsmith.errors import BertsmithError, InputError
from bertsmith.pools import ORDER_VARIABLE, SECRET_VARIABLE, WORKERS_VARIABLE
from bertsmith.training.distributed.cluster import Cluster, find_cluster

SECRET_MANAGER = "https://secretmanager.googleapis.com/v1"

log = logging.getLogger(__name__)


def run() -> None:
    if ORDER_VARIABLE not in os.environ:
        raise InputError("This command is for a pool's jobs. Use `bertsmith train --pool POOL`.")
    cluster = find_cluster(int(os.environ[WORKERS_VARIABLE]))
    if cluster and cluster.index:
        _join(cluster)
        return
    if reference := os.environ.get(SECRET_VARIABLE):
        variable, _, secret = reference.partition("=")
        os.environ[variable] = read_secret(secret)
    _execute()


def read_secret(version: str) -> str:
    import google.auth
    from google.auth.transport.requests import AuthorizedSession

    credentials, _ = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
    response = AuthorizedSession(credentials).get(f"{SECRET_MANAGER}/{version}:access", timeout=60)
    if not response.ok:
        raise InputError(
            f"Cannot read the secret {version}: HTTP {response.status_code}. Give the job's "
            "service account the role secretmanager.secretAccessor on it."
        )
    return b64decode(response.json()["payload"]["data"]).decode().strip()


def _execute() -> None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        state = client.read_flow_run(UUID(os.environ["PREFECT__FLOW_RUN_ID"])).state
    if state and state.is_final():  # Vertex AI restarts jobs by itself, even one that was replaced
        log.info("This job's run is already %s.", state.name)
        return
    sys.argv = ["prefect", "flow-run", "execute"]
    # Prefect copies the working folder into the run's own, and an image's may well be /.
    with tempfile.TemporaryDirectory() as empty, chdir(empty):
        runpy.run_module("prefect", run_name="__main__")


def _join(cluster: Cluster) -> None:
    from bertsmith.pools.job_spec import Order
    from bertsmith.store import Store
    from bertsmith.training.distributed.launch import join
    from bertsmith.training.resolve import choose_runtime

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        recipe = Order.read(Store(), os.environ[ORDER_VARIABLE]).recipe
        join(cluster, choose_runtime(recipe)[0].processes, recipe.compute.timeout_seconds)
    except (BertsmithError, KeyboardInterrupt) as error:
        # A failing exit would make the platform end machine 0 before it has reported the cause.
        log.warning("%s", str(error) or "Stopped.")
