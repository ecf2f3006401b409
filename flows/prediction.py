"""download -> predict, here or in shards on a pool"""

from bertsmith import tasks
from bertsmith.orchestration.decorators import recipe_flow, with_secrets
from bertsmith.orchestration.preflight import check_prediction
from bertsmith.orchestration.reporting import log_early_warnings, report_predictions
from bertsmith.orchestration.work_pools import check_prediction_pool
from bertsmith.recipe import Recipe
from bertsmith.results import PredictResult
from bertsmith.steps.predict import deliver_predictions
from bertsmith.store import Store


@recipe_flow
def predict(recipe: Recipe) -> PredictResult:
    """Predict each row of the recipe's test file, else its validation file, else data.train."""
    with with_secrets(recipe) as recipe:
        check_prediction(Store(), recipe)
        check_prediction_pool(Store().root.uri, recipe)
        warnings = log_early_warnings(recipe, "predict")
        inputs = tasks.download_inputs(recipe)
        predictions = tasks.predict(recipe, inputs)
        result = deliver_predictions(Store(), recipe, inputs, predictions)
        return report_predictions(recipe, inputs, result, warnings)
