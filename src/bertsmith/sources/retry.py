"""Tell a passing fault from a final answer, and retry only the first."""

import logging
import re
from collections.abc import Callable
from typing import TypeVar

import tenacity

from bertsmith.errors import BertsmithError, InputError

Value = TypeVar("Value")

ATTEMPTS = 5
FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 300  # the hub counts requests in windows of five minutes

log = logging.getLogger(__name__)

# By name, because httpx, the hub's client and gcsfs's each have their own hierarchy.
_PASSING = {
    "ClientError",
    "ConnectionError",
    "CutOffError",
    "LocalEntryNotFoundError",
    "RequestError",
    "TimeoutError",
    "TransportError",
}


class CutOffError(Exception):
    """A download ended before the whole file had come."""


class UnreachableError(BertsmithError):
    """A source that may well exist did not answer."""


def with_retries(
    call: Callable[[], Value], title: str, fix: str, attempts: int = ATTEMPTS
) -> Value:
    """Call, backing off after each passing fault. `fix` is the advice when the answer is no."""

    def announce(state: tenacity.RetryCallState) -> None:
        cause = _cause(state.outcome.exception() if state.outcome else None)
        log.info("%s: %s. Trying again in %.1f s.", title, cause, state.upcoming_sleep)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_passes),
        stop=tenacity.stop_after_attempt(attempts),
        wait=_wait,
        before_sleep=announce,
        reraise=True,
    )
    try:
        return retrying(call)
    except Exception as error:
        if _passes(error):
            raise UnreachableError(f"Cannot reach {title}: {_cause(error)}.") from None
        if _status(error) or isinstance(error, FileNotFoundError | PermissionError):
            raise InputError(f"Cannot get {title}: {_cause(error)}. {fix}") from None
        raise


def _status(error: BaseException | None) -> int | None:
    status = getattr(getattr(error, "response", None), "status_code", getattr(error, "code", None))
    return status if isinstance(status, int) else None


def _passes(error: BaseException) -> bool:
    if status := _status(error):
        return status in (408, 425, 429) or status >= 500
    # The hub's client reports a short file, and a failed transfer from Xet, in words only.
    cut_short = any(text in str(error) for text in ("Consistency check failed", "CAS Client Error"))
    return cut_short or any(kind.__name__ in _PASSING for kind in type(error).__mro__)


def _cause(error: BaseException | None) -> str:
    if status := _status(error):
        return f"the server answered {status}"
    if isinstance(error, FileNotFoundError) and not _passes(error):
        return "it does not exist"
    return (str(error).splitlines() or [type(error).__name__])[0].rstrip(".")


def _wait(state: tenacity.RetryCallState) -> float:
    response = getattr(state.outcome.exception() if state.outcome else None, "response", None)
    headers = getattr(response, "headers", {})
    spent = re.search(r"\br=0;\s*t=(\d+)", headers.get("RateLimit", ""))  # the hub's way
    asked = spent[1] if spent else str(headers.get("Retry-After", ""))
    backoff = FIRST_WAIT_SECONDS * 2.0 ** (state.attempt_number - 1)
    return min(max(backoff, int(asked) if asked.isdecimal() else 0), LONGEST_WAIT_SECONDS)
