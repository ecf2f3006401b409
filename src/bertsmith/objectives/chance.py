"""Whether a model has learned anything: it must beat a constant, and pass a permutation test."""

import random
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from bertsmith.objectives import get_metric, signed_score
from bertsmith.objectives.analysis import MIN_ROWS
from bertsmith.objectives.examples import Example, ScoredRow

if TYPE_CHECKING:
    from bertsmith.objectives.base import Objective

# A test at the 5% level. A thousand rows are plenty to see any real skill.
_PERMUTATIONS, _MAX_AS_GOOD, _MAX_ROWS = 99, 4, 1000
_WORD = re.compile(r"\w+|[^\w\s]")


def why_at_chance(
    objective: "Objective", metric: str, examples: Sequence[Example], rows: Sequence[ScoredRow]
) -> str | None:
    score = objective.score(examples, rows)[metric]
    if objective.constant_baseline:
        constant = [objective.constant_prediction(examples)] * len(examples)
        baseline = objective.score(examples, constant)[metric]
        if signed_score(metric, score) <= signed_score(metric, baseline):
            _, description = objective.constant_baseline
            return f"no better than always predicting {description} ({baseline:.4f})"
    elif not score and get_metric(metric).greater_is_better:
        return "the lowest possible"
    if len(rows) < MIN_ROWS:
        return None
    rng = random.Random(0)
    indices = rng.sample(range(len(rows)), min(len(rows), _MAX_ROWS))
    examples, rows = [examples[i] for i in indices], [rows[i] for i in indices]
    observed = signed_score(metric, objective.score(examples, rows)[metric])
    shuffles = (objective.shuffle_predictions(examples, rows, rng) for _ in range(_PERMUTATIONS))
    as_good = sum(
        signed_score(metric, objective.score(examples, x)[metric]) >= observed for x in shuffles
    )
    return "no better than chance" if as_good > _MAX_AS_GOOD else None


def span_sampler(text: str, rng: random.Random) -> Callable[[str], tuple[int, int]]:
    """Draws a span of `text` with as many words as its argument.

    A span means nothing in another text, so a shuffled one is put at a random position.
    """
    words = [word.span() for word in _WORD.finditer(text)] or [(0, 0)]

    def sample(original: str) -> tuple[int, int]:
        count = min(len(_WORD.findall(original)), len(words))
        first = rng.randrange(len(words) - count + 1)
        return (words[first][0], words[first + count - 1][1]) if count else (0, 0)

    return sample
