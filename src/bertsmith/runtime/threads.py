"""Run independent jobs in threads, with prompt failure and cooperative cancellation."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, as_completed, wait
from contextvars import ContextVar, copy_context
from functools import partial
from typing import TypeVar

Value = TypeVar("Value")

# In a thread of `run_queued`: the job's name, and the cancellation that it has yet to raise.
job_name: ContextVar[str] = ContextVar("job_name", default="")
_cancellations: ContextVar[list[BaseException]] = ContextVar("cancellations")


def run_parallel(jobs: Mapping[str, Callable[[], Value]]) -> dict[str, Value]:
    """Run each job in a thread, and raise the first failure at once.

    A ThreadPoolExecutor joins its threads at exit, which would make Ctrl-C, or one job's error,
    wait for a long download.
    """
    futures = {name: _submit(job) for name, job in jobs.items()}
    for future in as_completed(futures.values()):
        future.result()
    return {name: future.result() for name, future in futures.items()}


def run_queued(jobs: Mapping[str, Callable[[], Value]], threads: int, grace: float) -> list[Value]:
    """Run the jobs in their order, `threads` at a time.

    Only the main thread gets Ctrl-C or a cancellation. It passes that on through
    `raise_if_cancelled`, and gives the jobs `grace` seconds to save and to cancel remote work.
    """
    queued, results = list(jobs.items())[::-1], dict[str, Value]()
    inboxes: list[list[BaseException]] = [[] for _ in range(threads)]
    queue_lock = threading.Lock()

    def work(inbox: list[BaseException]) -> None:
        _cancellations.set(inbox)
        while True:
            with queue_lock:
                if not queued:
                    return
                name, job = queued.pop()
            job_name.set(name)
            results[name] = job()

    futures = [_submit(partial(work, inbox)) for inbox in inboxes]
    try:
        for future in as_completed(futures):
            future.result()
    except BaseException as error:
        with queue_lock:
            queued.clear()
        for inbox in inboxes:
            inbox.append(KeyboardInterrupt() if isinstance(error, Exception) else error)
        wait(futures, grace)
        raise
    return [results[name] for name in jobs]


def raise_if_cancelled() -> None:
    """For loops that wait on long work."""
    if inbox := _cancellations.get([]):
        raise inbox.pop()


def _submit(job: Callable[[], Value]) -> Future[Value]:
    future: Future[Value] = Future()

    def run() -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    context = copy_context()  # keeps log lines with their Prefect run
    threading.Thread(target=context.run, args=(run,), daemon=True).start()
    return future
