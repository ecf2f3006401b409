"""The job's side: check that this machine is what the parent took it for, and do the work."""

from bertsmith.doctor import check_machine
from bertsmith.errors import BertsmithError, InputError
from bertsmith.formats import tensorrt
from bertsmith.models.config import read_config
from bertsmith.pools.job_spec import DoctorOrder, ModelOrder, Order, PredictOrder
from bertsmith.runtime import hardware
from bertsmith.steps import sharding
from bertsmith.steps.evaluate import evaluate, scoring_step
from bertsmith.steps.export import export_tensorrt
from bertsmith.steps.fine_tune import fine_tune, training_step
from bertsmith.store import Store
from bertsmith.store.artifact import small_files
from bertsmith.training.resolve import promised_runtime


def carry_out(store: Store, order: Order) -> None:
    store.check_writable()
    if isinstance(order, DoctorOrder):
        checks = check_machine(store, order.recipe, order.engines, order.device)
        store.write_note("doctor", order.key, {"checks": [each.model_dump() for each in checks]})
    elif isinstance(order, PredictOrder):
        sharding.score(store, order.recipe, order.shards)
    elif isinstance(order, ModelOrder):
        (_build_engine if order.work == "tensorrt" else _train_or_score)(store, order)


def _train_or_score(store: Store, order: ModelOrder) -> None:
    recipe, model, splits = order.recipe, order.model, order.splits
    if not hardware.installed(engine := recipe.train.engine):
        raise InputError(
            f"The pool's image has no {engine}, which this run needs. Build an image for each "
            f"engine with `bertsmith deploy --pool {recipe.compute.pool} --build`, or set "
            "train.engine to the one that it has."
        )
    runtime = promised_runtime(recipe, read_config(small_files(model)), order.device)
    if order.work == "train":
        step = training_step(recipe, model, splits, runtime.engine, runtime.precision)
    else:
        step = scoring_step(recipe, model, splits, runtime.engine)
    if step.key != order.key:
        raise InputError(
            "The pool's image has other bertsmith code than the flow that sent this job. Build "
            "the image again with `bertsmith deploy --pool POOL --build`."
        )
    if order.work == "train":
        model = fine_tune(store, recipe, model, splits).artifact
        if splits.picking:  # spares the gate a job
            evaluate(store, recipe, model, splits.without_test())
    evaluate(store, recipe, model, splits)


def _build_engine(store: Store, order: ModelOrder) -> None:
    """The engine's key holds this machine's GPU, so a note tells the parent where to look."""
    assert order.scores
    assert order.onnx
    if reason := tensorrt.why_unavailable():
        store.write_note("engines", order.key, {"skipped": f"on the pool, {reason}"})
        return
    recipe = order.recipe._with({"export.formats": None})
    exports = export_tensorrt(store, recipe, order.model, order.splits, order.scores, order.onnx)
    if exports.not_built:
        raise BertsmithError(exports.not_built["tensorrt"].reason)
    store.write_note("engines", order.key, {"key": exports.built["tensorrt"].key})
