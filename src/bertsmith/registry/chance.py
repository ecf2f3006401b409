"""Whether a model has learned anything: it must beat one fixed answer, and its own shuffled."""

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
_SHUFFLES, _MOST_AS_GOOD, _MOST_ROWS = 99, 4, 1000
_WORD = re.compile(r"\w+|[^\w\s]")


def why_unlearned(
    objective: str,
    metric: str,
    examples: Sequence[Example],
    rows: Sequence[Row],
    unigram_loss: Callable[[], float],
) -> str | None:
    """`rows` are the model's predictions for `examples`."""
    kind = objective_named(objective)
    if why := kind.undefined(rows).get(metric):
        return f"The challenger's {metric} is undefined, because {why}"
    scores = kind.score(examples, rows)
    score = f"{metric} of {scores[metric]:.4f} on {len(rows):,} rows"
    lead = f"The challenger has learned nothing: its {score} is"
    if objective == "masked_lm":
        guessing = scores["loss"] >= unigram_loss()
        return f"{lead} no better than guessing by the tokens' frequencies" if guessing else None
    if objective in WITH_BASELINES:
        fixed = kind.score(examples, [fixed_answer(objective, examples)] * len(examples))[metric]
        if merit(metric, scores[metric]) <= merit(metric, fixed):
            answer = "the mean" if objective == "regression" else "one class"
            return f"{lead} no better than always giving {answer} ({fixed:.4f})"
    elif not scores[metric]:
        return f"{lead} the lowest there is"
    if len(rows) >= FEWEST_ROWS and _could_be_luck(objective, metric, examples, rows):
        return f"{lead} no better than chance"
    return None


def loss_of_frequencies(known: NDArray[np.int64], scored: NDArray[np.int64]) -> float:
    """From each token's count. Unseen tokens share what Witten and Bell's smoothing leaves them."""
    smoothed = known + max(int(np.count_nonzero(known)), 1) / len(known)
    return float(-(scored * np.log(smoothed / smoothed.sum())).sum() / max(scored.sum(), 1))


def _could_be_luck(
    objective: str, metric: str, examples: Sequence[Example], rows: Sequence[Row]
) -> bool:
    kind, draws = objective_named(objective), random.Random(0)
    places = draws.sample(range(len(rows)), min(len(rows), _MOST_ROWS))
    examples, rows = [examples[at] for at in places], [rows[at] for at in places]
    own, as_good = merit(metric, kind.score(examples, rows)[metric]), 0
    for _ in range(_SHUFFLES):
        shuffled = draws.sample(rows, len(rows))
        if objective in ("ner", "qa"):  # a span means nothing in another text
            shuffled = [_placed(x, row, draws) for x, row in zip(examples, shuffled, strict=True)]
        as_good += merit(metric, kind.score(examples, shuffled)[metric]) >= own
    return as_good > _MOST_AS_GOOD


def _placed(example: Example, row: Row, draws: random.Random) -> Prediction:
    """Spans as long as the row's, at random places in the example's text."""
    text = example.get("context") or example["text"]
    words = [word.span() for word in _WORD.finditer(text)] or [(0, 0)]

    def span(like: str) -> tuple[int, int]:
        count = min(len(_WORD.findall(like)), len(words))
        first = draws.randrange(len(words) - count + 1)
        return (words[first][0], words[first + count - 1][1]) if count else (0, 0)

    if "answer" in row:
        return {"answer": text[slice(*span(row["answer"]))]}
    places = (span(entity["text"]) for entity in row["entities"])
    moved = zip(row["entities"], places, strict=True)
    return {"entities": [entity | {"start": start, "end": end} for entity, (start, end) in moved]}
