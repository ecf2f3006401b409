"""For each trial: download -> tokenize -> fine-tune -> evaluate. Then export the best."""

from bertsmith import tasks
from bertsmith.flows.training import check_and_download, train_and_evaluate, train_and_publish
from bertsmith.orchestration.decorators import flow, run_reporting, with_secrets
from bertsmith.orchestration.preflight import check_output
from bertsmith.orchestration.reporting import log_early_warnings, report_trials
from bertsmith.orchestration.sweep import run_trials
from bertsmith.recipe import Recipe
from bertsmith.recipe.secrets import expand_variables
from bertsmith.results import SweepResult
from bertsmith.steps.download import Downloads
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Store


@flow
def sweep(recipe: Recipe) -> SweepResult:
    """Train a model for each combination in sweep.vary, and rank them on validation."""
    with run_reporting(), with_secrets(recipe) as expanded:
        warnings = log_early_warnings(expanded, "sweep")
        if recipe.output:
            check_output(Store(), expanded)
        result, best = run_trials(recipe, _prepare, train_and_evaluate)
        report_trials(recipe, result)
        result.warnings += warnings
        if recipe.output:  # the best trial is in the store, so this only scores and exports it
            result.best = train_and_publish(expand_variables(best), [])
            result.output = result.best.output
            result.warnings = list(dict.fromkeys(result.warnings + result.best.warnings))
        return result


def _prepare(trial: Recipe) -> tuple[Downloads, Splits]:
    downloads = check_and_download(trial, exporting=False)
    return downloads, tasks.tokenize(trial, downloads)
