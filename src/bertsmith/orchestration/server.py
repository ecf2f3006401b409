"""Reach the configured Prefect server or a running `bertsmith up`, or start a temporary one."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import httpx
from prefect import get_client
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.exceptions import TerminationSignal
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from bertsmith.errors import BertsmithError
from bertsmith.redaction import redact_url
from bertsmith.runtime.proxies import bypass_proxy
from bertsmith.runtime.running_up import RunningUp, attached, find_up
from bertsmith.runtime.threads import run_parallel
from bertsmith.store import Store


def bypass_proxy_for_server() -> None:
    if url := get_current_settings().api.url:
        with suppress(ValueError):  # a mistyped address, which connecting will name
            bypass_proxy(url)


@contextmanager
def use_running_up() -> Iterator[None]:
    """Use this machine's `bertsmith up`, unless a server is configured or PREFECT_API_URL is ""."""
    with ExitStack() as stack:
        configured = get_current_settings().api.url or "PREFECT_API_URL" in os.environ
        if not configured and not FlowRunContext.get() and (up := find_up(Store().root.uri)):
            bypass_proxy(up.url)
            if stack.enter_context(attached(up)) and _accepts_us(api := f"{up.url}/api"):
                stack.enter_context(temporary_settings({PREFECT_API_URL: api}))
                stack.callback(_flush_if_stopping, up)
        yield


def _flush_if_stopping(up: RunningUp) -> None:
    """Logs and events are sent in the background, and would be retried for minutes."""
    if find_up(up.store) != up:
        logging.getLogger("EventsWorker").setLevel(logging.ERROR)  # it warns of every wait
        APILogWorker.drain_all()
        EventsWorker.drain_all()


def _accepts_us(api: str) -> bool:
    """It may want a password."""
    login = get_current_settings().api.auth_string
    auth = login.get_secret_value().partition(":")[::2] if login else None
    with suppress(httpx.TransportError):
        return httpx.get(f"{api}/hello", auth=auth, trust_env=False, timeout=30).is_success
    return False


def connect() -> None:
    bypass_proxy_for_server()
    url = get_current_settings().api.url

    def start() -> None:
        # The server inherits this thread's mask, so Ctrl-C leaves it up to record the run's end.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        if not url and get_current_settings().server.ephemeral.enabled:
            from bertsmith.orchestration import temporary_server

            temporary_server.start()
        with get_client(sync_client=True) as client:
            client.hello().raise_for_status()

    try:
        run_parallel({"server": start})
    except Exception as error:
        if isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 403):
            raise _rejection_error(error.response) from None
        if not url:
            raise BertsmithError(f"Prefect's temporary server did not start: {error}") from None
        raise BertsmithError(
            f"Cannot reach the Prefect server at {redact_url(url)}: {str(error).rstrip('.')}. "
            "Start it, or correct PREFECT_API_URL, which usually ends in /api. A local run needs "
            "none."
        ) from None


@contextmanager
def explain_prefect_errors() -> Iterator[None]:
    """Turn SIGTERM and the HTTP errors of Prefect's client into a BertsmithError."""
    try:
        yield
    except TerminationSignal:
        raise BertsmithError("Terminated. Finished steps are kept for the next run.") from None
    except httpx.HTTPError as error:  # every other client's errors have been converted already
        if isinstance(error, httpx.HTTPStatusError) and error.response.is_client_error:
            raise _rejection_error(error.response) from None
        raise BertsmithError(
            f"Lost the Prefect server: {str(error).partition(chr(10))[0] or type(error).__name__}. "
            "Run again once it is back; finished steps and checkpoints are kept."
        ) from None


def _rejection_error(response: httpx.Response) -> BertsmithError:
    reason = response.reason_phrase
    with suppress(ValueError, LookupError, TypeError):
        reason = str(response.json()["detail"])[:300].rstrip(".")
    return BertsmithError(
        f"The Prefect server refused a request ({response.status_code}): {reason}. Check "
        "PREFECT_API_AUTH_STRING, or on Prefect Cloud PREFECT_API_KEY and your plan's limits."
    )
