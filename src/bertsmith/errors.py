"""The errors that bertsmith reports with a message and no traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from bertsmith.redaction import redact_text


class BertsmithError(Exception):
    """A failure whose message gives the cause and the fix. The command exits with 1."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(redact_text(arg) if isinstance(arg, str) else arg for arg in args))


class InputError(BertsmithError):
    """The recipe, data or model cannot be used as given. The command exits with 2."""


class InterruptionError(BertsmithError):
    """The work was stopped, or lost a process or a machine. A retry may succeed."""


def did_you_mean(wrong: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known name, or "" when none is close."""
    by_casefold = {name.casefold(): name for name in known}
    closest = difflib.get_close_matches(wrong.casefold(), by_casefold, n=1, cutoff=0.6)
    return f" Did you mean {by_casefold[closest[0]]!r}?" if closest else ""


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_list(items: Iterable[object], limit: int = 8) -> str:
    """The first few items, quoted, and a count of the rest."""
    quoted = [repr(item if len(str(item)) <= 40 else f"{str(item)[:40]}…") for item in items]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def is_out_of_space(error: BaseException | None) -> bool:
    """By its message, because safetensors, Arrow and SQLite each have errors of their own."""
    if error is None:
        return False
    messages = "No space left on device", "Disk quota exceeded", "database or disk is full"
    return any(text in str(error) for text in messages) or is_out_of_space(error.__cause__)


def disk_full_error(location: object) -> BertsmithError:
    return BertsmithError(
        f"The disk is full: no space is left for {location}. Free some, for instance with "
        "`bertsmith store clean`, and run again. Finished steps and checkpoints are kept."
    )


@contextmanager
def translate_disk_full() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, BertsmithError) or not is_out_of_space(error):
            raise
        location = getattr(error, "filename2", None) or getattr(error, "filename", None)
        raise disk_full_error(location or "the store, the output or temporary files") from error
