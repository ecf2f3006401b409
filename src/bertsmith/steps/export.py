"""Export: each format from the checkpoint or its ONNX, verified on the scored split."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from pydantic import Field

from bertsmith.components import FORMATS
from bertsmith.data.arrow import load_examples
from bertsmith.errors import BertsmithError, InputError
from bertsmith.export.build import Exporter, export_result
from bertsmith.export.verify import Reference
from bertsmith.formats.base import BASE_FORMAT
from bertsmith.models.config import ModelConfig, read_config
from bertsmith.objectives import get_objective
from bertsmith.objectives.windows import StoredWindows
from bertsmith.recipe import Recipe
from bertsmith.results import ExportResult
from bertsmith.steps.evaluate import LOGITS_FILE, load_reference
from bertsmith.steps.fine_tune import find_fitted_head
from bertsmith.steps.outcome import Outcome
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Artifact, Store
from bertsmith.store.artifact import fetch_json_files

# The one format whose build a pool can take: the job spec has no other.
POOL_FORMAT = "tensorrt"


class Exports(Outcome):
    built: dict[str, Artifact] = Field(default_factory=dict)
    not_built: dict[str, ExportResult] = Field(default_factory=dict)

    def artifacts(self) -> Iterator[tuple[str, Artifact]]:
        return (("", artifact) for artifact in self.built.values())

    @property
    def failures(self) -> list[str]:
        failed = {name: x for name, x in self.not_built.items() if x.status == "failed"}
        return [f"The {name} export failed. {result.reason}" for name, result in failed.items()]

    @property
    def cached(self) -> bool:
        return super().cached and not self.failures

    @property
    def warnings(self) -> list[str]:
        return super().warnings + self.failures

    @property
    def results(self) -> dict[str, ExportResult]:
        return {name: export_result(export) for name, export in self.built.items()} | self.not_built


def requested_formats(recipe: Recipe) -> list[str]:
    """In the order of building: last those that may have to wait for a pool's GPU."""
    names = recipe.export.formats
    if names is None:
        names = [name for name, format in FORMATS.items() if format.built_by_default]
    requested = (name for name in FORMATS if name in names)
    return sorted(requested, key=lambda name: FORMATS[name].needs_gpu)


def check_formats(recipe: Recipe, config: ModelConfig | None) -> None:
    """Refuse a named format that this machine cannot build, unless a pool may build it."""
    for name in recipe.export.formats or ():
        if name != POOL_FORMAT and (reason := FORMATS[name].why_unavailable(config)):
            raise InputError(f"export.formats names {name}, but {reason}. Leave it out.")


def export_onnx(
    store: Store,
    recipe: Recipe,
    checkpoint: Artifact,
    splits: Splits,
    scores: Artifact,
    why_pool_cannot: Callable[[], str | None] | None = None,
) -> Exports:
    """Also decides which of the other formats are skipped. That decision is never cached."""
    names, exports = requested_formats(recipe), Exports()
    if any(BASE_FORMAT in (name, FORMATS[name].built_from) for name in names):
        exporter = _exporter(store, recipe, checkpoint, splits, scores)
        exports.built[BASE_FORMAT] = exporter.export(BASE_FORMAT)
    for name in names:
        format, reason = FORMATS[name], None
        if format.built_from and not exports.built[format.built_from].files:
            reason = "the ONNX export was rejected"
        elif name == POOL_FORMAT and why_pool_cannot:
            reason = why_pool_cannot()
        elif format.built_by_default:
            reason = format.why_unavailable(read_config(fetch_json_files(checkpoint)))
        if reason:
            exports.not_built[name] = ExportResult(status="skipped", reason=reason)
    return exports


def export_format(
    name: str,
    store: Store,
    recipe: Recipe,
    checkpoint: Artifact,
    splits: Splits,
    scores: Artifact,
    onnx: Exports,
) -> Exports:
    """Any format but the first. `onnx` is what `export_onnx` returned."""
    check_formats(recipe, read_config(fetch_json_files(checkpoint)))
    format, exporter = FORMATS[name], _exporter(store, recipe, checkpoint, splits, scores)
    source = onnx.built[format.built_from] if format.built_from else None
    try:
        return Exports(built={name: exporter.export(name, source)})
    except (BertsmithError, ImportError) as error:
        if not format.built_by_default:
            raise
        return handle_failure(name, recipe, error)


def handle_failure(name: str, recipe: Recipe, error: Exception) -> Exports:
    if recipe.export.formats:
        raise BertsmithError(f"The {name} export failed. {error}") from error
    # Nobody asked for it by name, so the model and its ONNX are still delivered.
    return Exports(not_built={name: ExportResult(status="failed", reason=str(error))})


export_tensorrt = partial(export_format, POOL_FORMAT)
handle_tensorrt_failure = partial(handle_failure, POOL_FORMAT)


def requests_tensorrt(recipe: Recipe) -> bool:
    return POOL_FORMAT in requested_formats(recipe)


def _exporter(
    store: Store, recipe: Recipe, checkpoint: Artifact, splits: Splits, scores: Artifact
) -> Exporter:
    split, splits = splits.encoded[splits.scored], splits.with_tuned_config(checkpoint)
    inputs = {
        "the scored split": [split.windows.digest, split.examples.digest],
        "the checkpoint's outputs": scores.digest_of(LOGITS_FILE),
        "metric": splits.metric,
        "the settings": splits.config.model_dump(),
    }

    def reference() -> Reference:
        return load_reference(store, splits, store.local_path(scores) / LOGITS_FILE)

    exporter = Exporter(
        store, checkpoint, str(recipe.name), recipe.export.max_drop, inputs, reference
    )
    if "train" not in splits.encoded:
        objective = get_objective(splits.config.objective)
        exporter.needs_held_out = splits.labelled and objective.is_supervised
    elif splits.cross_validated or splits.scored != "validation":
        # Not the test rows, which can then show whether a threshold holds.
        exporter.load_held_out = partial(_load_validation, store, checkpoint, splits)
    return exporter


def _load_validation(store: Store, checkpoint: Artifact, splits: Splits) -> Reference | None:
    split, logits = splits.encoded["validation"], []
    if splits.cross_validated:
        if not (head := find_fitted_head(store, checkpoint)):
            return None
        logits = list(np.load(store.local_path(head) / LOGITS_FILE))
    examples, windows = load_examples(split.examples.path(store)), StoredWindows(split.path(store))
    return Reference(examples, windows, logits, splits.config, splits.metric)
