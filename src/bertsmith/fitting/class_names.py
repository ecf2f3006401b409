"""A class's name as one more example of it, which counts for much when it has only a few."""

import re
from collections.abc import Sequence

_WORD = re.compile(r"[^\W\d_]+")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
# These say nothing of a text.
_PLACEHOLDERS = {"label", "class", "category", "cat", "topic", "cluster", "intent", "type"}
_PLACEHOLDERS |= {"true", "false", "yes", "other", "none", "unknown", "misc"}


def names_as_texts(classes: Sequence[str]) -> dict[str, str]:
    """By class: `card_arrival` is "card arrival". Empty unless most names are words."""
    texts = {name: _as_text(name) for name in classes}
    stems = {name: tuple(_WORD.findall(text.casefold())) for name, text in texts.items()}
    meaningful = {name: text for name, text in texts.items() if _has_word(stems[name])}
    # Names that differ only in a number, such as team_1 and team_2, are codes.
    distinct = len({stems[name] for name in meaningful})
    return meaningful if distinct > max(1, len(classes) / 2) else {}


def _as_text(name: str) -> str:
    return " ".join(re.sub(r"[_./:|>-]", " ", _CAMEL_CASE.sub(" ", name)).split())


def _has_word(words: Sequence[str]) -> bool:
    # Two characters are a word in Chinese, and in Latin script rather a code.
    return any(len(x) >= (3 if x.isascii() else 2) and x not in _PLACEHOLDERS for x in words)
