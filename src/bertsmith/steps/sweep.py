"""Sweep: the recipes to try, and their ranking."""

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bertsmith.errors import BertsmithError, InputError, did_you_mean
from bertsmith.objectives import merit
from bertsmith.objectives.scores import defined
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import dotted_keys
from bertsmith.recipe.secrets import masked
from bertsmith.recipe.small import value_of
from bertsmith.results import SweepResult, Trial
from bertsmith.runtime import hardware
from bertsmith.steps.publish import Run

_MOST_TRIALS = 1000
_WITHOUT_EFFECT = ("name", "output", "data.test", "export.", "gate.", "sweep.", "predict.")


@dataclass
class Candidate:
    number: int
    settings: dict[str, Any]
    # As the user would run it.
    recipe: Recipe

    @property
    def trial(self) -> Recipe:
        """The test split stays unseen, and nothing is delivered."""
        name = f"{self.recipe.name}, trial {self.number}"
        return self.recipe._with({"name": name, "data.test": None, "output": None})


def candidates(recipe: Recipe) -> list[Candidate]:
    vary, keys = recipe.sweep.vary, list(dotted_keys())
    if not vary:
        raise InputError(
            "sweep.vary is empty. Say what to try, such as --vary train.learning_rate=3e-5,1e-4."
        )
    for key, values in vary.items():
        if key not in keys:
            raise InputError(f"sweep.vary: there is no key {key!r}.{did_you_mean(key, keys)}")
        if key.startswith(_WITHOUT_EFFECT):
            raise InputError(f"sweep.vary: {key} changes no validation score. Leave it out.")
        if not values:
            raise InputError(f"sweep.vary: {key} has no values. Give some, or leave it out.")
    found: list[Candidate] = []
    for chosen in _combinations(list(vary.values()), recipe.sweep.trials, recipe.sweep.seed):
        own = recipe._with({**dict(zip(vary, chosen, strict=True)), "sweep": None})
        if all(own != other.recipe for other in found):  # 1e-4 and 0.0001 are one trial
            settings = masked({key: value_of(own, key) for key in vary})
            found.append(Candidate(len(found) + 1, settings, own))
    return found


def width(recipe: Recipe) -> int:
    if recipe.sweep.parallel:
        return recipe.sweep.parallel
    if recipe.compute.pool != "local":
        return 4
    # Two trials on one card would each take it for their own.
    return 1 if recipe.compute.devices != 0 and (hardware.gpus() or hardware.gaudi_cards()) else 2


def ranked(tried: Sequence[Candidate], trials: Sequence[Trial], runs: Sequence[Run]) -> SweepResult:
    """`runs` are those of the trials that completed."""
    if not runs:
        raise BertsmithError(f"Every trial failed. The first: {trials[0].error}")
    metric = runs[0].splits.metric
    scored = [trial for trial in trials if metric in defined(trial.metrics)]
    if not scored:
        raise BertsmithError(f"No trial can be ranked: {metric} is undefined for all of them.")
    scored.sort(key=lambda trial: -merit(metric, trial.metrics[metric]))
    for rank, trial in enumerate(scored, start=1):
        trial.rank = rank
    others = [trial for trial in trials if not trial.rank]
    warnings = [text for run in runs for parts in run.steps.values() for text in parts[0].warnings]
    # Only what holds for every trial is about the data.
    warnings = [text for text in dict.fromkeys(warnings) if warnings.count(text) >= len(runs)]
    warnings += [f"Trial {x.number} failed: {x.error}" for x in others if x.error]
    if len({run.splits.encoded["validation"].examples.digest for run in runs}) > 1:
        warnings.append("The trials read different validation rows, so their ranks may mislead.")
    best = tried[scored[0].number - 1].recipe
    return SweepResult(
        metric=metric,
        rows=runs[0].splits.encoded["validation"].examples.counts.rows,
        trials=[*scored, *others],
        best_recipe=masked(best._values()),
        warnings=warnings,
    )


def _combinations(axes: list[list[Any]], count: int | None, seed: int) -> list[tuple[Any, ...]]:
    total = math.prod(map(len, axes))
    if min(total, count or total) > _MOST_TRIALS:
        raise InputError(
            f"The sweep has {min(total, count or total):,} trials, and the limit is "
            f"{_MOST_TRIALS:,}. Take a sample with --trials."
        )
    if not count or count >= total:
        return list(itertools.product(*axes))
    # One at a time, so that a larger sample starts with the smaller one, which is cached.
    draws, chosen = random.Random(seed), dict[tuple[int, ...], None]()
    while len(chosen) < count:
        chosen[tuple(draws.randrange(len(axis)) for axis in axes)] = None
    return [tuple(axis[at] for axis, at in zip(axes, places, strict=True)) for places in chosen]
