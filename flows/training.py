"""download -> tokenize -> fine-tune -> evaluate -> export -> report"""

from bertsmith import tasks
from bertsmith.flows.exporting import each_format
from bertsmith.recipe import Recipe
from bertsmith.results import Result
from bertsmith.steps.checks import check_training
from bertsmith.steps.download import training_sources
from bertsmith.steps.publish import publish
from bertsmith.store import Store
from bertsmith.tasks.definitions import flow, with_secrets
from bertsmith.tasks.pools import check_pools
from bertsmith.tasks.reporting import announce, reported


@flow
def train(recipe: Recipe) -> Result:
    """Turn a file of labelled text into a fine-tuned, scored and verified model."""
    with reported(), with_secrets(recipe) as recipe:
        check_training(Store(), recipe)
        check_pools(Store().root.uri, recipe, exporting=True)
        downloads = tasks.download(recipe, training_sources(recipe))
        splits = tasks.tokenize(recipe, downloads)
        trained = tasks.fine_tune(recipe, downloads.model, splits)
        scores = tasks.evaluate(recipe, trained.artifact, splits)
        exports = each_format(recipe, trained.artifact, splits, scores)
        result = publish(Store(), recipe, downloads, splits, scores, trained, exports)
        return announce(recipe, result)
