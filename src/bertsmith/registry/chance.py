"""Whether a model has learned anything: it must beat a constant and pass a permutation test."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from bertsmith.objectives import get_objective
from bertsmith.objectives.examples import Example, ScoredRow


def check_better_than_chance(
    objective_name: str,
    metric: str,
    examples: Sequence[Example],
    rows: Sequence[ScoredRow],
    unigram_loss: Callable[[], float],
) -> str | None:
    """The reason why it is not, or None. `rows` are the model's predictions for `examples`."""
    objective = get_objective(objective_name)
    if why := objective.undefined_metrics(rows).get(metric):
        return f"The challenger's {metric} is undefined, because {why}"
    if why := objective.why_at_chance(metric, examples, rows, unigram_loss):
        score = f"{metric} of {objective.score(examples, rows)[metric]:.4f} on {len(rows):,} rows"
        return f"The challenger has learned nothing: its {score} is {why}"
    return None


def unigram_cross_entropy(train: NDArray[np.int64], scored: NDArray[np.int64]) -> float:
    """From each token's count in the two splits, with Witten-Bell smoothing."""
    smoothed = train + max(int(np.count_nonzero(train)), 1) / len(train)
    return float(-(scored * np.log(smoothed / smoothed.sum())).sum() / max(scored.sum(), 1))
