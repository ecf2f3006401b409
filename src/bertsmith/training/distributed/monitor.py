"""Follow several workers and machines at once, and raise the first failure."""

import queue
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

from bertsmith.errors import BertsmithError
from bertsmith.runtime.child_process import Child, Event


class Member(Protocol):
    def events(self) -> Iterator[Event]: ...


class Watch:
    """`workers` must all have joined within `timeout`. None sets no limit."""

    def __init__(
        self, workers: Sequence[Child], links: Sequence[Member], timeout: float | None
    ) -> None:
        self.workers, self.timeout = workers, timeout
        self.training = False
        # The last event of each member that has ended well.
        self.done: dict[Member, Event] = {}
        self._began = time.monotonic()
        self._stages: dict[Member, str] = dict.fromkeys(workers, "starting")
        self._queue: queue.Queue[tuple[Member, Event | BaseException]] = queue.Queue()
        for member in [*workers, *links]:
            threading.Thread(target=self._follow, args=(member,), daemon=True).start()

    def until_done(self, members: Sequence[Member], limit: float = 1e9) -> Iterator[Event]:
        """Everyone's events, until these members have ended or `limit` seconds have passed."""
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
                self.training = True
            else:
                yield event

    def _follow(self, member: Member) -> None:
        try:
            for event in member.events():
                self._queue.put((member, event))
                if event["kind"] == "done":
                    return
            raise BertsmithError("A worker ended before its work was done.")
        except Exception as error:
            self._queue.put((member, error))

    def _check_joined(self) -> None:
        if self.timeout is None:
            return
        waited = time.monotonic() - self._began
        # One that waits for the others is to blame only if, a little later, no other machine is.
        for stage, limit in (("starting", self.timeout), ("joining", self.timeout + 10)):
            late = [worker for worker in self.workers if self._stages[worker] == stage]
            if late and waited > limit:
                raise BertsmithError(
                    f"{late[0].title} did not join the others within {self.timeout:g} s, which "
                    f"is compute.timeout_seconds.{late[0].last_lines()}"
                )
