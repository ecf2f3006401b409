"""For each trial: download -> tokenize -> fine-tune -> evaluate. Then export the best."""

from bertsmith import tasks
from bertsmith.flows.training import check_and_download, train_and_evaluate, train_and_export
from bertsmith.orchestration.decorators import recipe_flow, with_secrets
from bertsmith.orchestration.preflight import check_output
from bertsmith.orchestration.reporting import (
    log_early_warnings,
    record_result,
    report_sweep,
    report_trials,
)
from bertsmith.orchestration.sweep import run_trials
from bertsmith.recipe import Recipe
from bertsmith.recipe.secrets import expand_variables
from bertsmith.results import SweepResult
from bertsmith.steps.download import Downloads
from bertsmith.steps.publish import publish
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Store


@recipe_flow
def sweep(recipe: Recipe) -> SweepResult:
    """Train a model for each combination in sweep.vary, and rank them on validation."""
    with with_secrets(recipe) as expanded:
        warnings = log_early_warnings(expanded, "sweep")
        if recipe.output:
            check_output(Store(), expanded)
        result, best, run = run_trials(recipe, _prepare, train_and_evaluate)
        report_trials(recipe, result)
        result.warnings += warnings
        if recipe.output:  # the best trial is in the store, so this only scores and exports it
            run = train_and_export(best := expand_variables(best), hold_out=True)
            result.best = record_result(best, run, publish(Store(), best, run), [])
            result.output = result.best.output
            result.warnings = list(dict.fromkeys(result.warnings + result.best.warnings))
        report_sweep(recipe, result, run)
        return result


def _prepare(trial: Recipe) -> tuple[Downloads, Splits]:
    downloads = check_and_download(trial, exporting=False)
    return downloads, tasks.tokenize(trial, downloads, hold_out=True)
