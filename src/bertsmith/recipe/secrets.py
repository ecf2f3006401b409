"""Tell a secret from a reference to one, and keep secrets out of what is shown or stored."""

import re
from collections.abc import Mapping
from typing import Any

from bertsmith.redaction import has_secret, redact_url

VARIABLE_REFERENCE = re.compile(r"\$\{(\w+)\}")


def has_literal_secret(location: str) -> bool:
    """Whether a URL has a literal password or signature, rather than a ${NAME} reference."""
    return has_secret(VARIABLE_REFERENCE.sub("", location))


def is_block_name(text: Any) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r"[a-z0-9-]+", text))


def mask_secrets(values: Any, key: str = "") -> Any:
    """A flow's parameters without their secrets, so that the server may store them."""
    if isinstance(values, Mapping):
        if key == "secrets":
            return {name: text if is_block_name(text) else "***" for name, text in values.items()}
        return {name: mask_secrets(value, name) for name, value in values.items()}
    if isinstance(values, list):
        return [mask_secrets(value) for value in values]
    return redact_url(values) if isinstance(values, str) and has_literal_secret(values) else values
