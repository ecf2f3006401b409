"""Run a job in worker processes, so that its memory is returned and the caller stays light."""

import logging
import math
import queue
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import cast

from bertsmith.engines.config import Rank
from bertsmith.errors import BertsmithError, InputError, InterruptionError
from bertsmith.runtime.child_process import ChildProcess
from bertsmith.store.folder import Folder
from bertsmith.training.distributed.cluster import Cluster
from bertsmith.training.distributed.processes import keep_warm, start_worker
from bertsmith.training.distributed.rendezvous import Address, Peer, accept, connect, free_ports
from bertsmith.training.jobs import (
    Aborted,
    DoneEvent,
    EmbedJob,
    History,
    OnnxJob,
    ScoreJob,
    TrainJob,
    WorkerEvent,
)
from bertsmith.training.progress import Progress

# How long a stopped run may take to finish its micro-batch and save.
STOP_SECONDS = 120
_SMALL_MODEL_BYTES = 100_000_000

Member = ChildProcess | Peer

log = logging.getLogger(__name__)


def run_in_worker(job: ScoreJob | EmbedJob | OnnxJob) -> None:
    runtime = None if isinstance(job, OnnxJob) else job.runtime
    with ExitStack() as stack, Progress() as progress:
        worker = stack.enter_context(start_worker("The worker", job, Rank(), runtime, None))
        for event in WorkerMonitor([worker], [], None).events_until_done([worker], math.inf):
            progress.show(event)
        if isinstance(job, EmbedJob) and keep_warm(worker, job.runtime):  # more work will follow
            stack.pop_all()


def launch_training(job: TrainJob, cluster: Cluster | None, timeout: float) -> History:
    """Train, as the only machine or the chief of a cluster. Returns the run's history."""
    count = job.runtime.processes
    with ExitStack() as stack:
        peers = accept(cluster, timeout, stack) if cluster else []
        host = peers[0].connection.getsockname()[0] if peers else "127.0.0.1"
        addresses = [(host, port) for port in free_ports(count)] if peers or count > 1 else []
        for peer in peers:
            if len(peer.addresses) != count:
                raise InputError(
                    f"{peer.title} has {len(peer.addresses)} devices and machine 0 has {count}. "
                    "Use machines of one kind, or set compute.devices."
                )
            addresses += peer.addresses
        for peer in peers:
            peer.send({"kind": "job", "job": job.model_dump(mode="json"), "addresses": addresses})
        return _train(job, addresses, 0, peers, timeout, stack)


def join_training(cluster: Cluster, processes: int, timeout: float) -> None:
    """Train, as any other machine of a cluster. The chief sends the job."""
    log.info("This is machine %d of %d. Waiting for machine 0.", cluster.index, cluster.machines)
    with ExitStack() as stack:
        peer = stack.enter_context(connect(cluster, free_ports(processes), timeout))
        event = next(peer.events())
        if event["kind"] == "done":
            log.info("The model is in the store already.")
            return
        job = TrainJob(**event["job"])
        for ref in job.inputs():
            if not Folder(ref.uri).has_files(ref.files):
                raise InputError(
                    f"Machine {cluster.index} cannot read {ref.uri}. Set BERTSMITH_STORE to a "
                    "bucket, or to a volume that every machine mounts at the same path."
                )
        _train(job, event["addresses"], cluster.index * processes, [peer], timeout, stack)


def release_peers(cluster: Cluster, timeout: float) -> None:
    """Tell the other machines that there is nothing to train."""
    with suppress(BertsmithError), ExitStack() as stack:
        for peer in accept(cluster, timeout, stack):
            peer.send({"kind": "done"})


def _train(
    job: TrainJob,
    addresses: list[Address],
    first_rank: int,
    peers: list[Peer],
    timeout: float,
    stack: ExitStack,
) -> History:
    for ref in job.inputs():
        ref.local_path()  # once, and not in each worker
    workers, join_timeout = [], timeout if addresses else None
    worker_stack = stack.enter_context(ExitStack())
    for local_rank in range(job.runtime.processes):
        rank = Rank(global_rank=first_rank + local_rank, local_rank=local_rank, addresses=addresses)
        title = f"Worker {rank.global_rank}" if addresses else "The worker"
        worker = start_worker(title, job, rank, job.runtime, join_timeout)
        workers.append(worker_stack.enter_context(worker))
    for peer in peers:
        peer.log_tail = workers[0].log_tail
    monitor, progress = WorkerMonitor(workers, peers, join_timeout), stack.enter_context(Progress())

    def finish(seconds: float = math.inf) -> History | Aborted | None:
        # The chief waits for all, and only then lets the others go.
        for event in monitor.events_until_done([*workers, *([] if first_rank else peers)], seconds):
            progress.show(event)
        for peer in peers:
            peer.send({"kind": "done"})
        for event in monitor.events_until_done(peers, seconds):
            progress.show(event)
        return monitor.done[workers[0]]["history"] if workers[0] in monitor.done else None

    try:
        history = finish()
    except BertsmithError:
        raise
    except BaseException:  # Ctrl-C, or SIGTERM as Prefect raises it
        if monitor.training_started:
            log.info("Stopping, after a checkpoint. Ctrl-C ends the run at once.")
            for worker in workers:
                worker.request_stop()
            with suppress(BertsmithError):
                finish(STOP_SECONDS)
        raise
    if history and "ending" in history:
        aborted = cast(Aborted, history)
        raise (InterruptionError if aborted["stopped"] else BertsmithError)(aborted["ending"])
    # A small model's run is mostly start-up. With a large one, returning the memory matters more.
    small = sum(file.size for file in job.base.files.values()) < _SMALL_MODEL_BYTES
    if small and not addresses and keep_warm(workers[0], job.runtime):
        worker_stack.pop_all()
    return cast(History, history)


class WorkerMonitor:
    """Raises the first failure of any member. `workers` must join within `timeout`, if set."""

    def __init__(
        self, workers: list[ChildProcess], peers: list[Peer], timeout: float | None
    ) -> None:
        self.workers, self.timeout = workers, timeout
        self.training_started = False
        # The last event of each member that has succeeded.
        self.done: dict[Member, DoneEvent] = {}
        self._start_time = time.monotonic()
        self._stages: dict[Member, str] = dict.fromkeys(workers, "starting")
        self._queue: queue.Queue[tuple[Member, WorkerEvent | BaseException]] = queue.Queue()
        for member in [*workers, *peers]:
            threading.Thread(target=self._forward_events, args=(member,), daemon=True).start()

    def events_until_done(self, members: Sequence[Member], limit: float) -> Iterator[WorkerEvent]:
        """All members' events, until these have finished or `limit` seconds have passed."""
        deadline = time.monotonic() + limit
        while not all(member in self.done for member in members) and time.monotonic() < deadline:
            try:
                member, event = self._queue.get(timeout=0.5)
            except queue.Empty:
                self._check_joined()
                continue
            if isinstance(event, BaseException):
                raise event
            if event["kind"] == "done":
                self.done[member] = event
            elif event["kind"] in ("joining", "joined"):
                self._stages[member] = event["kind"]
            elif event["kind"] == "training":
                self.training_started = True
            else:
                yield event

    def _forward_events(self, member: Member) -> None:
        try:
            for event in member.events():
                self._queue.put((member, cast(WorkerEvent, event)))
                if event["kind"] == "done":
                    return
            raise BertsmithError("A worker exited before its work was done.")
        except Exception as error:
            self._queue.put((member, error))

    def _check_joined(self) -> None:
        if self.timeout is None:
            return
        waited = time.monotonic() - self._start_time
        # A worker that waits for the others is blamed only if no other machine is, 10 s later.
        for stage, limit in (("starting", self.timeout), ("joining", self.timeout + 10)):
            late = [worker for worker in self.workers if self._stages[worker] == stage]
            if late and waited > limit:
                raise BertsmithError(
                    f"{late[0].title} did not join the others within {self.timeout:g} s, which "
                    f"is compute.timeout_seconds.{late[0].log_tail()}"
                )
