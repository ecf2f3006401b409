"""Replace each in-memory table in a recipe with the address of its snapshot."""

import os
from collections.abc import Mapping
from typing import Any

from bertsmith.components import snapshot_table
from bertsmith.errors import InputError

SPLITS = ("train", "validation", "test")
_TABLE_LIBRARIES = {"pandas", "polars", "pyarrow", "datasets"}


def to_addresses(sources: Any) -> Any:
    """One source, or a list of them. Anything else is left for the schema to refuse."""
    if not isinstance(sources, list | tuple):
        return _to_address(sources)
    if any(isinstance(x, list | tuple | Mapping) and not _is_table(x) for x in sources):
        raise InputError("A list in `data` is a list of sources. Pass rows as a DataFrame.")
    return [_to_address(source) for source in sources]


def snapshot_tables(recipe: Any) -> Any:
    """The same, in a recipe that is not validated yet."""
    if not isinstance(recipe, Mapping):
        return recipe
    recipe = dict(recipe)
    if _is_table(data := recipe.get("data")):
        raise InputError("`data` is a section of the recipe. Pass the rows as data.train.")
    if isinstance(data, Mapping):
        recipe["data"] = {key: to_addresses(x) if key in SPLITS else x for key, x in data.items()}
    sweep = recipe.get("sweep")
    if isinstance(sweep, Mapping) and isinstance(vary := sweep.get("vary"), Mapping):
        keys = [f"data.{x}" for x in SPLITS if isinstance(vary.get(f"data.{x}"), list)]
        tables = {key: [to_addresses(sources) for sources in vary[key]] for key in keys}
        recipe["sweep"] = {**sweep, "vary": {**vary, **tables}}
    return recipe


def _to_address(source: Any) -> Any:
    if _is_table(source):
        return snapshot_table(source)
    if isinstance(source, Mapping):
        raise InputError("A dict is no source of data. Pass its rows as a DataFrame.")
    return os.fspath(source) if isinstance(source, os.PathLike) else source


def libraries_of(value: Any) -> set[str]:
    """The packages that define its class and its bases, found without importing any."""
    return {kind.__module__.partition(".")[0] for kind in type(value).__mro__}


def _is_table(value: Any) -> bool:
    return bool(libraries_of(value) & _TABLE_LIBRARIES) or hasattr(value, "__arrow_c_stream__")
