"""A recipe's secrets: expand ${NAME} for a run, and keep them out of what is shown or stored."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from bertsmith.errors import InputError
from bertsmith.recipe.schema import Recipe, is_block_name
from bertsmith.redaction import has_secret, redact_url, url_password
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
    return recipe._map_locations(_expand)


def _expand(key: str, url: str) -> str:
    if "://" not in url and not url.startswith("${"):
        return url
    for name in _VARIABLE_REFERENCE.findall(url):
        if not environment.get(name):
            raise InputError(
                f"{key} uses ${{{name}}}, which is not set. Set it in the environment where "
                "the flow runs, or name a Secret block for it under `secrets`."
            )

    def value(match: re.Match[str]) -> str:
        is_password = match[0] in url_password(url) and not url.startswith("http")
        return (
            quote(environment.get(match[1]), safe="") if is_password else environment.get(match[1])
        )

    expanded = _VARIABLE_REFERENCE.sub(value, url)
    takes_login = key.startswith("data.") and not expanded.startswith(("gs://", "s3://", "hf://"))
    if has_secret(expanded) and not (takes_login or expanded.startswith(("http://", "https://"))):
        raise InputError(
            f"{key} is {redact_url(expanded)} with a password or signature, which that kind of "
            "address cannot have. Give credentials as environment variables, or under `secrets`."
        )
    return expanded


def strip_secrets(recipe: Recipe) -> Recipe:
    stripped = recipe._map_locations(lambda _, url: redact_url(url))
    return stripped._with_overrides({"sweep.vary": mask_secrets(recipe.sweep.vary)})
