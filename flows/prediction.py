"""download -> predict, here or in shards on a pool"""

from bertsmith import tasks
from bertsmith.orchestration.flow_secrets import flow, with_secrets
from bertsmith.orchestration.reporting import announce_predictions, forewarned, reported
from bertsmith.orchestration.work_pools import check_prediction_pool
from bertsmith.recipe import Recipe
from bertsmith.results import PredictResult
from bertsmith.steps.checks import check_predicting
from bertsmith.steps.predict import deliver
from bertsmith.store import Store


@flow
def predict(recipe: Recipe) -> PredictResult:
    """Predict each row of the recipe's test file, else its validation file, else data.train."""
    with reported(), with_secrets(recipe) as recipe:
        check_predicting(Store(), recipe)
        check_prediction_pool(Store().root.uri, recipe)
        warnings = forewarned(recipe, "predict")
        inputs = tasks.download_inputs(recipe)
        predictions = tasks.predict(recipe, inputs)
        result = deliver(Store(), recipe, inputs, predictions)
        return announce_predictions(recipe, result, warnings)
