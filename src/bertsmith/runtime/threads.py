"""Independent work side by side."""

import contextvars
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, as_completed, wait
from functools import partial
from typing import TypeVar

Value = TypeVar("Value")

# In a thread of `in_turns`: the job's name, and what it is to raise at its next chance.
job_name: contextvars.ContextVar[str] = contextvars.ContextVar("job_name", default="")
_pending: contextvars.ContextVar[list[BaseException]] = contextvars.ContextVar("pending")


def side_by_side(jobs: Mapping[str, Callable[[], Value]]) -> dict[str, Value]:
    """Run each job in a thread, and raise the first failure at once.

    An executor's threads would make Ctrl-C, or one job's error, wait for a long download.
    """
    futures = {name: _started(job) for name, job in jobs.items()}
    for future in as_completed(futures.values()):
        future.result()
    return {name: future.result() for name, future in futures.items()}


def in_turns(jobs: Mapping[str, Callable[[], Value]], width: int, grace: float) -> list[Value]:
    """Run the jobs in their order, `width` at a time.

    Only the main thread hears Ctrl-C or a cancellation. It passes that on through `heed`, and gives
    the jobs `grace` seconds to save their work and call off their machines.
    """
    waiting, done = list(jobs.items())[::-1], dict[str, Value]()
    inboxes: list[list[BaseException]] = [[] for _ in range(width)]
    taking = threading.Lock()

    def work(inbox: list[BaseException]) -> None:
        _pending.set(inbox)
        while True:
            with taking:
                if not waiting:
                    return
                name, job = waiting.pop()
            job_name.set(name)
            done[name] = job()

    futures = [_started(partial(work, inbox)) for inbox in inboxes]
    try:
        for future in as_completed(futures):
            future.result()
    except BaseException as stop:
        with taking:
            waiting.clear()
        for inbox in inboxes:
            inbox.append(stop if not isinstance(stop, Exception) else KeyboardInterrupt())
        wait(futures, grace)
        raise
    return [done[name] for name in jobs]


def heed() -> None:
    """For loops that wait on long work."""
    if inbox := _pending.get([]):
        raise inbox.pop()


def _started(job: Callable[[], Value]) -> Future[Value]:
    future: Future[Value] = Future()

    def run() -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    context = contextvars.copy_context()  # keeps log lines with their Prefect run
    threading.Thread(target=context.run, args=(run,), daemon=True).start()
    return future
