"""Tell a token from a reference to one, and keep tokens out of what is shown or stored."""

import re
from collections.abc import Mapping
from typing import Any

from bertsmith.redaction import has_secret, shown

REFERENCE = re.compile(r"\$\{(\w+)\}")


def holds_token(location: str) -> bool:
    """Whether an address has a password or signature written out, and not as ${NAME}."""
    return has_secret(REFERENCE.sub("", location))


def is_block_name(text: Any) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r"[a-z0-9-]+", text))


def masked(values: Any, key: str = "") -> Any:
    """A flow's parameters as the server may keep them."""
    if isinstance(values, Mapping):
        if key == "secrets":
            return {name: text if is_block_name(text) else "***" for name, text in values.items()}
        return {name: masked(value, name) for name, value in values.items()}
    if isinstance(values, list):
        return [masked(value) for value in values]
    return shown(values) if isinstance(values, str) and holds_token(values) else values
