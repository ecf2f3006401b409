"""One job on a pool: fine-tune, score, build a TensorRT engine, predict, or run the doctor."""

from bertsmith.orchestration.flow_secrets import flow
from bertsmith.orchestration.reporting import reported
from bertsmith.pools.job_spec import Order, Pulse, check_version
from bertsmith.pools.run_job import carry_out
from bertsmith.store import Store
from bertsmith.training.progress import listener


# Every version keeps these parameters, so that it can refuse another version's job in words.
@flow
def job(order: str, version: str) -> None:
    """Started by the other flows, for a recipe that names this pool. Not for running by hand."""
    check_version(version)
    store = Store()
    ordered = Order.read(store, order)
    with reported(), Pulse(store, order) as pulse:
        listener.set(pulse.set)
        carry_out(store, ordered)
