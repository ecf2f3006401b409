"""A connection from machine 0, the chief, to each other one. It carries the job, then heartbeats.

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

_HANDSHAKE_SECONDS = 10
_MAX_MESSAGE_BYTES = 10_000_000


class Peer:
    """The connection to another machine."""

    def __init__(self, connection: socket.socket, title: str, timeout: float) -> None:
        self.connection, self.title, self.timeout = connection, title, timeout
        # Its workers' addresses. Only the chief knows them.
        self.addresses: list[Address] = []
        # What this machine's workers last printed, sent along in case it is lost.
        self.log_tail: Callable[[], str] = str
        self._peer_log_tail = ""
        self._reader = connection.makefile("rb")
        self._send_lock, self._closed = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        self.connection.settimeout(self.timeout)
        threading.Thread(target=self._send_heartbeats, daemon=True).start()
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
        with self._send_lock, suppress(OSError):  # the reader reports a broken connection
            self.connection.sendall(json.dumps(event).encode() + b"\n")

    def events(self) -> Iterator[Event]:
        failure = "was lost"
        try:
            while (line := self._reader.readline(_MAX_MESSAGE_BYTES)).endswith(b"\n"):
                event = json.loads(line)
                raise_if_error(event)
                if event["kind"] == "alive":
                    self._peer_log_tail = event["lines"]
                else:
                    yield event
        except TimeoutError:
            failure = f"has been silent for {self.timeout:g} s"
        except (OSError, ValueError, KeyError, TypeError):
            pass
        raise InterruptionError(f"{self.title} {failure}.{self._peer_log_tail}")

    def _send_heartbeats(self) -> None:
        while not self._closed.wait(HEARTBEAT_SECONDS):
            with suppress(ValueError, OSError):  # a worker's log is closed when it ends
                self.send({"kind": "alive", "lines": self.log_tail()})


def accept(cluster: Cluster, timeout: float, stack: ExitStack) -> list[Peer]:
    """On the chief: wait for every other machine, and return them in order."""
    deadline, peers = time.monotonic() + timeout, dict[int, Peer]()
    with _listen(cluster) as listener:
        while missing := sorted(set(range(1, cluster.machines)) - peers.keys()):
            listener.settimeout(max(deadline - time.monotonic(), 0.001))
            try:
                connection, (host, *_) = listener.accept()
            except TimeoutError:
                raise InterruptionError(
                    f"Machine {' and '.join(map(str, missing))} of the job's {cluster.machines} "
                    f"did not join within {timeout:g} s. Check that it was started and can reach "
                    f"{cluster.host}:{cluster.port}, or raise compute.timeout_seconds."
                ) from None
            peer = Peer(connection, "", timeout)
            connection.settimeout(_HANDSHAKE_SECONDS)
            try:
                hello = next(peer.events())
                index, peer_version = int(hello["index"]), hello["version"]
                peer.addresses = [(host, int(port)) for port in hello["ports"]]
            except (BertsmithError, KeyError, TypeError, ValueError):  # a health probe or scanner
                peer.__exit__(None, None, None)
                continue
            peer.title = f"Machine {index} ({host})"
            stack.enter_context(peer)
            if peer_version != version("bertsmith"):
                raise InputError(
                    f"{peer.title} has bertsmith {peer_version} and machine 0 has "
                    f"{version('bertsmith')}. Run the same image on all."
                )
            if 0 < index < cluster.machines:
                peers[index] = peer  # a restarted machine replaces its old connection
    return [peers[index] for index in sorted(peers)]


def connect(cluster: Cluster, ports: list[int], timeout: float) -> Peer:
    """On any other machine: connect to the chief, which may not be up yet."""
    deadline, address = time.monotonic() + timeout, f"{cluster.host}:{cluster.port}"
    while True:
        try:
            connection = socket.create_connection((cluster.host, cluster.port), _HANDSHAKE_SECONDS)
            break
        except OSError as error:
            if time.monotonic() > deadline:
                raise BertsmithError(
                    f"Machine 0 ({address}) did not answer within {timeout:g} s: {error}. See its "
                    "log, or raise compute.timeout_seconds."
                ) from error
            time.sleep(0.5)
    peer = Peer(connection, f"Machine 0 ({cluster.host})", timeout)
    hello = {"index": cluster.index, "version": version("bertsmith"), "ports": ports}
    peer.send({"kind": "hello", **hello})
    return peer


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for sock in sockets:
            sock.bind(("127.0.0.1", 0))
        return [sock.getsockname()[1] for sock in sockets]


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
