"""From tags to entities, whether they are IO, IOB1, BIO, BIOES or BILOU."""

import re
from collections.abc import Sequence

PREFIXED = re.compile(r"([BIESLUM])[-_](.+)")
_PREFIXES = {"L": "E", "U": "S", "M": "I"}


def parts_of(tag: str) -> tuple[str, str]:
    """B, I, E or S, and the entity's type. Both are empty outside an entity."""
    if tag in ("O", "o", "0", "_", "-", ""):
        return "", ""
    if tag in ("B", "I"):
        return tag, "entity"
    found = PREFIXED.fullmatch(tag)
    return (_PREFIXES.get(found[1], found[1]), found[2]) if found else ("I", tag)


def entities_in(tags: Sequence[str]) -> list[tuple[int, int, str]]:
    """Each one's first and last place and its type. As in CoNLL's scorer, an I may begin one."""
    entities: list[tuple[int, int, str]] = []
    still_open = ""
    for place, (prefix, name) in enumerate(map(parts_of, tags)):
        if name and name == still_open and prefix in "IE":
            entities[-1] = entities[-1][0], place, name
        elif name:
            entities.append((place, place, name))
        still_open = name if prefix in "BI" else ""
    return entities
