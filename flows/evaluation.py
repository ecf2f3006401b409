"""download -> tokenize -> evaluate -> report"""

from bertsmith import tasks
from bertsmith.orchestration.flow_secrets import flow, with_secrets
from bertsmith.orchestration.reporting import announce, forewarned, reported
from bertsmith.orchestration.work_pools import check_pools
from bertsmith.recipe import Recipe
from bertsmith.results import Result
from bertsmith.steps.checks import check_scoring
from bertsmith.steps.download import scoring_sources
from bertsmith.steps.publish import Run, publish
from bertsmith.store import Store


@flow
def evaluate(recipe: Recipe) -> Result:
    """Score the recipe's model on its test file, else its validation file, else data.train."""
    with reported(), with_secrets(recipe) as recipe:
        check_scoring(Store(), recipe)
        check_pools(Store().root.uri, recipe, exporting=False)
        warnings = forewarned(recipe, "evaluate")
        downloads = tasks.download(recipe, scoring_sources(recipe))
        splits = tasks.tokenize_for_scoring(recipe, downloads)
        scores = tasks.evaluate(recipe, downloads.model, splits)
        run = Run(downloads=downloads, splits=splits, scores=scores)
        return announce(recipe, run, publish(Store(), recipe, run), warnings)
