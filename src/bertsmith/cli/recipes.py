"""Build a recipe from a command's source, flags and `--set` overrides."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from bertsmith.components import POOLS
from bertsmith.errors import InputError, did_you_mean
from bertsmith.pools.ready import ready_recipe_files
from bertsmith.recipe import Recipe
from bertsmith.recipe.parsing import parse_override, read_recipe_file, set_dotted_key
from bertsmith.recipe.schema import NO_DATA
from bertsmith.recipe.small import small_overrides

log = logging.getLogger(__name__)


def build_recipe(
    source: str,
    flags: Mapping[str, object],
    overrides: Sequence[str] | None,
    small: bool = False,
    use_output: bool = True,
) -> Recipe:
    if source not in ("-", NO_DATA) and not Path(source).exists():
        source = _resolve_ready_recipe(source)
    is_recipe = source.lower().endswith((".yaml", ".yml"))
    values = read_recipe_file(source) if is_recipe else {"data": {"train": source}}
    if not use_output:
        values.pop("output", None)  # that folder is for the recipe's own model
    explicit = {key: value for key, value in flags.items() if value is not None}
    explicit |= dict(map(parse_override, overrides or ()))
    for key, value in explicit.items():
        set_dotted_key(values, key, value)
    recipe = Recipe._from_dict(values)
    if not small:
        return recipe

    # Explicit flags win over --small.
    replaced = {key: value for key, value in small_overrides(recipe).items() if key not in explicit}
    if (
        "compute.pool" in explicit and not POOLS[recipe.compute.pool].is_local
    ):  # a test run on that pool
        replaced = {key: x for key, x in replaced.items() if not key.startswith("compute.")}
        replaced.pop("train.precision", None)
    changes = [f"{key} {_format(recipe._get(key))} -> {_format(x)}" for key, x in replaced.items()]
    log.info("--small replaces: %s.", "; ".join(changes) or "nothing")
    for key, value in replaced.items():
        set_dotted_key(values, key, value)
    return Recipe._from_dict(values)


def _resolve_ready_recipe(source: str) -> str:
    """The path of the ready recipe with that name, or else `source` unchanged."""
    ready = ready_recipe_files()
    if (
        source not in ready
        and re.fullmatch(r"[\w-]+", source)
        and (suggestion := did_you_mean(source, ready))
    ):
        raise InputError(f"There is no file or ready recipe {source!r}.{suggestion}")
    return str(ready.get(source, source))


def _format(value: object) -> str:
    return "default" if value is None else str(value)
