"""A recipe's secrets: expand ${NAME} for a run, and keep them out of what is shown or stored."""

import re
from collections.abc import Mapping
from typing import Any

from bertsmith.errors import InputError
from bertsmith.recipe.schema import Recipe, is_block_name
from bertsmith.redaction import has_secret, redact_url
from bertsmith.runtime import environment

_VARIABLE_REFERENCE = re.compile(r"\$\{(\w+)\}")


def has_literal_secret(location: str) -> bool:
    """Whether a URL has a literal password or signature, rather than a ${NAME} reference."""
    return has_secret(_VARIABLE_REFERENCE.sub("", location))


def mask_secrets(values: Any, key: str = "") -> Any:
    """A flow's parameters without their secrets, so that the server may store them."""
    if isinstance(values, Mapping):
        if key == "secrets":
            return {name: text if is_block_name(text) else "***" for name, text in values.items()}
        return {name: mask_secrets(value, name) for name, value in values.items()}
    if isinstance(values, list):
        return [mask_secrets(value) for value in values]
    return redact_url(values) if isinstance(values, str) and has_literal_secret(values) else values


def expand_variables(recipe: Recipe) -> Recipe:
    changes = {}
    for key, url in recipe._locations().items():
        if "://" not in url:
            continue
        for name in _VARIABLE_REFERENCE.findall(url):
            if not environment.get(name):
                raise InputError(
                    f"{key} uses ${{{name}}}, which is not set. Set it in the environment where "
                    "the flow runs, or name a Secret block for it under `secrets`."
                )
        changes[key] = _VARIABLE_REFERENCE.sub(lambda match: environment.get(match[1]), url)
        if not url.startswith(("http://", "https://")) and has_secret(changes[key]):
            raise InputError(
                f"{key} is {redact_url(changes[key])} with a password or signature, which only an "
                "https:// address can have. Use a path, https://, gs:// or hf://datasets/."
            )
    return recipe._with_overrides(changes)


def strip_secrets(recipe: Recipe) -> Recipe:
    redacted = {key: redact_url(url) for key, url in recipe._locations().items()}
    return recipe._with_overrides(redacted)
