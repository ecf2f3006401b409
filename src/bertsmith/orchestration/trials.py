"""Run a sweep's trials in parallel. A trial that fails does not stop the others."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from prefect.artifacts import create_table_artifact

from bertsmith.errors import BertsmithError
from bertsmith.objectives.scores import drop_undefined
from bertsmith.orchestration.job_monitor import RunCancelledError
from bertsmith.orchestration.mlflow_tracking import log_to_mlflow
from bertsmith.orchestration.reporting import artifact_key
from bertsmith.orchestration.sweep import (
    Candidate,
    list_candidates,
    max_parallel_trials,
    rank_trials,
)
from bertsmith.pools.reachability import with_absolute_paths
from bertsmith.recipe import Recipe
from bertsmith.recipe.urls import expand_variables
from bertsmith.report.markdown import escape_table_cell
from bertsmith.results import SweepResult, Trial
from bertsmith.runtime.threads import run_queued
from bertsmith.steps.download import Downloads
from bertsmith.steps.publish import Run, build_result
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Store
from bertsmith.training.distributed.launch import STOP_SECONDS

log = logging.getLogger(__name__)


def run_trials(
    recipe: Recipe,
    prepare: Callable[[Recipe], tuple[Downloads, Splits]],
    finish: Callable[[Recipe, Downloads, Splits], Run],
) -> tuple[SweepResult, Recipe]:
    """Return the ranking, and the best trial's recipe with the secrets that the result masks."""
    grid, runs = list_candidates(recipe), dict[int, Run]()
    # Trials prepare their data one at a time, so that each reuses what an earlier one cached.
    prepare_lock = threading.Lock()
    # Trials that differ only in placement train the same model.
    training_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def run_trial(candidate: Candidate) -> Trial:
        own = candidate.trial_recipe
        trial = Trial(number=candidate.number, settings=candidate.overrides, status="failed")
        try:
            with prepare_lock:
                log.info("Trial %d of %d: %s.", trial.number, len(grid), trial.summary)
                inputs = prepare(own := expand_variables(own))
                lock = training_locks[own.model_dump_json(exclude={"name", "compute"})]
            with lock:
                run = finish(own, *inputs)
            result = build_result(Store(), own, run, baselines=False)
        except RunCancelledError:
            raise
        except Exception as error:
            trial.error = str(error) if isinstance(error, BertsmithError) else repr(error)
            log.warning("Trial %d failed, and the others continue.", trial.number)
            return trial
        runs[trial.number], warning_count = run, len(result.warnings)
        log_to_mlflow(own, result, run.model.metadata, str(recipe.name))
        for warning in result.warnings[warning_count:]:
            log.warning("%s", warning)
        fields = result.model_dump(include={"metrics", "interval", "model", "steps", "mlflow"})
        return Trial(**trial.model_dump() | fields | {"status": "completed"})

    jobs = {f"Trial {x.number}": partial(run_trial, x) for x in grid}
    trials = run_queued(jobs, max_parallel_trials(recipe), STOP_SECONDS)
    for candidate in grid:  # absolute paths, so that the best recipe can be saved anywhere
        candidate.recipe = with_absolute_paths(candidate.recipe)
    result = rank_trials(grid, trials, [runs[number] for number in sorted(runs)])
    rows = [
        {
            "rank": trial.rank,
            "settings": escape_table_cell(trial.summary),
            result.metric: drop_undefined(trial.metrics).get(result.metric),
            "status": escape_table_cell(trial.error or trial.status),
        }
        for trial in result.trials
    ]
    key = artifact_key(str(recipe.name), "trials")
    create_table_artifact(
        rows, key=key, description=f"Trials, ranked on {result.rows:,} validation rows"
    )
    return result, grid[result.trials[0].number - 1].recipe
