"""Errors in a pool's set-up. A run stops at the first; a dry run lists them all."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from bertsmith.errors import InputError

_collected: ContextVar[list[str] | None] = ContextVar("setup_errors", default=None)


def raise_or_collect(message: str) -> None:
    error, collected = InputError(message), _collected.get()
    if collected is None:
        raise error
    if str(error) not in collected:
        collected.append(str(error))


@contextmanager
def collect_setup_errors() -> Iterator[list[str]]:
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
