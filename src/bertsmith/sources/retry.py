"""Retry transient network errors with back-off, and explain the permanent ones."""

import logging
import re
import time
from collections.abc import Callable
from typing import TypeVar

from bertsmith.errors import BertsmithError, InputError

Value = TypeVar("Value")

ATTEMPTS = 5
FIRST_WAIT_SECONDS = 0.5
MAX_WAIT_SECONDS = 300  # the hub counts requests in windows of five minutes

log = logging.getLogger(__name__)

# By name, because httpx, the hub's client and gcsfs's each have their own hierarchy.
_TRANSIENT_ERRORS = {
    "ClientError",
    "ConnectionError",
    "IncompleteDownloadError",
    "LocalEntryNotFoundError",
    "RequestError",
    "TimeoutError",
    "TransportError",
}


class IncompleteDownloadError(Exception):
    """A download ended before the end of the file."""


class UnreachableError(BertsmithError):
    """A source did not respond, so whether it exists is unknown."""


def with_retries(
    call: Callable[[], Value], title: str, fix: str, attempts: int = ATTEMPTS
) -> Value:
    """`fix` is the advice to give if the error is permanent, such as a 404."""
    for attempt in range(attempts):
        try:
            return call()
        except Exception as error:
            cause = _describe(error)
            if not _is_transient(error):
                if _http_status(error) or isinstance(error, FileNotFoundError | PermissionError):
                    raise InputError(f"Cannot get {title}: {cause}. {fix}") from None
                raise
            if attempt + 1 < attempts:
                wait = _wait_seconds(error, attempt)
                log.info("%s: %s. Trying again in %.1f s.", title, cause, wait)
                time.sleep(wait)
    raise UnreachableError(f"Cannot reach {title}: {cause}.")


def _http_status(error: Exception) -> int | None:
    status = getattr(getattr(error, "response", None), "status_code", getattr(error, "code", None))
    return status if isinstance(status, int) else None


def _is_transient(error: Exception) -> bool:
    if status := _http_status(error):
        return status in (408, 425, 429) or status >= 500
    # The hub's client reports a short file, and a failed transfer from Xet, only in its message.
    incomplete = re.search("Consistency check failed|CAS Client Error", str(error)) is not None
    return incomplete or any(base.__name__ in _TRANSIENT_ERRORS for base in type(error).__mro__)


def _describe(error: Exception) -> str:
    if status := _http_status(error):
        return f"the server answered {status}"
    if isinstance(error, FileNotFoundError) and not _is_transient(error):
        return "it does not exist"
    return (str(error).splitlines() or [type(error).__name__])[0].rstrip(".")


def _wait_seconds(error: Exception, attempt: int) -> float:
    headers = getattr(getattr(error, "response", None), "headers", {})
    rate_limit = re.search(r"\br=0;\s*t=(\d+)", headers.get("RateLimit", ""))  # the hub's header
    retry_after = rate_limit[1] if rate_limit else str(headers.get("Retry-After", ""))
    backoff = FIRST_WAIT_SECONDS * 2.0**attempt
    return min(max(backoff, int(retry_after) if retry_after.isdecimal() else 0), MAX_WAIT_SECONDS)
