"""One task for each export format."""

from functools import partial

from bertsmith.components import FORMATS
from bertsmith.formats.base import BASE_FORMAT
from bertsmith.orchestration import pool_steps
from bertsmith.orchestration.decorators import cached_task
from bertsmith.steps.export import POOL_FORMAT, export_format

export_onnx = cached_task(
    "export",
    pool_steps.export_onnx,
    lambda recipe, *_: "nothing" if recipe.export.formats == [] else BASE_FORMAT,
)
# The formats that follow it, by name.
FORMAT_TASKS = {
    name: cached_task(
        f"export_{name}",
        pool_steps.export_tensorrt if name == POOL_FORMAT else partial(export_format, name),
        lambda recipe, *_: recipe.name,
    )
    for name in FORMATS
    if name != BASE_FORMAT
}
