"""For each trial: download -> tokenize -> fine-tune -> evaluate. Then export the best."""

from bertsmith import tasks
from bertsmith.flows.training import checked_downloads, delivered, trained_and_scored
from bertsmith.orchestration.flow_secrets import flow, with_secrets
from bertsmith.orchestration.reporting import forewarned, reported
from bertsmith.orchestration.trials import run_trials
from bertsmith.recipe import Recipe
from bertsmith.recipe.addresses import filled_in
from bertsmith.results import SweepResult
from bertsmith.steps.checks import check_output
from bertsmith.steps.download import Downloads
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Store


@flow
def sweep(recipe: Recipe) -> SweepResult:
    """Train a model for each combination in sweep.vary, and rank them on validation."""
    with reported(), with_secrets(recipe) as expanded:
        warnings = forewarned(expanded, "sweep")
        if recipe.output:
            check_output(Store(), expanded)
        result, best = run_trials(recipe, _prepare, trained_and_scored)
        result.warnings += warnings
        if recipe.output:  # the best trial is in the store, so this only scores and exports it
            result.best = delivered(filled_in(best), [])
            result.output = result.best.output
            result.warnings = list(dict.fromkeys(result.warnings + result.best.warnings))
        return result


def _prepare(trial: Recipe) -> tuple[Downloads, Splits]:
    downloads = checked_downloads(trial, exporting=False)
    return downloads, tasks.tokenize(trial, downloads)
