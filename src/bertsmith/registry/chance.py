"""Whether a model has learned anything: it must beat a constant and pass a permutation test."""

import random
import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from bertsmith.data.examples import Example
from bertsmith.objectives import merit, objective_named
from bertsmith.objectives.analysis import FEWEST_ROWS
from bertsmith.objectives.base import Prediction, Row
from bertsmith.objectives.baselines import WITH_BASELINES, fixed_answer

# A permutation test at the 5% level. A thousand rows are plenty to see any real skill.
_PERMUTATIONS, _MAX_AS_GOOD, _MAX_ROWS = 99, 4, 1000
_WORD = re.compile(r"\w+|[^\w\s]")


def check_better_than_chance(
    objective: str,
    metric: str,
    examples: Sequence[Example],
    rows: Sequence[Row],
    unigram_loss: Callable[[], float],
) -> str | None:
    """The reason why it is not, or None. `rows` are the model's predictions for `examples`."""
    kind = objective_named(objective)
    if why := kind.undefined(rows).get(metric):
        return f"The challenger's {metric} is undefined, because {why}"
    scores = kind.score(examples, rows)
    score = f"{metric} of {scores[metric]:.4f} on {len(rows):,} rows"
    lead = f"The challenger has learned nothing: its {score} is"
    if objective == "masked_lm":
        guessing = scores["loss"] >= unigram_loss()
        return f"{lead} no better than a unigram model" if guessing else None
    if objective in WITH_BASELINES:
        fixed = kind.score(examples, [fixed_answer(objective, examples)] * len(examples))[metric]
        if merit(metric, scores[metric]) <= merit(metric, fixed):
            constant = "the mean" if objective == "regression" else "one class"
            return f"{lead} no better than always predicting {constant} ({fixed:.4f})"
    elif not scores[metric]:
        return f"{lead} the lowest possible"
    if len(rows) >= FEWEST_ROWS and _fails_permutation_test(objective, metric, examples, rows):
        return f"{lead} no better than chance"
    return None


def unigram_cross_entropy(train: NDArray[np.int64], scored: NDArray[np.int64]) -> float:
    """From each token's count in the two splits, with Witten-Bell smoothing."""
    smoothed = train + max(int(np.count_nonzero(train)), 1) / len(train)
    return float(-(scored * np.log(smoothed / smoothed.sum())).sum() / max(scored.sum(), 1))


def _fails_permutation_test(
    objective: str, metric: str, examples: Sequence[Example], rows: Sequence[Row]
) -> bool:
    kind, rng = objective_named(objective), random.Random(0)
    indices = rng.sample(range(len(rows)), min(len(rows), _MAX_ROWS))
    examples, rows = [examples[i] for i in indices], [rows[i] for i in indices]
    observed, as_good = merit(metric, kind.score(examples, rows)[metric]), 0
    for _ in range(_PERMUTATIONS):
        shuffled = rng.sample(rows, len(rows))
        if objective in ("ner", "qa"):  # a span means nothing in another text
            shuffled = [_random_spans(*pair, rng) for pair in zip(examples, shuffled, strict=True)]
        as_good += merit(metric, kind.score(examples, shuffled)[metric]) >= observed
    return as_good > _MAX_AS_GOOD


def _random_spans(example: Example, row: Row, rng: random.Random) -> Prediction:
    """Spans as long as the row's, at random positions in the example's text."""
    text = example.get("context") or example["text"]
    words = [word.span() for word in _WORD.finditer(text)] or [(0, 0)]

    def draw_span(original: str) -> tuple[int, int]:
        count = min(len(_WORD.findall(original)), len(words))
        first = rng.randrange(len(words) - count + 1)
        return (words[first][0], words[first + count - 1][1]) if count else (0, 0)

    if "answer" in row:
        return {"answer": text[slice(*draw_span(row["answer"]))]}
    moved = ((entity, draw_span(entity["text"])) for entity in row["entities"])
    return {"entities": [entity | {"start": start, "end": end} for entity, (start, end) in moved]}
