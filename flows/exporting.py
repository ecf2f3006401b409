"""download -> tokenize -> evaluate -> export -> report"""

from bertsmith import tasks
from bertsmith.orchestration.decorators import recipe_flow, with_secrets
from bertsmith.orchestration.preflight import check_export
from bertsmith.orchestration.reporting import log_early_warnings, report_result
from bertsmith.orchestration.work_pools import check_pools
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import RecipeWithOptionalData
from bertsmith.results import Result
from bertsmith.steps.download import scoring_sources
from bertsmith.steps.export import Exports, requested_formats
from bertsmith.steps.publish import Run, publish
from bertsmith.store import Store
from bertsmith.tasks.export import FORMAT_TASKS, export_onnx


@recipe_flow
def export(recipe: RecipeWithOptionalData) -> Result:
    """Export the recipe's model, and verify each format on its data. data.train may be `none`."""
    with with_secrets(recipe) as recipe:
        check_export(Store(), recipe)
        check_pools(Store().root.uri, recipe, exporting=True)
        warnings = log_early_warnings(recipe, "export")
        downloads = tasks.download(recipe, scoring_sources(recipe))
        splits = tasks.tokenize_for_scoring(recipe, downloads)
        scores = tasks.evaluate(recipe, downloads.model, splits)
        run = Run(downloads=downloads, splits=splits, scores=scores)
        run.exports = export_formats(recipe, run)
        return report_result(recipe, run, publish(Store(), recipe, run), warnings)


def export_formats(recipe: Recipe, run: Run) -> list[Exports]:
    inputs = run.model, run.splits, run.scores.artifact
    exports = [onnx := export_onnx(recipe, *inputs)]
    for name in requested_formats(recipe):
        if name in FORMAT_TASKS and name not in onnx.not_built:
            exports.append(FORMAT_TASKS[name](recipe, *inputs, onnx))
    return exports
