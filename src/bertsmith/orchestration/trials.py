"""Run a sweep's trials in parallel. A trial that fails does not stop the others."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from prefect.artifacts import create_table_artifact

from bertsmith.errors import BertsmithError
from bertsmith.objectives.scores import defined
from bertsmith.orchestration.job_monitor import RunCancelledError
from bertsmith.orchestration.reporting import artifact_key
from bertsmith.pools.reachability import anchored
from bertsmith.recipe import Recipe
from bertsmith.recipe.addresses import filled_in
from bertsmith.report.markdown import cell
from bertsmith.results import SweepResult, Trial
from bertsmith.runtime.threads import in_turns
from bertsmith.steps.download import Downloads
from bertsmith.steps.publish import Run, result_of
from bertsmith.steps.sweep import Candidate, candidates, max_parallel_trials, rank_trials
from bertsmith.steps.tokenize import Splits
from bertsmith.steps.tracking import track
from bertsmith.store import Store
from bertsmith.training.distributed.launch import STOP_SECONDS

log = logging.getLogger(__name__)


def run_trials(
    recipe: Recipe,
    prepare: Callable[[Recipe], tuple[Downloads, Splits]],
    finish: Callable[[Recipe, Downloads, Splits], Run],
) -> tuple[SweepResult, Recipe]:
    """Return the ranking, and the best trial's recipe with the secrets that the result masks."""
    grid, runs = candidates(recipe), dict[int, Run]()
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
                inputs = prepare(own := filled_in(own))
                lock = training_locks[own.model_dump_json(exclude={"name", "compute"})]
            with lock:
                run = finish(own, *inputs)
            result = result_of(Store(), own, run, baselines=False)
        except RunCancelledError:
            raise
        except Exception as error:
            trial.error = str(error) if isinstance(error, BertsmithError) else repr(error)
            log.warning("Trial %d failed, and the others continue.", trial.number)
            return trial
        runs[trial.number], warning_count = run, len(result.warnings)
        track(own, result, run.model.facts, str(recipe.name))
        for warning in result.warnings[warning_count:]:
            log.warning("%s", warning)
        fields = result.model_dump(include={"metrics", "interval", "model", "steps", "mlflow"})
        return Trial(**trial.model_dump() | fields | {"status": "completed"})

    jobs = {f"Trial {x.number}": partial(run_trial, x) for x in grid}
    trials = in_turns(jobs, max_parallel_trials(recipe), STOP_SECONDS)
    for candidate in grid:  # absolute paths, so that the best recipe can be saved anywhere
        candidate.recipe = anchored(candidate.recipe)
    result = rank_trials(grid, trials, [runs[number] for number in sorted(runs)])
    rows = [
        {
            "rank": trial.rank,
            "settings": cell(trial.summary),
            result.metric: defined(trial.metrics).get(result.metric),
            "status": cell(trial.error or trial.status),
        }
        for trial in result.trials
    ]
    key = artifact_key(str(recipe.name), "trials")
    create_table_artifact(
        rows, key=key, description=f"Trials, ranked on {result.rows:,} validation rows"
    )
    return result, grid[result.trials[0].number - 1].recipe
