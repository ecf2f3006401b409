"""download -> tokenize -> evaluate -> report"""

from prefect import flow

from bertsmith import tasks
from bertsmith.recipe import Recipe
from bertsmith.results import Result
from bertsmith.steps.checks import check_scoring
from bertsmith.steps.download import scoring_sources
from bertsmith.steps.publish import publish
from bertsmith.store import Store
from bertsmith.tasks.reporting import announce, reported


@flow(name="evaluate", persist_result=False)
def evaluate(recipe: Recipe) -> Result:
    """Score the recipe's model on its test file, else its validation file, else data.train."""
    with reported():
        check_scoring(Store(), recipe)
        downloads = tasks.download(recipe, scoring_sources(recipe))
        splits = tasks.tokenize_for_scoring(recipe, downloads)
        scores = tasks.evaluate(recipe, downloads.model, splits)
        return announce(recipe, publish(Store(), recipe, downloads, splits, scores))
