"""A line between the first machine and each other one: it carries the job, then signs of life.

The frameworks would notice a lost machine too, but late, and without saying which or why.
"""

import errno
import json
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from importlib.metadata import version
from typing import Self

from bertsmith.errors import BertsmithError, InputError, InterruptionError
from bertsmith.runtime.child_process import HEARTBEAT_SECONDS, Event, error_event, raise_if_error
from bertsmith.training.distributed.cluster import Cluster

Address = tuple[str, int]

_GREETING_SECONDS = 10
_LONGEST_LINE = 10_000_000


class Link:
    def __init__(self, connection: socket.socket, title: str, timeout: float) -> None:
        self.connection, self.title, self.timeout = connection, title, timeout
        # What this machine's workers last printed, sent along in case it vanishes.
        self.own_lines: Callable[[], str] = str
        self._their_lines = ""
        self._reader = connection.makefile("rb")
        self._sending, self._closed = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        self.connection.settimeout(self.timeout)
        threading.Thread(target=self._beat, daemon=True).start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, BertsmithError):
            self.send(error_event(error))
        self._closed.set()
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        self._reader.close()
        self.connection.close()

    def send(self, event: Event) -> None:
        with self._sending, suppress(OSError):  # the reader reports a broken line
            self.connection.sendall(json.dumps(event).encode() + b"\n")

    def events(self) -> Iterator[Event]:
        try:
            while (line := self._reader.readline(_LONGEST_LINE)).endswith(b"\n"):
                event = json.loads(line)
                raise_if_error(event)
                if event["kind"] == "alive":
                    self._their_lines = event["lines"]
                else:
                    yield event
        except TimeoutError:
            fate = f"has been silent for {self.timeout:g} s"
        except (OSError, ValueError, KeyError, TypeError):
            fate = "was lost"
        else:
            fate = "was lost"
        raise InterruptionError(f"{self.title} {fate}.{self._their_lines}")

    def _beat(self) -> None:
        while not self._closed.wait(HEARTBEAT_SECONDS):
            with suppress(ValueError, OSError):  # a worker's log is closed when it ends
                self.send({"kind": "alive", "lines": self.own_lines()})


def gather(cluster: Cluster, timeout: float, stack: ExitStack) -> list[tuple[Link, list[Address]]]:
    """On the first machine: a link to each other one, in order, with its workers' addresses."""
    deadline, found = time.monotonic() + timeout, dict[int, tuple[Link, list[Address]]]()
    with _listen(cluster) as listener:
        while missing := sorted(set(range(1, cluster.machines)) - found.keys()):
            listener.settimeout(max(deadline - time.monotonic(), 0.001))
            try:
                connection, (host, *_) = listener.accept()
            except TimeoutError:
                raise InterruptionError(
                    f"Machine {' and '.join(map(str, missing))} of the job's {cluster.machines} "
                    f"did not join within {timeout:g} s. Check that it was started and can reach "
                    f"{cluster.host}:{cluster.port}, or raise compute.timeout_seconds."
                ) from None
            link = Link(connection, "", timeout)
            connection.settimeout(_GREETING_SECONDS)
            try:
                hello = next(link.events())
                index, theirs = int(hello["index"]), hello["version"]
                addresses = [(host, int(port)) for port in hello["ports"]]
            except (BertsmithError, KeyError, TypeError, ValueError):  # a probe, not a worker
                link.__exit__(None, None, None)
                continue
            link.title = f"Machine {index} ({host})"
            stack.enter_context(link)
            if theirs != version("bertsmith"):
                raise InputError(
                    f"{link.title} has bertsmith {theirs} and machine 0 has "
                    f"{version('bertsmith')}. Run the same image on all."
                )
            if 0 < index < cluster.machines:
                found[index] = link, addresses  # a restarted machine replaces its former self
    return [found[index] for index in sorted(found)]


def report_in(cluster: Cluster, ports: list[int], timeout: float) -> Link:
    """On any other machine: a link to the first, which may not be up yet."""
    deadline, address = time.monotonic() + timeout, f"{cluster.host}:{cluster.port}"
    while True:
        try:
            connection = socket.create_connection((cluster.host, cluster.port), _GREETING_SECONDS)
            break
        except OSError as error:
            if time.monotonic() > deadline:
                raise BertsmithError(
                    f"Machine 0 ({address}) did not answer within {timeout:g} s: {error}. See its "
                    "log, or raise compute.timeout_seconds."
                ) from error
            time.sleep(0.5)
    link = Link(connection, f"Machine 0 ({cluster.host})", timeout)
    hello = {"index": cluster.index, "version": version("bertsmith"), "ports": ports}
    link.send({"kind": "hello", **hello})
    return link


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def _listen(cluster: Cluster) -> socket.socket:
    try:
        return socket.create_server((cluster.host, cluster.port))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise BertsmithError(
                f"Port {cluster.port}, where the other machines join, is taken on {cluster.host}."
            ) from error
    # The name belongs to a Service in front of this machine, or is not in the DNS yet.
    return socket.create_server(("", cluster.port))
