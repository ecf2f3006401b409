"""Call a module's `run` in a child process, so that the caller imports none of what it needs."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from bertsmith.runtime.child_process import ChildProcess, SendEvent, child_main


def call(title: str, module: str, request: Any, env: Mapping[str, str] | None = None) -> Any:
    """The request and the result are JSON. The child's log lines and errors come out here."""
    with ChildProcess(title, module, request, env) as child:
        for event in child.events():
            if event["kind"] == "log":
                logging.getLogger(event["logger"]).log(event["level"], "%s", event["message"])
    return event["result"]


def serve_call(run: Callable[[Any], Any]) -> None:
    """The child's side."""

    def work(request: Any, send: SendEvent) -> None:
        class Forward(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                origin = {"logger": record.name, "level": record.levelno}
                send({"kind": "log", "message": record.getMessage(), **origin})

        logging.getLogger("bertsmith").addHandler(Forward())
        logging.getLogger("bertsmith").setLevel(logging.INFO)
        send({"kind": "result", "result": run(request)})

    child_main(work)
