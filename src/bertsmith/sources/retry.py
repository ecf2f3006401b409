"""Retry transient network errors with back-off, and explain the permanent ones."""

import logging
import re
from collections.abc import Callable
from typing import TypeVar

import tenacity

from bertsmith.errors import BertsmithError, InputError

Value = TypeVar("Value")

ATTEMPTS = 5
FIRST_WAIT_SECONDS = 0.5
MAX_WAIT_SECONDS = 300  # the hub counts requests in windows of five minutes

log = logging.getLogger(__name__)

# By name, because httpx, the hub's client and each cloud's have their own hierarchy.
_TRANSIENT_ERRORS = {
    "ClientError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteDownloadError",
    "LocalEntryNotFoundError",
    "RequestError",
    "ServiceRequestError",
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

    def log_retry(state: tenacity.RetryCallState) -> None:
        cause = _describe(state.outcome.exception() if state.outcome else None)
        log.info("%s: %s. Trying again in %.1f s.", title, cause, state.upcoming_sleep)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_transient),
        stop=tenacity.stop_after_attempt(attempts),
        wait=_wait_seconds,
        before_sleep=log_retry,
        reraise=True,
    )
    try:
        return retrying(call)
    except Exception as error:
        if is_transient(error):
            raise UnreachableError(f"Cannot reach {title}: {_describe(error)}.") from None
        if _http_status(error) or isinstance(error, FileNotFoundError | PermissionError):
            raise InputError(f"Cannot get {title}: {_describe(error)}. {fix}") from None
        raise


def _http_status(error: BaseException | None) -> int | None:
    response = getattr(error, "response", None)
    status = getattr(response, "status_code", getattr(error, "code", None))
    if isinstance(response, dict):  # botocore
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status if isinstance(status, int) else None


def is_transient(error: BaseException) -> bool:
    if status := _http_status(error):
        return status in (408, 425, 429) or status >= 500
    # The hub's client reports a short file, and a failed transfer from Xet, only in its message.
    incomplete = re.search("Consistency check failed|CAS Client Error", str(error)) is not None
    return incomplete or any(base.__name__ in _TRANSIENT_ERRORS for base in type(error).__mro__)


def _describe(error: BaseException | None) -> str:
    if status := _http_status(error):
        return f"the server answered {status}"
    if isinstance(error, FileNotFoundError) and not is_transient(error):
        return "it does not exist"
    return (str(error).splitlines() or [type(error).__name__])[0].rstrip(".")


def _wait_seconds(state: tenacity.RetryCallState) -> float:
    response = getattr(state.outcome.exception() if state.outcome else None, "response", None)
    headers = getattr(response, "headers", {})
    rate_limit = re.search(r"\br=0;\s*t=(\d+)", headers.get("RateLimit", ""))  # the hub's header
    retry_after = rate_limit[1] if rate_limit else str(headers.get("Retry-After", ""))
    backoff = FIRST_WAIT_SECONDS * 2.0 ** (state.attempt_number - 1)
    return min(max(backoff, int(retry_after) if retry_after.isdecimal() else 0), MAX_WAIT_SECONDS)
