"""Resolve the epochs and the learning rate that a recipe leaves open."""

import math

from bertsmith.models.config import Sizes
from bertsmith.recipe import Recipe
from bertsmith.training.jobs import Hyperparameters

# By the encoder's millions of weights, without embeddings. Larger models need smaller steps.
_LEARNING_RATES = ((5, 5e-4), (25, 2e-4), (60, 1e-4), (200, 5e-5), (math.inf, 2e-5))
# LAMB's rate is a fraction of each matrix's norm, where Adam's is an absolute step.
_LAMB_FACTOR = 10
# A run's time goes by its tokens. This many reach the usual scores, in no fewer than 300 updates.
_ENOUGH_TOKENS = 600_000
_MIN_ROWS_SEEN = 300 * 32


def resolve_hyperparameters(
    recipe: Recipe, sizes: Sizes, rows: int, tokens: int
) -> Hyperparameters:
    train = recipe.train
    millions = 12 * sizes.layers * sizes.hidden**2 / 1e6
    rate = next(rate for below, rate in _LEARNING_RATES if millions < below)
    rate *= _LAMB_FACTOR if train.optimizer == "lamb" else 1
    resolved = {
        "epochs": train.epochs or default_epochs(rows, tokens),
        "learning_rate": train.learning_rate or rate,
    }
    return Hyperparameters(**train.model_dump(include=set(Hyperparameters.model_fields)) | resolved)


def default_epochs(rows: int, tokens: int) -> int:
    """10 for a few hundred rows, 4 for ten thousand, 2 from forty thousand; fewer for long rows."""
    by_rows = min(10, max(2, round(4 * (10_000 / rows) ** 0.35)))
    return int(min(by_rows, max(2, _ENOUGH_TOKENS // tokens, math.ceil(_MIN_ROWS_SEEN / rows))))
