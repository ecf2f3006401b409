"""Expand a sweep's search space into recipes, and rank the trials' results."""

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bertsmith.components import POOLS
from bertsmith.errors import BertsmithError, InputError, did_you_mean
from bertsmith.objectives import signed_score
from bertsmith.objectives.scores import drop_undefined
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import dotted_keys
from bertsmith.recipe.secrets import mask_secrets
from bertsmith.results import SweepResult, Trial
from bertsmith.runtime import hardware
from bertsmith.steps.publish import Run

_MAX_TRIALS = 1000
_KEYS_WITHOUT_EFFECT = ("name", "output", "data.test", "export.", "gate.", "sweep.", "predict.")


@dataclass
class Candidate:
    """One point of the search space."""

    number: int
    overrides: dict[str, object]
    recipe: Recipe  # as the user would run it

    @property
    def trial_recipe(self) -> Recipe:
        """A trial never sees the test split, and writes no output."""
        name = f"{self.recipe.name}, trial {self.number}"
        return self.recipe._with_overrides({"name": name, "data.test": None, "output": None})


def list_candidates(recipe: Recipe) -> list[Candidate]:
    vary, keys = recipe.sweep.vary, list(dotted_keys())
    if not vary:
        raise InputError(
            "sweep.vary is empty. Say what to try, such as --vary train.learning_rate=3e-5,1e-4."
        )
    for key, values in vary.items():
        if key not in keys:
            raise InputError(f"sweep.vary: there is no key {key!r}.{did_you_mean(key, keys)}")
        if key.startswith(_KEYS_WITHOUT_EFFECT):
            raise InputError(f"sweep.vary: {key} changes no validation score. Leave it out.")
        if not values:
            raise InputError(f"sweep.vary: {key} has no values. Give some, or leave it out.")
    unique: list[Candidate] = []
    for point in _combinations(list(vary.values()), recipe.sweep.trials, recipe.sweep.seed):
        variant = recipe._with_overrides({**dict(zip(vary, point, strict=True)), "sweep": None})
        if all(variant != other.recipe for other in unique):  # 1e-4 and 0.0001 are one trial
            overrides = mask_secrets({key: variant._get(key) for key in vary})
            unique.append(Candidate(len(unique) + 1, overrides, variant))
    return unique


def max_parallel_trials(recipe: Recipe) -> int:
    if recipe.sweep.parallel:
        return recipe.sweep.parallel
    if not POOLS[recipe.compute.pool].is_local:
        return 4
    # Two trials on one accelerator would each assume that all of it is theirs.
    return 1 if recipe.compute.devices != 0 and (hardware.gpus() or hardware.gaudi_cards()) else 2


def rank_trials(
    grid: Sequence[Candidate], trials: Sequence[Trial], runs: Sequence[Run]
) -> SweepResult:
    """`runs` are those of the trials that completed."""
    if not runs:
        raise BertsmithError(f"Every trial failed. The first: {trials[0].error}")
    metric = runs[0].splits.metric
    scored = [trial for trial in trials if metric in drop_undefined(trial.metrics)]
    if not scored:
        raise BertsmithError(f"No trial can be ranked: {metric} is undefined for all of them.")
    scored.sort(key=lambda trial: -signed_score(metric, trial.metrics[metric]))
    for rank, trial in enumerate(scored, start=1):
        trial.rank = rank
    unranked = [trial for trial in trials if not trial.rank]
    warnings = [text for run in runs for parts in run.steps.values() for text in parts[0].warnings]
    # Keep the warnings that every trial has: those are about the data.
    warnings = [text for text in dict.fromkeys(warnings) if warnings.count(text) >= len(runs)]
    warnings += [f"Trial {x.number} failed: {x.error}" for x in unranked if x.error]
    if len({run.splits.encoded["validation"].examples.digest for run in runs}) > 1:
        warnings.append("The trials read different validation rows, so their ranks may mislead.")
    best = grid[scored[0].number - 1].recipe
    return SweepResult(
        metric=metric,
        rows=runs[0].splits.encoded["validation"].examples.counts.rows,
        trials=[*scored, *unranked],
        best_recipe=mask_secrets(best._non_default_values()),
        warnings=warnings,
    )


def _combinations(axes: list[list[Any]], count: int | None, seed: int) -> list[tuple[Any, ...]]:
    total = math.prod(map(len, axes))
    if min(total, count or total) > _MAX_TRIALS:
        raise InputError(
            f"The sweep has {min(total, count or total):,} trials, and the limit is "
            f"{_MAX_TRIALS:,}. Take a sample with --trials."
        )
    if not count or count >= total:
        return list(itertools.product(*axes))
    # One at a time, so that a larger sample starts with the smaller one, which is cached.
    rng, sampled = random.Random(seed), dict[tuple[int, ...], None]()
    while len(sampled) < count:
        sampled[tuple(rng.randrange(len(axis)) for axis in axes)] = None
    return [tuple(axis[i] for axis, i in zip(axes, indices, strict=True)) for indices in sampled]
