"""The errors that bertsmith explains in words, without a traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from bertsmith.redaction import redacted


class BertsmithError(Exception):
    """A failure whose message says all there is to say. The command exits with 1."""

    def __init__(self, *parts: object) -> None:
        super().__init__(*(redacted(part) if isinstance(part, str) else part for part in parts))


class InputError(BertsmithError):
    """The recipe, data or model cannot be used as given. The command exits with 2."""


class InterruptionError(BertsmithError):
    """The work was stopped, or lost a process or a machine. Starting it again may well succeed."""


def did_you_mean(wrong: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known name, or nothing when none is near."""
    by_fold = {name.casefold(): name for name in known}
    near = difflib.get_close_matches(wrong.casefold(), by_fold, n=1, cutoff=0.6)
    return f" Did you mean {by_fold[near[0]]!r}?" if near else ""


def listed(items: Iterable[object], most: int = 8) -> str:
    """The first few items, quoted, and a count of the rest."""
    shown = [repr(item if len(str(item)) <= 40 else f"{str(item)[:40]}…") for item in items]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def is_out_of_space(error: BaseException | None) -> bool:
    """By its words, because safetensors, Arrow and SQLite each have errors of their own."""
    if error is None:
        return False
    words = "No space left on device", "Disk quota exceeded", "database or disk is full"
    return any(text in str(error) for text in words) or is_out_of_space(error.__cause__)


def full_disk(place: object) -> BertsmithError:
    return BertsmithError(
        f"The disk is full: no space is left for {place}. Free some, with `bertsmith store clean` "
        "or otherwise, and run again. Finished steps and checkpoints are kept."
    )


@contextmanager
def full_disk_explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, BertsmithError) or not is_out_of_space(error):
            raise
        place = getattr(error, "filename2", None) or getattr(error, "filename", None)
        raise full_disk(place or "the store, the output or temporary files") from error
