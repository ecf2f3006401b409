"""From tags to entities, whether they are IO, IOB1, BIO, BIOES or BILOU."""

import re
from collections.abc import Sequence

PREFIXED_TAG = re.compile(r"([BIESLUM])[-_](.+)")
_PREFIXES = {"L": "E", "U": "S", "M": "I"}


def split_tag(tag: str) -> tuple[str, str]:
    """B, I, E or S, and the entity's type. Both are empty outside an entity."""
    if tag in ("O", "o", "0", "_", "-", ""):
        return "", ""
    if tag in ("B", "I"):
        return tag, "entity"
    found = PREFIXED_TAG.fullmatch(tag)
    return (_PREFIXES.get(found[1], found[1]), found[2]) if found else ("I", tag)


def decode_tags(tags: Sequence[str]) -> list[tuple[int, int, str]]:
    """Each entity's first and last index and its type. As in conlleval, an I may begin one."""
    entities: list[tuple[int, int, str]] = []
    open_type = ""
    for index, (prefix, name) in enumerate(map(split_tag, tags)):
        if name and name == open_type and prefix in "IE":
            entities[-1] = entities[-1][0], index, name
        elif name:
            entities.append((index, index, name))
        open_type = name if prefix in "BI" else ""
    return entities
