"""download -> (choose model) -> tokenize -> fine-tune -> evaluate -> export -> (gate) -> report"""

from bertsmith import tasks
from bertsmith.flows.exporting import export_formats
from bertsmith.orchestration.decorators import recipe_flow, with_secrets
from bertsmith.orchestration.preflight import check_training
from bertsmith.orchestration.reporting import (
    emit_decision,
    hint_at_auto,
    log_early_warnings,
    report_result,
)
from bertsmith.orchestration.work_pools import check_pools
from bertsmith.recipe import Recipe
from bertsmith.results import Result
from bertsmith.steps.download import Downloads, training_sources
from bertsmith.steps.publish import Run, publish, summarize_step
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Store
from bertsmith.training.distributed.processes import warm_workers


@recipe_flow
def train(recipe: Recipe) -> Result:
    """Turn a file of labelled text into a fine-tuned, scored and verified model."""
    hint_at_auto(recipe)
    with with_secrets(recipe) as recipe:
        warnings = log_early_warnings(recipe, "train")
        run = train_and_export(recipe)
        return report_result(recipe, run, publish(Store(), recipe, run), warnings)


@recipe_flow
def retrain(recipe: Recipe) -> Result:
    """Train a challenger, and make it the champion only if it passes the promotion gate."""
    hint_at_auto(recipe)
    with with_secrets(recipe) as recipe:
        warnings = log_early_warnings(recipe, "retrain")
        downloads = check_and_download(recipe, exporting=True)
        run = train_and_evaluate(recipe, downloads, tasks.tokenize_for_gate(recipe, downloads))
        run.exports = export_formats(recipe, run)
        decision = tasks.gate(recipe, run)
        decision.result.steps["gate"] = summarize_step([decision])
        promotion = decision.result.promotion
        assert promotion
        emit_decision(promotion)
        recipe = recipe._with_overrides({"name": promotion.name})
        return report_result(recipe, run, decision.result, warnings)


def train_and_export(recipe: Recipe, hold_out: bool = False) -> Run:
    downloads = check_and_download(recipe, exporting=True)
    run = train_and_evaluate(recipe, downloads, tasks.tokenize(recipe, downloads, hold_out))
    run.exports = export_formats(recipe, run)
    return run


def check_and_download(recipe: Recipe, exporting: bool) -> Downloads:
    check_training(Store(), recipe)
    check_pools(Store().root.uri, recipe, exporting)
    if not recipe._chooses_model:
        return tasks.download(recipe, training_sources(recipe))
    data = tasks.download_data(recipe, training_sources(recipe))
    return Downloads.of_choice(data, tasks.choose_model(recipe, data))


def train_and_evaluate(recipe: Recipe, downloads: Downloads, splits: Splits) -> Run:
    recipe = downloads.resolve(recipe)
    with warm_workers():
        trained = tasks.fine_tune(recipe, downloads.model, splits)
        scores = tasks.evaluate(recipe, trained.artifact, splits)
    run = Run(downloads=downloads, splits=splits, trained=trained, scores=scores)
    if splits.scored_out_of_fold:
        run.cross_validation = tasks.cross_validate(recipe, downloads.model, splits)
    return run
