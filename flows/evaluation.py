"""download -> tokenize -> evaluate -> report"""

from bertsmith import tasks
from bertsmith.orchestration.decorators import recipe_flow, with_secrets
from bertsmith.orchestration.preflight import check_evaluation
from bertsmith.orchestration.reporting import log_early_warnings, report_result
from bertsmith.orchestration.work_pools import check_pools
from bertsmith.recipe import Recipe
from bertsmith.results import Result
from bertsmith.steps.download import scoring_sources
from bertsmith.steps.publish import Run, publish
from bertsmith.store import Store


@recipe_flow
def evaluate(recipe: Recipe) -> Result:
    """Score the recipe's model on its test file, else its validation file, else data.train."""
    with with_secrets(recipe) as recipe:
        check_evaluation(Store(), recipe)
        check_pools(Store().root.uri, recipe, exporting=False)
        warnings = log_early_warnings(recipe, "evaluate")
        downloads = tasks.download(recipe, scoring_sources(recipe))
        splits = tasks.tokenize_for_scoring(recipe, downloads)
        scores = tasks.evaluate(recipe, downloads.model, splits)
        run = Run(downloads=downloads, splits=splits, scores=scores)
        return report_result(recipe, run, publish(Store(), recipe, run), warnings)
