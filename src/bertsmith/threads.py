"""Independent work side by side."""

import contextvars
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, as_completed
from typing import TypeVar

Value = TypeVar("Value")


def side_by_side(jobs: Mapping[str, Callable[[], Value]]) -> dict[str, Value]:
    """Run each job in a thread, and raise the first failure at once.

    An executor's threads would make Ctrl-C, or one job's error, wait for a long download.
    """
    futures: dict[str, Future[Value]] = {name: Future() for name in jobs}

    def run(name: str) -> None:
        try:
            futures[name].set_result(jobs[name]())
        except BaseException as error:
            futures[name].set_exception(error)

    for name in jobs:
        context = contextvars.copy_context()  # keeps log lines with their Prefect run
        threading.Thread(target=context.run, args=(run, name), daemon=True).start()
    for future in as_completed(futures.values()):
        future.result()
    return {name: future.result() for name, future in futures.items()}
