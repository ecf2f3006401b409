"""Call a module's `run` in a child process, so that the caller imports none of what it needs."""

import logging
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from bertsmith.runtime.child_process import ChildProcess, SendEvent, child_main


def call(title: str, module: str, request: Any, env: Mapping[str, str] | None = None) -> Any:
    """The request and the result are JSON. The child's log lines and errors come out here."""
    with ChildProcess(title, __name__, [module, request], env) as child:
        for event in child.events():
            if event["kind"] == "log":
                logging.getLogger(event["logger"]).log(event["level"], "%s", event["message"])
    return event["result"]


def _work(job: Any, send: SendEvent) -> None:
    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            origin = {"logger": record.name, "level": record.levelno}
            send({"kind": "log", "message": record.getMessage(), **origin})

    logging.getLogger("bertsmith").addHandler(Forward())
    logging.getLogger("bertsmith").setLevel(logging.INFO)
    module, request = job
    send({"kind": "result", "result": import_module(module).run(request)})


if __name__ == "__main__":
    child_main(_work)
