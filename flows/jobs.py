"""One job on a pool: fine-tune, score, build a TensorRT engine, predict, or run the doctor."""

from bertsmith.orchestration.decorators import flow, run_reporting
from bertsmith.pools.job_spec import check_version, read_job_spec, send_heartbeats
from bertsmith.store import Store
from bertsmith.training.progress import progress_callback


# `order` is the job's id. Every version keeps these parameters, so that it can explain a mismatch.
@flow
def job(order: str, version: str) -> None:
    """Started by the other flows, for a recipe that names this pool. Not for running by hand."""
    check_version(version)
    store = Store()
    spec = read_job_spec(store, order)
    with run_reporting(), send_heartbeats(store, order) as set_progress:
        progress_callback.set(set_progress)
        store.check_writable()
        spec.run(store)
