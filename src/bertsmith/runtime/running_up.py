"""A record through which commands on this machine find a running `bertsmith up`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import psutil
from pydantic import BaseModel, Field, ValidationError

PAGES_PATH = "/bertsmith"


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


@contextmanager
def announce(port: int, store: str) -> Iterator[None]:
    path = _folder() / f"bertsmith-up-{port}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(RunningUp(url=f"http://127.0.0.1:{port}", store=store).model_dump_json())
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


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
