"""The steps that can run on a pool. Each runs here, is found in the store, or becomes a job."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from prefect.runtime import deployment

from bertsmith.components import FORMATS, POOLS
from bertsmith.errors import BertsmithError, InputError
from bertsmith.formats import tensorrt
from bertsmith.models.config import read_config, why_unsupported_architecture
from bertsmith.orchestration.dispatch import dispatch, run_with_joint_progress
from bertsmith.orchestration.work_pools import export_placement, load_placement
from bertsmith.pools.job_spec import ModelJobSpec, PredictJobSpec, RunCancelledError
from bertsmith.pools.placement import Placement
from bertsmith.recipe import Recipe
from bertsmith.recipe.parsing import DefaultName
from bertsmith.results import ExportResult
from bertsmith.runtime import hardware
from bertsmith.steps import evaluate as evaluate_step
from bertsmith.steps import export as export_step
from bertsmith.steps import fine_tune as fine_tune_step
from bertsmith.steps import gate as gate_step
from bertsmith.steps import predict as predict_step
from bertsmith.steps.export import Exports
from bertsmith.steps.outcome import ArtifactOutcome
from bertsmith.steps.publish import Run
from bertsmith.steps.sharding import Shards
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Artifact, Step, Store
from bertsmith.store.artifact import fetch_json_files
from bertsmith.store.digests import digest_of_values

_NO_RESULT = "The job succeeded, but its result is not in {}. Run the recipe again."


def fine_tune(store: Store, recipe: Recipe, base: Artifact, splits: Splits) -> ArtifactOutcome:
    if POOLS[recipe.compute.pool].is_local:
        return fine_tune_step.fine_tune(store, recipe, base, splits)
    config = read_config(fetch_json_files(base))
    placement = load_placement(recipe.compute.pool, recipe)
    needs_torch = why_unsupported_architecture(config) and recipe.export.formats != []
    if needs_torch and not hardware.is_installed("torch"):
        raise InputError(
            "This model's ONNX export needs PyTorch where the parent flow runs. Install "
            "bertsmith's `torch` extra there, or set export.formats to []."
        )
    placement = placement.resolve(config)
    engine, precision = placement.recipe.train.engine, placement.recipe.train.precision
    step = fine_tune_step.fine_tune_step(placement.recipe, base, splits, engine, precision)
    return _find_or_run(store, step, placement, work="train", model=base, splits=splits)


def evaluate(store: Store, recipe: Recipe, checkpoint: Artifact, splits: Splits) -> ArtifactOutcome:
    if POOLS[recipe.compute.pool].is_local:
        return evaluate_step.evaluate(store, recipe, checkpoint, splits)
    placement = load_placement(recipe.compute.pool, recipe).on_one_machine()
    placement = placement.resolve(read_config(fetch_json_files(checkpoint)))
    step = evaluate_step.scoring_step(placement.recipe, checkpoint, splits, placement.engine)
    scores = _find_or_run(store, step, placement, work="score", model=checkpoint, splits=splits)
    if checkpoint.step == "fine_tune" and not checkpoint.cached:
        scores.artifact.cached = False  # this run's training job did the scoring too
    return scores


def gate(store: Store, recipe: Recipe, run: Run) -> gate_step.GateOutcome:
    # A deployment's recipe has its name written out, whether or not anyone chose it.
    if deployment.id and recipe.name == recipe._default_name():
        recipe = recipe._with_overrides({"name": DefaultName(recipe.name)})
    return gate_step.gate(store, recipe, run, evaluate)


def export_onnx(
    store: Store, recipe: Recipe, checkpoint: Artifact, splits: Splits, scores: Artifact
) -> Exports:
    placement = export_placement(recipe) if export_step.requests_tensorrt(recipe) else None
    why_not = placement.why_no_tensorrt if placement else tensorrt.why_unavailable
    return export_step.export_onnx(store, recipe, checkpoint, splits, scores, why_not)


def export_tensorrt(
    store: Store, recipe: Recipe, model: Artifact, splits: Splits, scores: Artifact, onnx: Exports
) -> Exports:
    placement = export_placement(recipe)
    if placement is None:
        return export_step.export_tensorrt(store, recipe, model, splits, scores, onnx)
    # The engine's own key holds the GPU and TensorRT's version, which only the job can see.
    source = onnx.built["onnx"]
    setup = [placement.image, placement.setting("accelerator")]
    graph = [source.key, source.digest_of(FORMATS[source.step].file_name)]
    key = digest_of_values([graph, placement.pool.name, setup, placement.node_selector])

    def find_result() -> Exports | None:
        note = store.get_record("engines", key)
        if "skipped" in note:
            skipped = ExportResult(status="skipped", reason=note["skipped"])
            return Exports(not_built={"tensorrt": skipped})
        engine = store.find("tensorrt", note["key"]) if "key" in note else None
        return Exports(built={"tensorrt": engine}) if engine else None

    # A format that is asked for by name is worth another try, since the image may have changed.
    if (exports := find_result()) and (exports.built or not recipe.export.formats):
        return exports
    inputs = {"model": model, "splits": splits, "scores": scores, "onnx": onnx}
    try:
        dispatch(store, placement, ModelJobSpec, work="tensorrt", key=key, **inputs)
        if not (exports := find_result()):
            raise BertsmithError(_NO_RESULT.format(store.root.uri))
        if exports.not_built and recipe.export.formats:
            raise BertsmithError(f"{exports.not_built['tensorrt'].reason}.")
    except RunCancelledError:
        raise
    except BertsmithError as error:
        return export_step.handle_tensorrt_failure(recipe, error)
    for engine in exports.built.values():
        engine.cached = False
    return exports


def predict(store: Store, recipe: Recipe, inputs: predict_step.PredictInputs) -> ArtifactOutcome:
    if POOLS[recipe.compute.pool].is_local:
        return predict_step.predict(store, recipe, inputs)
    default = load_placement(recipe.compute.pool, recipe).for_prediction()

    def send(shards: Shards) -> None:
        placement, checkpoint = default, shards.model.checkpoint
        if checkpoint and why_unsupported_architecture(read_config(fetch_json_files(checkpoint))):
            placement = default.with_changes({"train.engine": "torch"})
        key = digest_of_values([shards.step(recipe, name).key for name in shards.inputs.files])
        dispatch(store, placement, PredictJobSpec, key=key, shards=shards)

    def run_jobs(_: Store, __: Recipe, assignments: Sequence[Shards]) -> None:
        run_with_joint_progress([partial(send, shards) for shards in assignments])

    return predict_step.predict_on_pool(store, recipe, inputs, default.device == "cuda", run_jobs)


def _find_or_run(store: Store, step: Step, placement: Placement, **fields: Any) -> ArtifactOutcome:
    if artifact := store.find(step.name, step.key):
        return ArtifactOutcome(artifact=artifact)
    store.explain_miss(step)  # for the task's state; the job logs it
    dispatch(store, placement, ModelJobSpec, key=step.key, **fields)
    if not (artifact := store.find(step.name, step.key)):
        raise BertsmithError(_NO_RESULT.format(store.root.uri))
    return ArtifactOutcome(artifact=artifact.model_copy(update={"cached": False}))
