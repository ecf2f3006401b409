"""`--small`: any recipe as a quick local test run."""

from bertsmith.recipe.parsing import DefaultName
from bertsmith.recipe.schema import Recipe

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"


def small_overrides(recipe: Recipe) -> dict[str, object]:
    """The keys that `--small` replaces, with their new values."""
    length = recipe.tokenize.max_length
    overrides = {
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
        # A test run must never replace the real model.
        "output": None,
    }
    return {key: value for key, value in overrides.items() if value != recipe._get(key)}


def add_small_suffix(recipe: Recipe) -> Recipe:
    """A test run must never take the real model's deployment, or become its champion."""
    name = f"{recipe.name}-small"
    return recipe._with_overrides({"name": DefaultName(name) if recipe._has_default_name else name})
