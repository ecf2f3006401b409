"""Keep TensorFlow's server off the network when all workers are on this machine.

It runs whatever it is sent, listens on every interface, and has no setting for that. On Linux
its socket can be bound to the loopback device from outside, as soon as it exists.
"""

import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def bind_to_loopback(port: int) -> Iterator[None]:
    started = threading.Event()

    def poll() -> None:
        while not _bind(port) and not started.wait(0.005):
            pass

    if sys.platform != "linux":
        yield
        return
    threading.Thread(target=poll, daemon=True).start()
    try:
        yield
    finally:
        started.set()
        _bind(port)


def _bind(port: int) -> bool:
    bound = False
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if not os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
                continue
            with socket.fromfd(int(descriptor), socket.AF_INET6, socket.SOCK_STREAM) as candidate:
                listening = candidate.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                if listening and candidate.getsockname()[1:2] == (port,):
                    candidate.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                    bound = True
    return bound
