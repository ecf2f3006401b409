"""A lease on a step, so that a second run waits for the first and does not repeat its work.

A lease is a numbered file that is created only if absent, so of several runs one gets it. A dead
holder's lease is taken over by creating the next number. Leases only save work: if two runs ever
do hold one, each still writes into its own attempt folder.
"""

import getpass
import logging
import os
import re
import socket
import threading
import time
import uuid
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Self

import psutil
from pydantic import BaseModel, ValidationError

from bertsmith.errors import BertsmithError
from bertsmith.runtime.threads import raise_if_cancelled
from bertsmith.store.folder import Folder

FORMAT_VERSION = 1
RENEW_SECONDS = 10.0
# By the waiting run's own clock, which need not agree with the holder's.
EXPIRY_SECONDS = 60.0
# For a one-off check, which must trust timestamps: no two clocks differ by more than this.
_MAX_CLOCK_SKEW_SECONDS = 900

log = logging.getLogger(__name__)


def current_user() -> str:
    with suppress(OSError, KeyError):  # a container's user may have no name
        return getpass.getuser()
    return "unknown"


@cache
def _pid_namespace() -> str:
    """Identifies the PID namespace: processes with the same value can see each other's ids."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')}"
    return uuid.uuid4().hex


class LeaseHolder(BaseModel):
    format_version: int = FORMAT_VERSION
    token: str
    user: str
    host: str
    process_table: str
    process: int
    since: float
    renewed: float

    def __str__(self) -> str:
        since = time.strftime("%H:%M:%S UTC", time.gmtime(self.since))
        return f"{self.user}'s run on {self.host} (process {self.process}, since {since})"

    @property
    def dead(self) -> bool:
        """As far as a single check can tell."""
        if time.time() - self.renewed > EXPIRY_SECONDS + _MAX_CLOCK_SKEW_SECONDS:
            return True
        try:
            same_host = self.process_table == _pid_namespace()
            return same_host and psutil.Process(self.process).status() == psutil.STATUS_ZOMBIE
        except psutil.Error as error:
            return isinstance(error, psutil.NoSuchProcess)


class Lease(AbstractContextManager["Lease"]):
    def __init__(self, root: Folder, step: str, key: str) -> None:
        self.folder = root / f"claims/{step}-{key}"
        self._number = 0
        self._released, self._write_lock = threading.Event(), threading.Lock()

    def holder(self) -> tuple[int, LeaseHolder | None]:
        """The last lease's number, 0 for none; and its holder, if that can be read."""
        matches = (re.fullmatch(r"(\d+)\.json", name) for name in self.folder.sizes())
        number = max((int(match[1]) for match in matches if match), default=0)
        with suppress(ValidationError):
            record = self.folder.read_json(f"{number}.json", FORMAT_VERSION) if number else None
            return number, LeaseHolder.model_validate(record)
        return number, None

    def acquire(self, title: str) -> Self:
        """Wait for as long as another run holds it. Leaving the `with` block releases it."""
        last_state, changed_at, logged_token = None, time.monotonic(), None
        while True:
            number, holder = state = self.holder()
            if state != last_state:
                last_state, changed_at = state, time.monotonic()
            # An unreadable lease is being written or removed, or else is truncated.
            expired = time.monotonic() - changed_at > (EXPIRY_SECONDS if holder else RENEW_SECONDS)
            if (not number or expired or (holder and holder.dead)) and self._create(number + 1):
                if logged_token and number:
                    log.info("%s: that run has died, so this one takes over.", title)
                threading.Thread(target=self._renew, daemon=True).start()
                return self
            if holder and holder.token != logged_token and not holder.dead:
                log.info("%s: waiting for %s.", title, holder)
                logged_token = holder.token
            raise_if_cancelled()
            time.sleep(min(2 if self.folder.remote else 0.2, RENEW_SECONDS))

    def __exit__(self, *_: object) -> None:
        self._released.set()
        with self._write_lock, suppress(OSError, BertsmithError):  # it then expires by itself
            for number in range(1, self._number + 1):
                self.folder.remove(f"{number}.json")
            self.folder.remove_if_empty()

    def _create(self, number: int) -> bool:
        holder = LeaseHolder(
            token=uuid.uuid4().hex,
            user=current_user(),
            host=socket.gethostname(),
            process_table=_pid_namespace(),
            process=os.getpid(),
            since=time.time(),
            renewed=time.time(),
        )
        # The last holder may just be removing the folder. On a bucket it would mean no bucket.
        with suppress(*(() if self.folder.remote else (FileNotFoundError,))):
            if self.folder.create(f"{number}.json", holder.model_dump_json().encode()):
                self._number, self._holder = number, holder
                return True
        return False

    def _renew(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with self._write_lock, suppress(OSError, BertsmithError):
                if not self._released.is_set():
                    self._holder.renewed = time.time()
                    self.folder.write_json(f"{self._number}.json", self._holder.model_dump())
