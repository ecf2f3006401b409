"""A record through which commands on this machine find a running `bertsmith up`."""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

import psutil
from pydantic import BaseModel, Field, ValidationError

PAGES_PATH = "/bertsmith"

log = logging.getLogger(__name__)


class RunningUp(BaseModel):
    format_version: Literal[1] = 1
    url: str
    store: str
    # With its start time, so that the record of a killed `up` matches no later process.
    process: tuple[int, float] = Field(default_factory=lambda: _identity(os.getpid()))


def _identity(pid: int) -> tuple[int, float]:
    return pid, psutil.Process(pid).create_time()


def _folder() -> Path:
    """Beside Prefect's database, which a temporary server would share with that `up`."""
    return Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()


def _record_path(url: str) -> Path:
    return _folder() / f"bertsmith-up-{url.rpartition(':')[2]}.json"


@contextmanager
def announce(url: str, store: str) -> Iterator[None]:
    """On exit, it waits for the commands that are `attached`."""
    path = _record_path(url)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        print(RunningUp(url=url, store=store).model_dump_json(), file=file, flush=True)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.info("Waiting for runs from other terminals. Ctrl-C again makes them fail.")
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError:  # a network volume that has no such locks
                pass


@contextmanager
def attached(up: RunningUp) -> Iterator[bool]:
    """Keep its server from stopping. False if it has begun to."""
    path = _record_path(up.url)
    with ExitStack() as stack:
        with suppress(OSError):
            fcntl.flock(stack.enter_context(path.open()), fcntl.LOCK_SH)
        yield path.exists()


def find_up(store: str) -> RunningUp | None:
    """Of several, one that has this store."""
    running = []
    for path in sorted(_folder().glob("bertsmith-up-*.json")):
        with suppress(OSError, ValidationError, psutil.Error):
            up = RunningUp.model_validate_json(path.read_bytes())
            pid, started = up.process
            # Linux derives a start time from the boot time, which moves when the clock is set.
            if abs(_identity(pid)[1] - started) < 5:
                running.append(up)
    return min(running, key=lambda up: up.store != store, default=None)
