"""Environment variables as one run sees them: its own secrets, over those of the process.

Secrets stay out of os.environ, where flows in other threads and the user's own code would see them.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

# Telemetry switches. Each is read once, when its library loads. Child processes inherit them.
OPT_OUT_VARIABLES = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}

_secrets: ContextVar[Mapping[str, str]] = ContextVar("secrets", default=MappingProxyType({}))


def get(name: str) -> str:
    """Empty when it is not set."""
    return _secrets.get().get(name, os.environ.get(name, ""))


def get_secret(*names: str) -> str | None:
    """The first of these among the run's secrets. For libraries that would read os.environ."""
    return next(filter(None, map(_secrets.get().get, names)), None)


def variables() -> dict[str, str]:
    return {**os.environ, **_secrets.get()}


@contextmanager
def use_secrets(secrets: Mapping[str, str]) -> Iterator[None]:
    token = _secrets.set({**_secrets.get(), **secrets})
    try:
        yield
    finally:
        _secrets.reset(token)


def disable_telemetry() -> None:
    """A value that is already set wins."""
    for name, value in OPT_OUT_VARIABLES.items():
        os.environ.setdefault(name, value)
