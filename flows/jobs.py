"""One job on a pool: fine-tune, score, build a TensorRT engine, predict, or run the doctor."""

from bertsmith.engines.progress import listener
from bertsmith.pools.orders import Order, Pulse, check_version
from bertsmith.pools.working import carry_out
from bertsmith.store import Store
from bertsmith.tasks.definitions import flow
from bertsmith.tasks.reporting import reported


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
