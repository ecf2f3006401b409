"""Find wrong labels, and pick the rows to label next. `bertsmith labels` does the same."""

import os
from collections.abc import Mapping
from typing import Any

from bertsmith.recipe import Recipe
from bertsmith.recipe.secrets import expand_variables
from bertsmith.recipe.tables import to_addresses
from bertsmith.results import LabelCheck, NextLabels
from bertsmith.steps.labels import check_labels, next_labels, with_auto_model
from bertsmith.store import Store
from bertsmith.training.distributed.processes import warm_workers
from bertsmith.training.resolve import on_this_machine

__all__ = ["check", "next"]

Output = str | os.PathLike[str] | None


def check(data: Any, *, count: int | None = None, output: Output = None) -> LabelCheck:
    """The rows whose label is probably wrong, the most suspect first.

    Args:
        data: A recipe, or what its data.train takes, such as a path or a DataFrame.
        count: How many rows to return. By default all for which another class is likelier.
        output: A .csv, .tsv, .jsonl or .parquet file for all rows, in that order.
    """
    with warm_workers():
        return check_labels(Store(), _recipe(data), count, _path(output))


def next(data: Any, *, unlabelled: Any, count: int = 50, output: Output = None) -> NextLabels:
    """The unlabelled rows that are most worth labelling, with no near-duplicates.

    Args:
        data: The rows that are labelled so far, as for `check`.
        unlabelled: The texts to pick from: a path, an address or a DataFrame, or a list of those.
        count: How many rows to pick.
        output: A .csv, .tsv, .jsonl or .parquet file for them, with an empty label column.
    """
    recipe = _recipe(data)
    pool = expand_variables(recipe._with_overrides({"data.train": to_addresses(unlabelled)}))
    with warm_workers():
        return next_labels(Store(), recipe, pool.data.train, count, _path(output))


def _recipe(data: Any) -> Recipe:
    if not isinstance(data, Recipe):
        data = Recipe._from_dict(data if isinstance(data, Mapping) else {"data": {"train": data}})
    return on_this_machine(expand_variables(with_auto_model(data)))


def _path(output: Output) -> str | None:
    return None if output is None else os.fspath(output)
