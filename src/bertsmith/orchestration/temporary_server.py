"""Prefect's temporary server, made safe for runs that start together or are killed.

Importing this takes seconds, so it is loaded only when no server is configured.
"""

import fcntl
import subprocess
from contextlib import suppress
from typing import Any

import prefect
from prefect.server.api.server import SubprocessASGIServer
from prefect.settings import get_current_settings

from bertsmith.runtime.proxies import bypass_proxy
from bertsmith.runtime.watchdog import Watchdog
from bertsmith.training.distributed.rendezvous import free_ports

_MAX_STARTS = 3


class _Server(SubprocessASGIServer):
    _watchdogs: tuple[Watchdog, ...] = ()

    def find_available_port(self) -> int:
        # Prefect draws from a thousand ports, and takes whichever server answers there for its own.
        [port] = free_ports(1)
        bypass_proxy(f"http://127.0.0.1:{port}")
        return port

    def _run_uvicorn_command(self) -> subprocess.Popen[Any]:
        if len(self._watchdogs) == _MAX_STARTS:  # Prefect would try for ever
            raise RuntimeError(f"it cannot open its database in {get_current_settings().home}")
        server = super()._run_uvicorn_command()
        self._watchdogs += (Watchdog(server.pid),)
        return server

    def stop(self) -> None:
        super().stop()
        for watchdog in self._watchdogs:
            watchdog.dismiss()
        self._watchdogs = ()


def start() -> None:
    """Prefect keeps one server a process, so its clients find this one."""
    server, home = _Server(), get_current_settings().home
    if server.running:
        return
    home.mkdir(parents=True, exist_ok=True)
    # Servers that migrate one database at once all fail, so the first does that alone.
    with open(home / "bertsmith-server.lock", "a+") as lock:
        with suppress(OSError):  # a network volume that has no such locks
            fcntl.flock(lock, fcntl.LOCK_EX)
        lock.seek(0)
        if lock.read() != prefect.__version__ or not (home / "prefect.db").exists():
            server.start()
            lock.truncate(0)
            lock.write(prefect.__version__)
    server.start()
