"""Child processes that report in JSON lines and never outlive their parent.

A child has its own session, so Ctrl-C reaches only the parent, which then ends it. It also holds
a pipe from the parent and exits when that closes, which covers a parent that is killed outright.
"""

import atexit
import json
import os
import queue
import selectors
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

from bertsmith.errors import BertsmithError, InputError, InterruptionError, translate_disk_full
from bertsmith.runtime.environment import variables

# A JSON object with a `kind`. Each child module defines its own kinds.
Event = Mapping[str, Any]
SendEvent = Callable[[Event], None]

HEARTBEAT_SECONDS = 1
_LOG_TAIL_LINES = 15
_ERROR_TYPES = {error.__name__: error for error in (InputError, InterruptionError)}

# In a child: set when it should save its work and stop.
stop_requested = threading.Event()
# In a child: what the parent has sent since the first request.
request_queue: queue.SimpleQueue[Any] = queue.SimpleQueue()


class ChildProcess(AbstractContextManager["ChildProcess"]):
    """Runs `module`, whose `__main__` block calls `child_main`, on one JSON request.

    A child that sends nothing, not even a heartbeat, for `heartbeat_timeout` seconds has failed.
    """

    def __init__(
        self,
        title: str,
        module: str,
        request: Any,
        environment: Mapping[str, str] | None = None,
        heartbeat_timeout: float | None = None,
    ) -> None:
        self.title, self.heartbeat_timeout = title, heartbeat_timeout
        self._partial_line = b""  # which the next call of `events` may have to finish
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed on exit)
        with tempfile.TemporaryFile() as file:  # a model's labels can outgrow a command line
            file.write(json.dumps(request).encode())
            file.seek(0)
            self._process = subprocess.Popen(
                # -P keeps the working folder off the path: a user's tokenize.py breaks imports.
                [sys.executable, "-P", "-m", module, str(file.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                bufsize=0,
                pass_fds=[file.fileno()],
                env={**variables(), **(environment or {})},
                start_new_session=True,
            )
        atexit.register(self.kill)

    def __exit__(self, *_: object) -> None:
        self.kill()
        atexit.unregister(self.kill)
        for stream in (self._process.stdin, self._process.stdout, self._log):
            if stream:
                stream.close()

    def send_request(self, request: Any) -> None:
        assert self._process.stdin
        line = json.dumps(request).encode() + b"\n"
        with suppress(BrokenPipeError):
            while line:
                line = line[self._process.stdin.write(line) :]

    def request_stop(self) -> None:
        self.send_request(None)

    def kill(self) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def events(self) -> Iterator[Event]:
        """What the child sends, until it ends. Raises if it fails."""
        for line in self._read_lines():
            event = json.loads(line)
            raise_if_error(event)
            if event["kind"] != "alive":
                yield event
        if (status := self._process.wait()) > 0:
            raise BertsmithError(f"{self.title} exited with status {status}.{self.log_tail()}")
        if status < 0:
            hint = ", as happens when memory runs out" if -status == signal.SIGKILL else ""
            cause = f"{signal.Signals(-status).name}{hint}"
            raise InterruptionError(f"{self.title} was killed by {cause}.{self.log_tail()}")

    def log_tail(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), 8000, max(0, size - 8000)).decode(errors="replace")
        lines = tail.strip().splitlines()[-_LOG_TAIL_LINES:]
        return "\n  ".join([" Its last output:", *lines]) if lines else ""

    def _read_lines(self) -> Iterator[bytes]:
        assert self._process.stdout
        with selectors.DefaultSelector() as selector:
            selector.register(self._process.stdout, selectors.EVENT_READ)
            # Twice: if this process was suspended, the first wait times out without polling.
            while selector.select(self.heartbeat_timeout) or selector.select(0):
                if not (chunk := self._process.stdout.read(65536)):
                    return
                *lines, self._partial_line = (self._partial_line + chunk).split(b"\n")
                yield from lines
        raise InterruptionError(
            f"{self.title} has been silent for {self.heartbeat_timeout:g} s.{self.log_tail()}"
        )


def raise_if_error(event: Event) -> None:
    if event["kind"] == "error":
        raise _ERROR_TYPES.get(event["type"], BertsmithError)(event["message"])


def error_event(error: BertsmithError) -> Event:
    name = next((x for x in _ERROR_TYPES if isinstance(error, _ERROR_TYPES[x])), "BertsmithError")
    return {"kind": "error", "message": str(error), "type": name}


def child_main(work: Callable[[Any, SendEvent], None]) -> None:
    """The child's side: do the work, report its errors, and exit."""
    channel, send_lock = os.fdopen(os.dup(1), "w", buffering=1), threading.Lock()
    os.dup2(2, 1)  # whatever a library prints goes to the log, not among the events

    def send(event: Event) -> None:
        with send_lock:
            channel.write(json.dumps(event) + "\n")

    def send_heartbeats() -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            send({"kind": "alive"})

    for task in (_watch_parent, send_heartbeats):
        threading.Thread(target=task, daemon=True).start()
    status = 1
    try:
        with os.fdopen(int(sys.argv[1]), "rb") as file:
            request = json.load(file)
        with translate_disk_full():
            work(request, send)
        status = 0
    except BertsmithError as error:
        send(error_event(error))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)  # a framework's orderly shutdown takes seconds and saves nothing


def _watch_parent() -> None:
    for line in open(0, "rb", closefd=False):  # noqa: SIM115
        if line == b"null\n":
            stop_requested.set()
        elif line.endswith(b"\n"):
            request_queue.put(json.loads(line))
    os.killpg(os.getpid(), signal.SIGKILL)  # with any helper processes, such as a compiler's
