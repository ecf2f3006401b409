"""From windows' logits back to examples."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby

import numpy as np

from bertsmith.data.examples import Example
from bertsmith.errors import BertsmithError
from bertsmith.models.inference_config import Settings
from bertsmith.objectives import objective_named
from bertsmith.objectives.base import NO_WISHES, Logits, Prediction, Wishes
from bertsmith.objectives.windows import Window, lengths_of

# Enough to rank checkpoints. The final scores use every row.
VALIDATION_TOKENS = 200_000


def decode_all(
    examples: Sequence[Example],
    windows: Sequence[Window],
    logits: Sequence[Logits],
    settings: Settings,
    wishes: Wishes = NO_WISHES,
) -> list[Prediction]:
    """A prediction for each example that the windows belong to, in their order."""
    objective = objective_named(settings.objective)
    predictions = []
    pairs = zip(windows, logits, strict=True)
    for place, group in groupby(pairs, key=lambda pair: pair[0].example):
        own_windows, own_logits = zip(*group, strict=True)
        if not all(np.isfinite(values).all() for values in own_logits):
            raise BertsmithError("The model's outputs are not numbers: its weights are damaged.")
        answer = objective.decode(examples[place], own_windows, own_logits, settings, wishes)
        predictions.append(answer)
    return predictions


def score_windows(
    examples: Sequence[Example],
    windows: Sequence[Window],
    logits: Sequence[Logits],
    settings: Settings,
) -> tuple[list[Prediction], dict[str, float]]:
    predictions = decode_all(examples, windows, logits, settings)
    objective = objective_named(settings.objective)
    return predictions, objective.score(_owners(examples, windows), predictions)


def tuned(
    examples: Sequence[Example],
    windows: Sequence[Window],
    logits: Sequence[Logits],
    settings: Settings,
    metric: str,
) -> Settings:
    """With the thresholds that suit these rows, for a model that has any."""
    decode = partial(decode_all, examples, windows, logits)
    objective = objective_named(settings.objective)
    return objective.tuned(_owners(examples, windows), decode, settings, metric)


def _owners(examples: Sequence[Example], windows: Sequence[Window]) -> list[Example]:
    return [examples[place] for place in dict.fromkeys(window.example for window in windows)]


def by_window(joined: Logits, windows: Sequence[Window], head: str) -> list[Logits]:
    """Cut logits that lie end to end: a row for each window, or for each token."""
    if head == "sequence":
        return list(joined)
    return np.split(joined, np.cumsum(lengths_of(windows))[:-1])


def sample_windows(windows: Sequence[Window], most_tokens: int) -> list[int]:
    """The windows of a seeded sample of whole examples, with the shortest and the longest."""
    lengths = lengths_of(windows)
    owners = np.array([window.example for window in windows])
    sizes = np.bincount(owners, lengths)
    extremes = [owners[lengths.argmin()], owners[lengths.argmax()]]
    order = np.random.default_rng(0).permutation(len(sizes))
    chosen = order[np.cumsum(sizes[order]) <= most_tokens]
    return list(np.flatnonzero(np.isin(owners, [*extremes, *chosen])).tolist())
