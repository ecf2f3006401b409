"""Expand a sweep's search space into trials, run them in parallel, and rank them."""

import itertools
import logging
import math
import random
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from bertsmith.components import POOLS
from bertsmith.errors import BertsmithError, InputError, did_you_mean
from bertsmith.objectives import signed_score
from bertsmith.objectives.scores import drop_undefined
from bertsmith.orchestration.mlflow_tracking import log_to_mlflow
from bertsmith.pools.job_spec import RunCancelledError
from bertsmith.pools.validation import with_absolute_paths
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import dotted_keys
from bertsmith.recipe.secrets import expand_variables, mask_secrets
from bertsmith.results import SweepResult, Trial
from bertsmith.runtime import hardware
from bertsmith.runtime.threads import run_queued
from bertsmith.steps.download import Downloads
from bertsmith.steps.publish import Run, build_result
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Store
from bertsmith.training.distributed.launch import STOP_SECONDS

_MAX_TRIALS = 1000
_KEYS_WITHOUT_EFFECT = ("name", "output", "data.test", "export.", "gate.", "sweep.", "predict.")

log = logging.getLogger(__name__)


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


def run_trials(
    recipe: Recipe,
    prepare: Callable[[Recipe], tuple[Downloads, Splits]],
    finish: Callable[[Recipe, Downloads, Splits], Run],
) -> tuple[SweepResult, Recipe, Run]:
    """Return the ranking, and the best trial's recipe, with its secrets unmasked, and its run."""
    grid, runs = list_candidates(recipe), dict[int, Run]()
    # Trials prepare their data one at a time, so that each reuses what an earlier one cached.
    prepare_lock = threading.Lock()
    # Trials that differ only in placement train the same model.
    training_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def run_trial(candidate: Candidate) -> Trial:
        trial_recipe = candidate.trial_recipe
        trial = Trial(number=candidate.number, settings=candidate.overrides, status="failed")
        try:
            with prepare_lock:
                log.info("Trial %d of %d: %s.", trial.number, len(grid), trial.summary)
                trial_recipe = expand_variables(trial_recipe)
                inputs = prepare(trial_recipe)
                lock = training_locks[trial_recipe.model_dump_json(exclude={"name", "compute"})]
            with lock:
                run = finish(trial_recipe, *inputs)
            result = build_result(Store(), trial_recipe, run, baselines=False)
        except RunCancelledError:
            raise
        except Exception as error:
            trial.error = str(error) if isinstance(error, BertsmithError) else repr(error)
            log.warning("Trial %d failed, and the others continue.", trial.number)
            return trial
        runs[trial.number], warning_count = run, len(result.warnings)
        log_to_mlflow(trial_recipe, result, run.model.metadata, str(recipe.name))
        for warning in result.warnings[warning_count:]:
            log.warning("%s", warning)
        fields = result.model_dump(include={"metrics", "interval", "model", "steps", "mlflow"})
        return Trial(**trial.model_dump() | fields | {"status": "completed"})

    jobs = {f"Trial {x.number}": partial(run_trial, x) for x in grid}
    trials = run_queued(jobs, _max_parallel_trials(recipe), STOP_SECONDS)
    result = _rank(trials, [runs[number] for number in sorted(runs)])
    # Absolute paths, so that the best recipe can be saved anywhere.
    best = with_absolute_paths(grid[result.trials[0].number - 1].recipe)
    result.best_recipe = mask_secrets(best._non_default_values())
    return result, best, runs[result.trials[0].number]


def _max_parallel_trials(recipe: Recipe) -> int:
    if recipe.sweep.parallel:
        return recipe.sweep.parallel
    if not POOLS[recipe.compute.pool].is_local:
        return 4
    # Two trials on one accelerator would each assume that all of it is theirs.
    return 1 if recipe.compute.devices != 0 and (hardware.gpus() or hardware.gaudi_cards()) else 2


def _rank(trials: Sequence[Trial], runs: Sequence[Run]) -> SweepResult:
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
    validation = [run.splits.encoded["validation"].examples for run in runs]
    if len({examples.digest for examples in validation}) > 1:
        warnings.append("The trials read different validation rows, so their ranks may mislead.")
    rows, ranked = validation[0].counts.rows, [*scored, *unranked]
    return SweepResult(metric=metric, rows=rows, trials=ranked, best_recipe={}, warnings=warnings)


def _combinations(axes: list[list[Any]], count: int | None, seed: int) -> list[tuple[Any, ...]]:
    total = math.prod(map(len, axes))
    if (size := min(total, count or total)) > _MAX_TRIALS:
        raise InputError(
            f"The sweep has {size:,} trials, and the limit is {_MAX_TRIALS:,}. Take a sample with "
            "--trials."
        )
    if size == total:
        return list(itertools.product(*axes))
    # One at a time, so that a larger sample starts with the smaller one, which is cached.
    rng, sampled = random.Random(seed), dict[tuple[int, ...], None]()
    while len(sampled) < size:
        sampled[tuple(rng.randrange(len(axis)) for axis in axes)] = None
    return [tuple(axis[i] for axis, i in zip(axes, indices, strict=True)) for indices in sampled]
