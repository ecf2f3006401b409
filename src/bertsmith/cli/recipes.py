"""Build a recipe from a command's source, flags, `--set` overrides and `--small`."""

import logging
import os
import re
from collections.abc import Collection, Mapping, Sequence

from bertsmith.components import POOLS
from bertsmith.data.table import unknown_shape_error
from bertsmith.errors import InputError, did_you_mean
from bertsmith.pools.ready import ready_recipe_files
from bertsmith.recipe import Recipe
from bertsmith.recipe.parsing import (
    DefaultName,
    RecipeDict,
    parse_override,
    read_recipe_file,
    set_dotted_keys,
)
from bertsmith.recipe.schema import NO_DATA, as_list
from bertsmith.recipe.tables import SPLITS

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"

log = logging.getLogger(__name__)


def build_recipe(
    source: str | None,
    flags: Mapping[str, object],
    overrides: Sequence[str] | None,
    small: bool = False,
    use_output: bool = True,
) -> Recipe:
    explicit = {key: value for key, value in flags.items() if value is not None}
    if source and source not in ("-", NO_DATA) and not os.path.exists(source):
        source = _resolve_ready_recipe(source)
    values: RecipeDict = {}
    if source and source.lower().endswith((".yaml", ".yml")):
        values = read_recipe_file(source)
        if values.keys().isdisjoint(Recipe.model_fields.keys() - {"name"}) and len(values) > 1:
            raise unknown_shape_error(source, "it has none of a recipe's keys")
    elif source:
        explicit["data.train"] = [source, *as_list(explicit.get("data.train"))]
    for key in (f"data.{split}" for split in SPLITS):
        if len(sources := as_list(explicit.get(key))) == 1:
            explicit[key] = sources[0]
    if not use_output:
        values.pop("output", None)  # that folder is for the recipe's own model
    explicit |= dict(map(parse_override, overrides or ()))
    recipe = Recipe._from_dict(set_dotted_keys(values, explicit))
    if small:
        return Recipe._from_dict(set_dotted_keys(values, _small_overrides(recipe, explicit)))
    return recipe


def _small_overrides(recipe: Recipe, explicit: Collection[str]) -> dict[str, object]:
    """The keys that make a recipe a quick local test run. Explicit flags win over them."""
    length = recipe.tokenize.max_length
    overrides = {
        "model": TINY_BERT,
        "data.max_train_rows": min(recipe.data.max_train_rows or 400, 400),
        "data.max_eval_rows": min(recipe.data.max_eval_rows or 200, 200),
        "tokenize.max_length": length and min(length, 512),
        "train.epochs": 5 if recipe.train.epochs is None else min(recipe.train.epochs, 5),
        "train.batch_size": min(recipe.train.batch_size, 16),
        "train.learning_rate": None,
        "train.precision": "float32",
        "train.compile": None,
        "export.formats": ["onnx"],
        "compute.pool": "local",
        "compute.workers": 1,
        "compute.devices": 0,
        "compute.image": None,
        "compute.export_pool": None,
        # A test run must never replace the real model.
        "output": None,
    }
    kept = set(explicit)
    if "compute.pool" in explicit and not POOLS[recipe.compute.pool].is_local:  # a test of the pool
        kept |= {key for key in overrides if key.startswith(("compute.", "train.precision"))}
    replaced = {key: x for key, x in overrides.items() if key not in kept and x != recipe._get(key)}
    changes = [f"{key} {_format(recipe._get(key))} -> {_format(x)}" for key, x in replaced.items()]
    log.info("--small replaces: %s.", "; ".join(changes) or "nothing")
    return replaced


def add_small_suffix(recipe: Recipe) -> Recipe:
    """A test run must never take the real model's deployment, or become its champion."""
    name = f"{recipe.name}-small"
    return recipe._with_overrides({"name": DefaultName(name) if recipe._has_default_name else name})


def _resolve_ready_recipe(source: str) -> str:
    """The path of the ready recipe with that name, or else `source` unchanged."""
    ready = ready_recipe_files()
    if source in ready:
        return str(ready[source])
    if re.fullmatch(r"[\w-]+", source) and (suggestion := did_you_mean(source, ready)):
        raise InputError(f"There is no file or ready recipe {source!r}.{suggestion}")
    return source


def _format(value: object) -> str:
    return "default" if value is None else str(value)
