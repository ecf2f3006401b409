"""download -> tokenize -> fine-tune -> evaluate -> export -> (gate) -> report"""

from bertsmith import tasks
from bertsmith.flows.exporting import each_format
from bertsmith.orchestration.events import announce_decision
from bertsmith.orchestration.flow_secrets import flow, with_secrets
from bertsmith.orchestration.reporting import announce, forewarned, reported
from bertsmith.orchestration.work_pools import check_pools
from bertsmith.recipe import Recipe
from bertsmith.results import Result
from bertsmith.steps.checks import check_training
from bertsmith.steps.download import Downloads, training_sources
from bertsmith.steps.publish import Run, publish, summed
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Store
from bertsmith.training.distributed.processes import spare_workers


@flow
def train(recipe: Recipe) -> Result:
    """Turn a file of labelled text into a fine-tuned, scored and verified model."""
    with reported(), with_secrets(recipe) as recipe:
        return delivered(recipe, forewarned(recipe, "train"))


@flow
def retrain(recipe: Recipe) -> Result:
    """Train a challenger, and make it the champion only if it passes the promotion gate."""
    with reported(), with_secrets(recipe) as recipe:
        warnings = forewarned(recipe, "retrain")
        downloads = checked_downloads(recipe, exporting=True)
        run = trained_and_scored(recipe, downloads, tasks.tokenize_for_gate(recipe, downloads))
        run.exports = each_format(recipe, run)
        decision = tasks.gate(recipe, run)
        decision.result.steps["gate"] = summed([decision])
        promotion = decision.result.promotion
        assert promotion
        announce_decision(promotion.name, promotion)
        return announce(recipe._with({"name": promotion.name}), run, decision.result, warnings)


def delivered(recipe: Recipe, warnings: list[str]) -> Result:
    downloads = checked_downloads(recipe, exporting=True)
    run = trained_and_scored(recipe, downloads, tasks.tokenize(recipe, downloads))
    run.exports = each_format(recipe, run)
    return announce(recipe, run, publish(Store(), recipe, run), warnings)


def checked_downloads(recipe: Recipe, exporting: bool) -> Downloads:
    check_training(Store(), recipe)
    check_pools(Store().root.uri, recipe, exporting)
    return tasks.download(recipe, training_sources(recipe))


def trained_and_scored(recipe: Recipe, downloads: Downloads, splits: Splits) -> Run:
    with spare_workers():
        trained = tasks.fine_tune(recipe, downloads.model, splits)
        scores = tasks.evaluate(recipe, trained.artifact, splits)
    return Run(downloads=downloads, splits=splits, trained=trained, scores=scores)
