"""Run a job in worker processes, so that its memory is returned and the caller stays light."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from bertsmith.errors import BertsmithError, InputError, InterruptionError
from bertsmith.store.folder import Folder
from bertsmith.training.distributed.cluster import Cluster
from bertsmith.training.distributed.monitor import Watch
from bertsmith.training.distributed.processes import keep_as_spare, start_worker
from bertsmith.training.distributed.rendezvous import Address, Link, free_ports, gather, report_in
from bertsmith.training.jobs import OnnxJob, ScoreJob, Seat, TrainJob
from bertsmith.training.progress import Progress

# How long a stopped run may take to finish its pass and save.
STOP_SECONDS = 120
_SMALL_MODEL_BYTES = 100_000_000

log = logging.getLogger(__name__)


def run_job(job: ScoreJob | OnnxJob) -> None:
    runtime = job.runtime if isinstance(job, ScoreJob) else None
    with start_worker("The worker", job, Seat(), runtime, None) as worker, Progress() as progress:
        for event in Watch([worker], [], None).until_done([worker]):
            progress.show(event)


def lead(job: TrainJob, cluster: Cluster | None, timeout: float) -> dict[str, Any]:
    """Train, as the only machine or the first of a cluster. Returns the run's history."""
    count = job.runtime.processes
    with ExitStack() as stack:
        others = gather(cluster, timeout, stack) if cluster else []
        host = others[0][0].connection.getsockname()[0] if others else "127.0.0.1"
        addresses = [(host, port) for port in free_ports(count)] if others or count > 1 else []
        for link, theirs in others:
            if len(theirs) != count:
                raise InputError(
                    f"{link.title} has {len(theirs)} devices and machine 0 has {count}. Use "
                    "machines of one kind, or set compute.devices."
                )
            addresses += theirs
        links = [link for link, _ in others]
        for link in links:
            link.send({"kind": "job", "job": job.model_dump(mode="json"), "addresses": addresses})
        return _train(job, addresses, 0, links, timeout, stack)


def join(cluster: Cluster, processes: int, timeout: float) -> None:
    """Train, as any other machine of a cluster. The first one sends the job."""
    log.info("This is machine %d of %d. Waiting for machine 0.", cluster.index, cluster.machines)
    with ExitStack() as stack:
        link = stack.enter_context(report_in(cluster, free_ports(processes), timeout))
        event = next(link.events())
        if event["kind"] == "done":
            log.info("The model is in the store already.")
            return
        job = TrainJob(**event["job"])
        for place in job.inputs():
            if not Folder(place.uri).holds(place.files):
                raise InputError(
                    f"Machine {cluster.index} cannot read {place.uri}. Set BERTSMITH_STORE to a "
                    "bucket, or to a volume that every machine mounts at the same path."
                )
        _train(job, event["addresses"], cluster.index * processes, [link], timeout, stack)


def dismiss(cluster: Cluster, timeout: float) -> None:
    """Tell the other machines that there is nothing to train."""
    with suppress(BertsmithError), ExitStack() as stack:
        for link, _ in gather(cluster, timeout, stack):
            link.send({"kind": "done"})


def _train(
    job: TrainJob,
    addresses: list[Address],
    first_rank: int,
    links: Sequence[Link],
    timeout: float,
    stack: ExitStack,
) -> dict[str, Any]:
    for place in job.inputs():
        place.local()  # once, and not in each worker
    workers, limit = [], timeout if addresses else None
    crew = stack.enter_context(ExitStack())
    for number in range(job.runtime.processes):
        seat = Seat(rank=first_rank + number, local_rank=number, addresses=addresses)
        title = f"Worker {seat.rank}" if addresses else "The worker"
        workers.append(crew.enter_context(start_worker(title, job, seat, job.runtime, limit)))
    for link in links:
        link.own_lines = workers[0].last_lines
    watch, progress = Watch(workers, links, limit), stack.enter_context(Progress())

    def finish(seconds: float = 1e9) -> dict[str, Any]:
        # The first machine waits for all, and only then lets the others go.
        for event in watch.until_done([*workers, *([] if first_rank else links)], seconds):
            progress.show(event)
        for link in links:
            link.send({"kind": "done"})
        for event in watch.until_done(links, seconds):
            progress.show(event)
        history: dict[str, Any] = watch.done.get(workers[0], {}).get("history", {})
        return history

    try:
        history = finish()
    except BertsmithError:
        raise
    except BaseException:  # Ctrl-C, or SIGTERM as Prefect raises it
        if watch.training:
            log.info("Stopping, after a checkpoint. Ctrl-C ends the run at once.")
            for worker in workers:
                worker.ask_to_stop()
            with suppress(BertsmithError):
                finish(STOP_SECONDS)
        raise
    if "ending" in history:
        raise (InterruptionError if history["stopped"] else BertsmithError)(history["ending"])
    # A small model's run is mostly start-up. With a large one, returning the memory matters more.
    small = sum(file.size for file in job.base.files.values()) < _SMALL_MODEL_BYTES
    if small and not addresses and keep_as_spare(workers[0], job.runtime):
        crew.pop_all()
    return history
