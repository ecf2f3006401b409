"""Run a sweep's trials side by side, so that one's failure ends no other."""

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
from bertsmith.steps.sweep import Candidate, candidates, ranked, width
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
    """Also the best trial's recipe, with any token that the result leaves out."""
    tried, runs = candidates(recipe), dict[int, Run]()
    # One at a time, so that each finds in the store what an earlier one has made.
    preparing = threading.Lock()
    # Trials that differ only in placement train the same model.
    training: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def attempt(candidate: Candidate) -> Trial:
        own = candidate.trial
        trial = Trial(number=candidate.number, settings=candidate.settings, status="failed")
        try:
            with preparing:
                log.info("Trial %d of %d: %s.", trial.number, len(tried), trial.summary)
                inputs = prepare(own := filled_in(own))
                lock = training[own.model_dump_json(exclude={"name", "compute"})]
            with lock:
                run = finish(own, *inputs)
            result = result_of(Store(), own, run)
        except RunCancelledError:
            raise
        except Exception as error:
            trial.error = str(error) if isinstance(error, BertsmithError) else repr(error)
            log.warning("Trial %d failed, and the others go on.", trial.number)
            return trial
        runs[trial.number], known = run, len(result.warnings)
        for warning in track(own, result, run.model.facts, str(recipe.name)).warnings[known:]:
            log.warning("%s", warning)
        shared = result.model_dump(include={"metrics", "interval", "model", "steps", "mlflow"})
        return Trial(**trial.model_dump() | shared | {"status": "completed"})

    jobs = {f"Trial {each.number}": partial(attempt, each) for each in tried}
    trials = in_turns(jobs, width(recipe), STOP_SECONDS)
    for each in tried:  # so that the best recipe can be saved anywhere
        each.recipe = anchored(each.recipe)
    result = ranked(tried, trials, [runs[number] for number in sorted(runs)])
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
    return result, tried[result.trials[0].number - 1].recipe
