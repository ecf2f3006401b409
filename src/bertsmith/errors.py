"""The errors that bertsmith explains in words, without a traceback."""

import difflib
from collections.abc import Iterable


class BertsmithError(Exception):
    """A failure whose message says all there is to say. The command exits with 1."""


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
