"""From windows' logits back to examples."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import TypeVar

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives import get_objective
from bertsmith.objectives.base import NO_OPTIONS, Logits, ModelOutput, PredictOptions
from bertsmith.objectives.examples import Example, Examples, Prediction
from bertsmith.objectives.windows import Window, window_lengths

# Enough to rank checkpoints. The final scores use every row.
VALIDATION_TOKENS = 200_000

Output = TypeVar("Output")


def decode_all(
    examples: Examples,
    windows: Sequence[Window],
    logits: Sequence[Logits],
    config: InferenceConfig,
    options: PredictOptions = NO_OPTIONS,
) -> list[Prediction]:
    """A prediction for each example that the windows belong to, in their order."""
    return [
        decode_one(ModelOutput(examples[index], own_windows, own_logits, config), options)
        for index, own_windows, own_logits in group_by_example(windows, logits)
    ]


def group_by_example(
    windows: Sequence[Window], outputs: Sequence[Output]
) -> Iterator[tuple[int, Sequence[Window], Sequence[Output]]]:
    """Each example's index, with its own windows and their outputs."""
    pairs = zip(windows, outputs, strict=True)
    for index, group in groupby(pairs, key=lambda pair: pair[0].example):
        own_windows, own_outputs = zip(*group, strict=True)
        yield index, own_windows, own_outputs


def decode_one(output: ModelOutput, options: PredictOptions) -> Prediction:
    if not all(np.isfinite(values).all() for values in output.logits):
        raise BertsmithError("The model's logits are NaN or infinite: its weights are damaged.")
    return get_objective(output.config.objective).decode(output, options)


def score_windows(
    examples: Examples, windows: Sequence[Window], logits: Sequence[Logits], config: InferenceConfig
) -> tuple[list[Prediction], dict[str, float]]:
    predictions = decode_all(examples, windows, logits, config)
    objective = get_objective(config.objective)
    return predictions, objective.score(_examples_of(examples, windows), predictions)


def tune_thresholds(
    examples: Examples,
    windows: Sequence[Window],
    logits: Sequence[Logits],
    config: InferenceConfig,
    metric: str,
) -> InferenceConfig:
    """The config with the thresholds that suit these rows, for a model that has any."""
    decode = partial(decode_all, examples, windows, logits)
    objective = get_objective(config.objective)
    return objective.tune_thresholds(_examples_of(examples, windows), decode, config, metric)


def _examples_of(examples: Examples, windows: Sequence[Window]) -> list[Example]:
    return [examples[index] for index in dict.fromkeys(window.example for window in windows)]


def split_logits(joined: Logits, windows: Sequence[Window], head: str) -> list[Logits]:
    """Split concatenated logits: a row for each window, or for each token."""
    if head == "sequence":
        return list(joined)
    return np.split(joined, np.cumsum(window_lengths(windows))[:-1])


def sample_windows(windows: Sequence[Window], max_tokens: int) -> list[int]:
    """The windows of a seeded sample of whole examples, with the shortest and the longest."""
    lengths = window_lengths(windows)
    example_ids = np.array([window.example for window in windows])
    sizes = np.bincount(example_ids, lengths)
    extremes = [example_ids[lengths.argmin()], example_ids[lengths.argmax()]]
    order = np.random.default_rng(0).permutation(len(sizes))
    chosen = order[np.cumsum(sizes[order]) <= max_tokens]
    return list(np.flatnonzero(np.isin(example_ids, [*extremes, *chosen])).tolist())
