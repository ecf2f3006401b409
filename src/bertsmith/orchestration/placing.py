"""The steps that a pool can take. Each runs here, or is found in the store, or becomes a job."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from prefect.runtime import deployment

from bertsmith.errors import BertsmithError, InputError
from bertsmith.export.package import MODEL_FILES
from bertsmith.models.config import read_config, why_not_built_in
from bertsmith.orchestration.dispatch import dispatch, run_with_joint_progress
from bertsmith.orchestration.job_monitor import RunCancelledError
from bertsmith.orchestration.work_pools import export_placement, placement_on
from bertsmith.pools.job_spec import ModelOrder, Order, PredictOrder
from bertsmith.pools.placement import Placement
from bertsmith.recipe import Recipe
from bertsmith.recipe.addresses import without_tokens
from bertsmith.recipe.text import DefaultName
from bertsmith.results import ExportResult
from bertsmith.runtime import hardware
from bertsmith.steps import evaluate as evaluating
from bertsmith.steps import export as exporting
from bertsmith.steps import fine_tune as fine_tuning
from bertsmith.steps import gate as gating
from bertsmith.steps import predict as predicting
from bertsmith.steps.export import Exports
from bertsmith.steps.outcome import Stored
from bertsmith.steps.publish import Run
from bertsmith.steps.sharding import Shards
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Artifact, Step, Store
from bertsmith.store.artifact import small_files
from bertsmith.store.digests import digest_of_values


def fine_tune(store: Store, recipe: Recipe, base: Artifact, splits: Splits) -> Stored:
    if recipe.compute.pool == "local":
        return fine_tuning.fine_tune(store, recipe, base, splits)
    config, placement = read_config(small_files(base)), placement_on(recipe.compute.pool, recipe)
    if why_not_built_in(config) and recipe.export.formats != [] and not hardware.installed("torch"):
        raise InputError(
            "This model's ONNX export needs PyTorch where the parent flow runs. Install "
            "bertsmith's `torch` extra there, or set export.formats to []."
        )
    settled = placement.settled(config)
    engine, precision = settled.train.engine, settled.train.precision
    step = fine_tuning.training_step(settled, base, splits, engine, precision)
    order = _order("train", step.key, placement, settled, model=base, splits=splits)
    return _found_or_ordered(store, step, placement, order)


def evaluate(store: Store, recipe: Recipe, checkpoint: Artifact, splits: Splits) -> Stored:
    if recipe.compute.pool == "local":
        return evaluating.evaluate(store, recipe, checkpoint, splits)
    placement = placement_on(recipe.compute.pool, recipe).on_one_machine()
    settled = placement.settled(read_config(small_files(checkpoint)))
    step = evaluating.scoring_step(settled, checkpoint, splits, settled.train.engine)
    order = _order("score", step.key, placement, settled, model=checkpoint, splits=splits)
    scores = _found_or_ordered(store, step, placement, order)
    if checkpoint.step == "fine_tune" and not checkpoint.cached:
        scores.artifact.cached = False  # this run's training job did the scoring too
    return scores


def gate(store: Store, recipe: Recipe, run: Run) -> gating.Decided:
    # A deployment's recipe has its name written out, whether or not anyone chose it.
    if deployment.id and recipe.name == recipe._name_of_the_data():
        recipe = recipe._with({"name": DefaultName(recipe.name)})
    return gating.gate(store, recipe, run, evaluate)


def export_onnx(
    store: Store, recipe: Recipe, checkpoint: Artifact, splits: Splits, scores: Artifact
) -> Exports:
    there = export_placement(recipe) if exporting.wants_tensorrt(recipe) else None
    if there is None:
        return exporting.export_onnx(store, recipe, checkpoint, splits, scores)
    return exporting.export_onnx(store, recipe, checkpoint, splits, scores, there.why_no_tensorrt)


def export_tensorrt(
    store: Store,
    recipe: Recipe,
    checkpoint: Artifact,
    splits: Splits,
    scores: Artifact,
    onnx: Exports,
) -> Exports:
    there = export_placement(recipe)
    if there is None:
        return exporting.export_tensorrt(store, recipe, checkpoint, splits, scores, onnx)
    # The engine's own key holds the GPU and TensorRT's version, which only the job can see.
    source = onnx.built["onnx"]
    setup = [there.image, there.value("accelerator")]
    nodes = there.node_selector
    graph = [source.key, source.digest_of(MODEL_FILES["onnx"])]
    key = digest_of_values([graph, there.kind.word, setup, nodes])

    def look() -> Exports | None:
        note = store.read_note("engines", key)
        if "skipped" in note:
            skipped = ExportResult(status="skipped", reason=note["skipped"])
            return Exports(not_built={"tensorrt": skipped})
        engine = store.find("tensorrt", note["key"]) if "key" in note else None
        return Exports(built={"tensorrt": engine}) if engine else None

    # A format that is asked for by name is worth another look, since the image may have changed.
    if (exports := look()) and (exports.built or not recipe.export.formats):
        return exports
    inputs = {"model": checkpoint, "splits": splits, "scores": scores, "onnx": onnx}
    try:
        dispatch(store, there, _order("tensorrt", key, there, there.recipe, **inputs))
        exports = look()
        if exports is None:
            raise BertsmithError(_missing(store))
        if exports.not_built and recipe.export.formats:
            raise BertsmithError(f"{exports.not_built['tensorrt'].reason}.")
    except RunCancelledError:
        raise
    except BertsmithError as error:
        return exporting.tensorrt_failure(recipe, error)
    for engine in exports.built.values():
        engine.cached = False
    return exports


def predict(store: Store, recipe: Recipe, inputs: predicting.Inputs) -> Stored:
    if recipe.compute.pool == "local":
        return predicting.predict(store, recipe, inputs)
    placement = placement_on(recipe.compute.pool, recipe).for_prediction()

    def send(shards: Shards) -> None:
        there, checkpoint = placement, shards.model.checkpoint
        if checkpoint and why_not_built_in(read_config(small_files(checkpoint))):
            there = placement.with_changes({"train.engine": "torch"})
        key = digest_of_values([shards.step(recipe, name).key for name in shards.inputs.files])
        stored = without_tokens(there.recipe)
        order = PredictOrder(key=key, device=there.device, recipe=stored, shards=shards)
        dispatch(store, there, order)

    def run_jobs(_: Store, __: Recipe, shares: Sequence[Shards]) -> None:
        run_with_joint_progress([partial(send, shards) for shards in shares])

    return predicting.predict_on_pool(store, recipe, inputs, placement.device == "cuda", run_jobs)


def _order(work: Any, key: str, placement: Placement, recipe: Recipe, **inputs: Any) -> Order:
    return ModelOrder(
        work=work, key=key, device=placement.device, recipe=without_tokens(recipe), **inputs
    )


def _found_or_ordered(store: Store, step: Step, placement: Placement, order: Order) -> Stored:
    if artifact := store.find(step.name, step.key):
        return Stored(artifact=artifact)
    dispatch(store, replace(placement, recipe=order.recipe), order)  # its engine picks the image
    if not (artifact := store.find(step.name, step.key)):
        raise BertsmithError(_missing(store))
    return Stored(artifact=artifact.model_copy(update={"cached": False}))


def _missing(store: Store) -> str:
    return f"The job ended well, but its result is not in {store.root.uri}. Run the recipe again."
