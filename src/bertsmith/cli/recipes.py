"""A recipe from a command's source, flags and `--set`s."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bertsmith.errors import InputError, did_you_mean
from bertsmith.pools.ready import ready_files
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import NO_DATA
from bertsmith.recipe.small import small_settings, value_of
from bertsmith.recipe.text import assign, parse_setting, read_values

log = logging.getLogger(__name__)


def recipe_from(
    source: str,
    flags: Mapping[str, Any],
    settings: Sequence[str] | None,
    small: bool = False,
    use_output: bool = True,
) -> Recipe:
    if source not in ("-", NO_DATA) and not Path(source).exists():
        source = _ready_or_not(source)
    is_recipe = source.lower().endswith((".yaml", ".yml"))
    values = read_values(Path(source).expanduser()) if is_recipe else {"data": {"train": source}}
    if not use_output:
        values.pop("output", None)  # that folder is for the recipe's own model
    given = {key: value for key, value in flags.items() if value is not None}
    given |= dict(map(parse_setting, settings or ()))
    for key, value in given.items():
        assign(values, key, value)
    recipe = Recipe._from_values(values)
    if not small:
        return recipe

    # What is typed beside --small is meant for the trial.
    replaced = {key: value for key, value in small_settings(recipe).items() if key not in given}
    if "compute.pool" in given and recipe.compute.pool != "local":  # a trial of that pool
        replaced = {key: x for key, x in replaced.items() if not key.startswith("compute.")}
        replaced.pop("train.precision", None)
    changes = [
        f"{key} {_shown(value_of(recipe, key))} -> {_shown(new)}" for key, new in replaced.items()
    ]
    log.info("--small replaces: %s.", "; ".join(changes) or "nothing")
    for key, value in replaced.items():
        assign(values, key, value)
    return Recipe._from_values(values)


def _ready_or_not(source: str) -> str:
    ready = ready_files()
    if (
        source not in ready
        and re.fullmatch(r"[\w-]+", source)
        and (near := did_you_mean(source, ready))
    ):
        raise InputError(f"There is no file or ready recipe {source!r}.{near}")
    return str(ready.get(source, source))


def _shown(value: Any) -> str:
    return "default" if value is None else str(value)
