"""For each trial: download -> tokenize -> fine-tune -> evaluate. Then rank them."""

from bertsmith import tasks
from bertsmith.flows.training import checked_downloads, trained_and_scored
from bertsmith.recipe import Recipe
from bertsmith.results import SweepResult
from bertsmith.steps.download import Downloads
from bertsmith.steps.tokenizing import Splits
from bertsmith.tasks.definitions import flow, with_secrets
from bertsmith.tasks.reporting import reported
from bertsmith.tasks.trials import run_trials


@flow
def sweep(recipe: Recipe) -> SweepResult:
    """Train a model for each combination in sweep.vary, and rank them on validation."""
    with reported(), with_secrets(recipe):
        return run_trials(recipe, _prepare, trained_and_scored)


def _prepare(trial: Recipe) -> tuple[Downloads, Splits]:
    downloads = checked_downloads(trial, exporting=False)
    return downloads, tasks.tokenize(trial, downloads)
