"""Monitor several workers and machines at once, and raise the first failure."""

import queue
import threading
import time
from collections.abc import Iterator, Sequence
from typing import cast

from bertsmith.errors import BertsmithError
from bertsmith.runtime.child_process import ChildProcess
from bertsmith.training.distributed.events import DoneEvent, WorkerEvent
from bertsmith.training.distributed.rendezvous import Peer

Member = ChildProcess | Peer


class WorkerMonitor:
    """`workers` must all have joined within `timeout`. None sets no limit."""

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
