"""Export: each format from the checkpoint or its ONNX, checked on the scored split."""

from collections.abc import Callable, Iterator

from pydantic import Field

from bertsmith.errors import BertsmithError, InputError
from bertsmith.export.build import Exporter, result_of
from bertsmith.formats import tensorrt
from bertsmith.formats.saved_model import why_no_saved_model
from bertsmith.models.config import read_config
from bertsmith.recipe import Recipe
from bertsmith.results import ExportResult
from bertsmith.steps.evaluate import LOGITS_FILE, load_reference
from bertsmith.steps.outcome import Outcome
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Artifact, Store
from bertsmith.store.artifact import small_files


class Exports(Outcome):
    built: dict[str, Artifact] = Field(default_factory=dict)
    not_built: dict[str, ExportResult] = Field(default_factory=dict)

    def artifacts(self) -> Iterator[tuple[str, Artifact]]:
        return (("", artifact) for artifact in self.built.values())

    @property
    def failures(self) -> list[str]:
        return [
            f"The {kind} export failed. {result.reason}"
            for kind, result in self.not_built.items()
            if result.status == "failed"
        ]

    @property
    def cached(self) -> bool:
        return super().cached and not self.failures

    @property
    def warnings(self) -> list[str]:
        return super().warnings + self.failures

    @property
    def results(self) -> dict[str, ExportResult]:
        return {kind: result_of(artifact) for kind, artifact in self.built.items()} | self.not_built


def export_onnx(
    store: Store,
    recipe: Recipe,
    checkpoint: Artifact,
    splits: Splits,
    scores: Artifact,
    why_no_tensorrt: Callable[[], str | None] = tensorrt.why_unavailable,
) -> Exports:
    """Also settles which formats are skipped, which is looked at again on every run."""
    from_onnx = [kind for kind in ("onnx_int8", "tensorrt") if _wants(kind, recipe)]
    if not (_wants("onnx", recipe) or from_onnx):
        return Exports()
    onnx = _exporter(store, recipe, checkpoint, splits, scores).onnx()
    exports = Exports(built={"onnx": onnx})
    for kind in from_onnx:
        reason = None if onnx.files else "the ONNX export was rejected"
        if reason := reason or (why_no_tensorrt() if kind == "tensorrt" else None):
            exports.not_built[kind] = ExportResult(status="skipped", reason=reason)
    return exports


def is_due(kind: str, recipe: Recipe, onnx: Exports) -> bool:
    return _wants(kind, recipe) and kind not in onnx.not_built


def export_onnx_int8(
    store: Store,
    recipe: Recipe,
    checkpoint: Artifact,
    splits: Splits,
    scores: Artifact,
    onnx: Exports,
) -> Exports:
    exporter = _exporter(store, recipe, checkpoint, splits, scores)
    return Exports(built={"onnx_int8": exporter.onnx_int8(onnx.built["onnx"])})


def export_saved_model(
    store: Store, recipe: Recipe, checkpoint: Artifact, splits: Splits, scores: Artifact
) -> Exports:
    if reason := why_no_saved_model(read_config(small_files(checkpoint))):
        raise InputError(f"export.formats names saved_model, but {reason}. Leave it out.")
    exporter = _exporter(store, recipe, checkpoint, splits, scores)
    return Exports(built={"saved_model": exporter.saved_model()})


def export_tensorrt(
    store: Store,
    recipe: Recipe,
    checkpoint: Artifact,
    splits: Splits,
    scores: Artifact,
    onnx: Exports,
) -> Exports:
    exporter = _exporter(store, recipe, checkpoint, splits, scores)
    try:
        return Exports(built={"tensorrt": exporter.tensorrt(onnx.built["onnx"])})
    except (BertsmithError, ImportError) as error:
        return tensorrt_failure(recipe, error)


def tensorrt_failure(recipe: Recipe, error: Exception) -> Exports:
    if recipe.export.formats:
        raise BertsmithError(f"The tensorrt export failed. {error}") from error
    # Nobody asked for it by name, so the model and its ONNX are still delivered.
    return Exports(not_built={"tensorrt": ExportResult(status="failed", reason=str(error))})


def wants_tensorrt(recipe: Recipe) -> bool:
    return _wants("tensorrt", recipe)


def _wants(kind: str, recipe: Recipe) -> bool:
    formats = recipe.export.formats
    return kind in (("onnx", "tensorrt") if formats is None else formats)


def _exporter(
    store: Store, recipe: Recipe, checkpoint: Artifact, splits: Splits, scores: Artifact
) -> Exporter:
    split, splits = splits.encoded[splits.scored], splits.tuned_by(checkpoint)
    inputs = {
        "the scored split": [split.windows.digest, split.examples.digest],
        "the checkpoint's outputs": scores.digest_of(LOGITS_FILE),
        "metric": splits.metric,
        "the settings": splits.settings.model_dump(),
    }
    return Exporter(
        store,
        checkpoint,
        str(recipe.name),
        recipe.export.max_drop,
        inputs,
        lambda: load_reference(store, splits, store.local(scores) / LOGITS_FILE),
    )
