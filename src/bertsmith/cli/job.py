"""`bertsmith job`: the command of every pod and replica. Only the first one runs the flow."""

import logging
import os
import runpy
import signal
import sys
import tempfile
from contextlib import chdir
from uuid import UUID

from bertsmith.errors import BertsmithError, InputError
from bertsmith.pools import JOB_ID_VARIABLE, SECRET_VARIABLE, WORKERS_VARIABLE
from bertsmith.training.distributed.cluster import Cluster, find_cluster

log = logging.getLogger(__name__)


def job() -> None:
    """The entry point on each machine of a pool's job."""
    if JOB_ID_VARIABLE not in os.environ:
        raise InputError("This command is for a pool's jobs. Use `bertsmith train --pool POOL`.")
    cluster = find_cluster(int(os.environ[WORKERS_VARIABLE]))
    if cluster and cluster.index:
        _join_cluster(cluster)
        return
    if reference := os.environ.get(SECRET_VARIABLE):
        from bertsmith.pools.vertex import read_secret

        variable, _, secret = reference.partition("=")
        os.environ[variable] = read_secret(secret)
    _run_flow()


def _run_flow() -> None:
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


def _join_cluster(cluster: Cluster) -> None:
    from bertsmith.pools.job_spec import read_job_spec
    from bertsmith.store import Store
    from bertsmith.training.distributed.launch import join_training
    from bertsmith.training.resolve import resolve_runtime

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        recipe = read_job_spec(Store(), os.environ[JOB_ID_VARIABLE]).recipe
        join_training(cluster, resolve_runtime(recipe)[0].processes, recipe.compute.timeout_seconds)
    except (BertsmithError, KeyboardInterrupt) as error:
        # A failing exit would make the platform end machine 0 before it has reported the cause.
        log.warning("%s", str(error) or "Stopped.")
