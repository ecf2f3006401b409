"""`--small`: any recipe as a quick local trial."""

from typing import Any

from bertsmith.recipe.schema import Recipe
from bertsmith.recipe.text import DefaultName

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"


def small_settings(recipe: Recipe) -> dict[str, Any]:
    """The keys that a trial replaces, with their new values."""
    length = recipe.tokenize.max_length
    trial = {
        "model": TINY_BERT,
        "data.max_train_rows": min(recipe.data.max_train_rows or 400, 400),
        "data.max_eval_rows": min(recipe.data.max_eval_rows or 200, 200),
        "tokenize.max_length": length and min(length, 512),
        "train.epochs": min(recipe.train.epochs or 5, 5),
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
        # A trial must never replace the real model.
        "output": None,
    }
    return {key: value for key, value in trial.items() if value != value_of(recipe, key)}


def named_apart(trial: Recipe) -> Recipe:
    """A trial must never take the real model's deployment, or become its champion."""
    name = f"{trial.name}-small"
    return trial._with({"name": DefaultName(name) if trial._has_default_name else name})


def value_of(recipe: Recipe, dotted_key: str) -> Any:
    value: Any = recipe
    for part in dotted_key.split("."):
        value = getattr(value, part)
    return value
