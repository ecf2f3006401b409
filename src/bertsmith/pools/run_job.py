"""The job's side: check that this machine is what the parent expects, and do the work."""

from dataclasses import asdict

from bertsmith.doctor import check_machine
from bertsmith.errors import BertsmithError, InputError
from bertsmith.formats import tensorrt
from bertsmith.models.config import read_config
from bertsmith.pools.job_spec import DoctorJobSpec, JobSpec, ModelJobSpec, PredictJobSpec
from bertsmith.runtime import hardware
from bertsmith.steps import sharding
from bertsmith.steps.evaluate import evaluate, scoring_step
from bertsmith.steps.export import export_tensorrt
from bertsmith.steps.fine_tune import fine_tune, fine_tune_step
from bertsmith.store import Store
from bertsmith.store.artifact import fetch_json_files
from bertsmith.training.resolve import pool_runtime


def run_job(store: Store, spec: JobSpec) -> None:
    store.check_writable()
    if isinstance(spec, DoctorJobSpec):
        checks = check_machine(store, spec.recipe, spec.engines, spec.device)
        store.put_record("doctor", spec.key, {"checks": [asdict(check) for check in checks]})
    elif isinstance(spec, PredictJobSpec):
        sharding.score(store, spec.recipe, spec.shards)
    elif isinstance(spec, ModelJobSpec):
        (_build_tensorrt_engine if spec.work == "tensorrt" else _train_or_score)(store, spec)


def _train_or_score(store: Store, spec: ModelJobSpec) -> None:
    recipe, model, splits = spec.recipe, spec.model, spec.splits
    if not hardware.is_installed(engine := recipe.train.engine):
        raise InputError(
            f"The pool's image has no {engine}, which this run needs. Build an image for each "
            f"engine with `bertsmith deploy --pool {recipe.compute.pool} --build`, or set "
            "train.engine to the one that it has."
        )
    runtime = pool_runtime(recipe, read_config(fetch_json_files(model)), spec.device)
    if spec.work == "train":
        step = fine_tune_step(recipe, model, splits, runtime.engine, runtime.precision)
    else:
        step = scoring_step(recipe, model, splits, runtime.engine)
    if step.key != spec.key:
        raise InputError(
            "The pool's image has different bertsmith code from the flow that sent this job. Build "
            "the image again with `bertsmith deploy --pool POOL --build`."
        )
    if spec.work == "train":
        model = fine_tune(store, recipe, model, splits).artifact
        if splits.picking:  # saves the promotion gate a job of its own
            evaluate(store, recipe, model, splits.without_test())
    evaluate(store, recipe, model, splits)


def _build_tensorrt_engine(store: Store, spec: ModelJobSpec) -> None:
    """The engine's key holds this machine's GPU, so a note tells the parent where to look."""
    assert spec.scores
    assert spec.onnx
    if reason := tensorrt.why_unavailable():
        store.put_record("engines", spec.key, {"skipped": f"on the pool, {reason}"})
        return
    recipe = spec.recipe._with_overrides({"export.formats": None})
    exports = export_tensorrt(store, recipe, spec.model, spec.splits, spec.scores, spec.onnx)
    if exports.not_built:
        raise BertsmithError(exports.not_built["tensorrt"].reason)
    store.put_record("engines", spec.key, {"key": exports.built["tensorrt"].key})
