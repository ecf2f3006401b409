"""download -> tokenize -> evaluate -> export -> report"""

from bertsmith import tasks
from bertsmith.orchestration.flow_secrets import flow, with_secrets
from bertsmith.orchestration.reporting import announce, forewarned, reported
from bertsmith.orchestration.work_pools import check_pools
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import DataOptional
from bertsmith.results import Result
from bertsmith.steps.checks import check_exporting
from bertsmith.steps.download import scoring_sources
from bertsmith.steps.export import Exports, is_due
from bertsmith.steps.publish import Run, publish
from bertsmith.store import Store


@flow
def export(recipe: DataOptional) -> Result:
    """Export the recipe's model, and verify each format on its data. data.train may be `none`."""
    with reported(), with_secrets(recipe) as recipe:
        check_exporting(Store(), recipe)
        check_pools(Store().root.uri, recipe, exporting=True)
        warnings = forewarned(recipe, "export")
        downloads = tasks.download(recipe, scoring_sources(recipe))
        splits = tasks.tokenize_for_scoring(recipe, downloads)
        scores = tasks.evaluate(recipe, downloads.model, splits)
        run = Run(downloads=downloads, splits=splits, scores=scores)
        run.exports = each_format(recipe, run)
        return announce(recipe, run, publish(Store(), recipe, run), warnings)


def each_format(recipe: Recipe, run: Run) -> list[Exports]:
    checked_on = run.model, run.splits, run.scores.artifact
    exports = [onnx := tasks.export_onnx(recipe, *checked_on)]
    if is_due("onnx_int8", recipe, onnx):
        exports.append(tasks.export_onnx_int8(recipe, *checked_on, onnx))
    if is_due("saved_model", recipe, onnx):
        exports.append(tasks.export_saved_model(recipe, *checked_on))
    if is_due("tensorrt", recipe, onnx):
        exports.append(tasks.export_tensorrt(recipe, *checked_on, onnx))
    return exports
