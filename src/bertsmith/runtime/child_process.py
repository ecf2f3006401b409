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
from contextlib import suppress
from typing import Any, Self

from bertsmith.errors import BertsmithError, InputError, InterruptionError, full_disk_explained
from bertsmith.runtime.environment import variables

Event = dict[str, Any]
Send = Callable[[Event], None]

HEARTBEAT_SECONDS = 1
_LAST_LINES = 15

# In a child: set when it should wind up.
stop_requested = threading.Event()
# In a child: what the parent has sent since the first request.
further_requests: queue.SimpleQueue[Any] = queue.SimpleQueue()


class Child:
    """Runs `module`, whose main part calls `serve`, on one JSON request.

    A child that gives no sign of life for `silence` seconds has failed.
    """

    def __init__(
        self,
        title: str,
        module: str,
        request: Any,
        environment: Mapping[str, str] | None = None,
        silence: float | None = None,
    ) -> None:
        self.title, self.silence = title, silence
        self._rest = b""  # of a line, which the next call of `events` may have to finish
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        atexit.unregister(self.kill)
        for stream in (self._process.stdin, self._process.stdout, self._log):
            if stream:
                stream.close()

    def ask(self, request: Any) -> None:
        assert self._process.stdin
        line = json.dumps(request).encode() + b"\n"
        with suppress(BrokenPipeError):
            while line:
                line = line[self._process.stdin.write(line) :]

    def ask_to_stop(self) -> None:
        self.ask(None)

    def kill(self) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def events(self) -> Iterator[Event]:
        """What the child sends, until it ends. Raises if it ends badly."""
        for line in self._lines():
            event = json.loads(line)
            raise_if_error(event)
            if event["kind"] != "alive":
                yield event
        if status := self._process.wait():
            kind = InterruptionError if status < 0 else BertsmithError
            raise kind(f"{self.title} {_ending(status)}.{self.last_lines()}")

    def last_lines(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), 8000, max(0, size - 8000)).decode(errors="replace")
        lines = tail.strip().splitlines()[-_LAST_LINES:]
        return "\n  ".join([" Its last lines:", *lines]) if lines else ""

    def _lines(self) -> Iterator[bytes]:
        assert self._process.stdout
        with selectors.DefaultSelector() as selector:
            selector.register(self._process.stdout, selectors.EVENT_READ)
            # Asked twice: if this process was suspended, the first wait ends without a look.
            while selector.select(self.silence) or selector.select(0):
                if not (chunk := self._process.stdout.read(65536)):
                    return
                *lines, self._rest = (self._rest + chunk).split(b"\n")
                yield from lines
        raise InterruptionError(
            f"{self.title} has been silent for {self.silence:g} s.{self.last_lines()}"
        )


def raise_if_error(event: Event) -> None:
    if event["kind"] == "error":
        kinds = {kind.__name__: kind for kind in (InputError, InterruptionError)}
        raise kinds.get(event["type"], BertsmithError)(event["message"])


def error_event(error: BertsmithError) -> Event:
    kind = next(
        (k for k in (InputError, InterruptionError) if isinstance(error, k)), BertsmithError
    )
    return {"kind": "error", "message": str(error), "type": kind.__name__}


def serve(work: Callable[[Any, Send], None]) -> None:
    """The child's side: do the work, report its errors, and exit."""
    channel, sending = os.fdopen(os.dup(1), "w", buffering=1), threading.Lock()
    os.dup2(2, 1)  # whatever a library prints goes to the log, not among the events

    def send(event: Event) -> None:
        with sending:
            channel.write(json.dumps(event) + "\n")

    def beat() -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            send({"kind": "alive"})

    for task in (_follow_parent, beat):
        threading.Thread(target=task, daemon=True).start()
    status = 1
    try:
        with os.fdopen(int(sys.argv[1]), "rb") as file:
            request = json.load(file)
        with full_disk_explained():
            work(request, send)
        status = 0
    except BertsmithError as error:
        send(error_event(error))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)  # a framework's orderly shutdown takes seconds and saves nothing


def _follow_parent() -> None:
    for line in open(0, "rb", closefd=False):  # noqa: SIM115
        if line == b"null\n":
            stop_requested.set()
        elif line.endswith(b"\n"):
            further_requests.put(json.loads(line))
    os.killpg(os.getpid(), signal.SIGKILL)  # with any helper processes, such as a compiler's


def _ending(status: int) -> str:
    if status > 0:
        return f"failed with status {status}"
    hint = ", as happens when memory runs out" if -status == signal.SIGKILL else ""
    return f"was ended by {signal.Signals(-status).name}{hint}"
