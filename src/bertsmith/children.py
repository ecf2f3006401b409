"""Child processes that report in JSON lines and never outlive their parent.

A child has its own session, so Ctrl-C reaches only the parent, which then ends it. It also holds
a pipe from the parent and exits when that closes, which covers a parent that is killed outright.
"""

import atexit
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from bertsmith.errors import BertsmithError, InputError

Event = dict[str, Any]
Send = Callable[[Event], None]

_LAST_LINES = 15


class Child:
    """Runs `module`, whose main part calls `serve`, on one JSON request."""

    def __init__(
        self, title: str, module: str, request: Any, environment: Mapping[str, str] | None = None
    ) -> None:
        self.title = title
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed on exit)
        self._process = subprocess.Popen(
            # -P keeps the working folder off the path: a user's tokenize.py would break imports.
            [sys.executable, "-P", "-m", module, json.dumps(request)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **(environment or {})},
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

    def kill(self) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def events(self) -> Iterator[Event]:
        """What the child sends, until it ends. Raises if it ends badly."""
        for line in self._process.stdout or ():
            if not line.endswith(b"\n"):
                break
            event = json.loads(line)
            if event["kind"] == "error":
                raise (InputError if event["input"] else BertsmithError)(event["message"])
            yield event
        if status := self._process.wait():
            raise BertsmithError(f"{self.title} {_ending(status)}.{self.last_lines()}")

    def last_lines(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), 8000, max(0, size - 8000)).decode(errors="replace")
        lines = tail.strip().splitlines()[-_LAST_LINES:]
        return "\n  ".join([" Its last lines:", *lines]) if lines else ""


def serve(work: Callable[[Any, Send], None]) -> None:
    """The child's side: do the work, report its errors, and exit."""
    channel = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints goes to the log, not among the events
    threading.Thread(target=_exit_with_parent, daemon=True).start()

    def send(event: Event) -> None:
        channel.write(json.dumps(event) + "\n")

    try:
        work(json.loads(sys.argv[1]), send)
    except BertsmithError as error:
        send({"kind": "error", "message": str(error), "input": isinstance(error, InputError)})
        os._exit(1)
    os._exit(0)  # a framework's orderly shutdown takes seconds and saves nothing


def _exit_with_parent() -> None:
    while os.read(0, 1):
        pass
    os._exit(1)


def _ending(status: int) -> str:
    if status > 0:
        return f"failed with status {status}"
    hint = ", as happens when memory runs out" if -status == signal.SIGKILL else ""
    return f"was ended by {signal.Signals(-status).name}{hint}"
