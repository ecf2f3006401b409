"""Fine-tune: from the base model and the encoded splits to a checkpoint."""

import logging
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import NotRequired

from bertsmith.engines.config import Runtime
from bertsmith.metrics.intervals import MIN_ROWS
from bertsmith.models.config import parse_sizes, read_config
from bertsmith.objectives import get_objective
from bertsmith.recipe import Recipe
from bertsmith.recipe.secrets import strip_secrets
from bertsmith.results import TrainingResult
from bertsmith.runtime import hardware
from bertsmith.steps.fit_head import WEIGHTS_FILE, HeadMetadata, fit_head, head_step
from bertsmith.steps.outcome import ArtifactOutcome
from bertsmith.steps.tokenize import WINDOWS_FILE, Splits
from bertsmith.store import Artifact, Step, StepOutput, Store
from bertsmith.store.artifact import fetch_json_files
from bertsmith.store.checkpoints import Checkpoints
from bertsmith.training.distributed.cluster import find_cluster
from bertsmith.training.distributed.launch import launch_training, release_peers
from bertsmith.training.initialization import keeps_one_logit
from bertsmith.training.jobs import FittedHead, History, Hyperparameters, TrainJob
from bertsmith.training.resolve import device_warnings, resolve_runtime

# Raised with the step's version only when the updates themselves change.
_UPDATES_VERSION = 2
# Hashed, like the other phrases in the step's inputs: rewording one empties every cache.
_KEPT_CHECKPOINT = "the checkpoint that is kept"
_FITTED_HEAD = "the fitted head"
_LIBRARIES = ("transformers", "tokenizers", "numpy")
# By the encoder's millions of weights, without embeddings. Larger models need smaller steps.
_LEARNING_RATES = ((5, 5e-4), (25, 2e-4), (60, 1e-4), (200, 5e-5), (math.inf, 2e-5))
# LAMB's rate is a fraction of each matrix's norm, where Adam's is an absolute step.
_LAMB_FACTOR = 10
# A run's time goes by its tokens. This many reach the usual scores, in no fewer than 300 updates.
_ENOUGH_TOKENS = 600_000
_MIN_ROWS_SEEN = 300 * 32
# A fitted head needs no large steps, and they would undo what it was fitted on.
_RATE_AFTER_FIT = 1e-4
_ERROR_FOR_ALL_EPOCHS = 1 / 3

log = logging.getLogger(__name__)


class FineTuneMetadata(History):
    """The hyperparameters, `engine` and `precision` are stored beside these."""

    tensorboard: str  # relative to the store
    libraries: dict[str, str]
    fitted_head: NotRequired[HeadMetadata]


def fine_tune_step(
    recipe: Recipe, base: Artifact, splits: Splits, engine: str, precision: str
) -> Step:
    train, validation = splits.encoded["train"], splits.selection_split
    params = _hyperparameters(recipe, base, splits)
    # Left out at their defaults, so that an unfinished run of a release without them resumes.
    at_default = {"class_weights": not params.class_weights, "calibrate": params.calibrate}
    at_default["fresh_dropout"] = not params.fresh_dropout
    resolved = params.model_dump(exclude={key for key in at_default if at_default[key]})
    resolved |= {"engine": engine, "precision": precision}
    if splits.pooling:  # the default then depends on the head, which is not fitted yet
        resolved["epochs"] = recipe.train.epochs
    inputs = {
        "the base model": base.digest,
        "the train split": train.windows.digest,
        "the validation split": [validation.windows.digest, validation.examples.digest],
        "metric": splits.metric,
        **splits.config.model_dump(),
        **{f"train.{key}": value for key, value in resolved.items()},
    }
    if splits.pooling:
        inputs[_FITTED_HEAD] = head_step(recipe, base, splits).key
    elif keeps_one_logit(read_config(fetch_json_files(base)), splits.config):
        inputs["the base model's head"] = "kept"
    if splits.selection_too_small:
        inputs[_KEPT_CHECKPOINT] = "the last"
    return Step("fine_tune", 3, inputs, f"{recipe.name}: fine-tune")


def fine_tune(store: Store, recipe: Recipe, base: Artifact, splits: Splits) -> ArtifactOutcome:
    train, validation = splits.encoded["train"], splits.selection_split
    config, rows = read_config(fetch_json_files(base)), train.examples.counts.rows
    steps = _hyperparameters(recipe, base, splits).epochs * rows / recipe.train.batch_size
    runtime, machine_warnings = resolve_runtime(recipe, config, steps)
    step = fine_tune_step(recipe, base, splits, runtime.engine, runtime.precision)
    updates = {name: value for name, value in step.inputs.items() if name != _KEPT_CHECKPOINT}
    resume_key = replace(step, version=_UPDATES_VERSION, inputs=updates).key
    checkpoints = Checkpoints((store.root / f"checkpoints/{resume_key}").uri)
    name = re.sub(r"[^\w-]+", "-", str(recipe.name))[:50]
    log_dir = f"tensorboard/{name}-{step.key[:12]}"
    cluster, timeout = find_cluster(recipe.compute.workers), recipe.compute.timeout_seconds

    def build(folder: Path) -> StepOutput:
        head = fit_head(store, recipe, base, splits) if splits.pooling else None
        fit = head.metadata_as(HeadMetadata) if head else None
        params = _hyperparameters(recipe, base, splits, fit)
        resolved = params.model_dump() | runtime.model_dump(include={"engine", "precision"})
        resume, damage_warnings = checkpoints.newest()
        resolved_recipe = strip_secrets(recipe).model_dump(mode="json")
        resolved_recipe["train"] |= resolved
        job = TrainJob(
            runtime=runtime,
            hyperparameters=params,
            config=splits.config,
            metric=splits.metric,
            base=base.file_ref(),
            train_windows=train.windows.file_ref(WINDOWS_FILE),
            validation_windows=validation.windows.file_ref(WINDOWS_FILE),
            validation_examples=validation.examples.file_ref,
            resume=resume,
            keep_last=splits.selection_too_small,
            target=folder,
            checkpoints=checkpoints.folder.uri,
            tensorboard=(store.root / log_dir).uri,
            checkpoint_steps=recipe.train.checkpoint_steps,
            checkpoint_seconds=60 * recipe.train.checkpoint_minutes,
            recipe=resolved_recipe,
        )
        if head and fit:
            job.config = job.config.model_copy(update={"thresholds": tuple(fit["thresholds"])})
            job.fitted_head = FittedHead(
                pooling=fit["pooling"],
                weights=head.file_ref(WEIGHTS_FILE),
                cross_validated=splits.cross_validated,
                levels=fit["levels"],
            )
        if params.epochs:
            log.info("%s", _describe_plan(params, runtime, cluster.machines if cluster else 1))
            log.info("Watch it with: tensorboard --logdir %s", job.tensorboard)
        # The flow has logged the other warnings, before it knew that this model needs PyTorch.
        for warning in [*damage_warnings, *(set(machine_warnings) - set(device_warnings(recipe)))]:
            log.warning("%s", warning)
        history = launch_training(job, cluster, timeout)
        warnings = history.pop("warnings")
        if job.keep_last and params.epochs:
            warnings.append(
                f"Only {validation.examples.counts.rows} validation rows are set aside to choose a "
                f"checkpoint, and that takes {MIN_ROWS}. So the last checkpoint is kept, and "
                "its scores are not calibrated."
            )
        libraries = hardware.package_versions("bertsmith", runtime.engine, *_LIBRARIES)
        metadata = {**history, **resolved, "tensorboard": log_dir, "libraries": libraries}
        return StepOutput(metadata | ({"fitted_head": fit} if fit else {}), warnings)

    artifact = store.get_or_build(step, build)
    if not artifact.cached:
        checkpoints.clear()
    elif cluster:
        release_peers(cluster, timeout)
    for warning in machine_warnings:
        artifact = artifact.with_warning(warning)
    return ArtifactOutcome(artifact=artifact)


def find_fitted_head(store: Store, trained: Artifact) -> Artifact | None:
    """The head that it started from, unless that has been cleaned from the store."""
    key = store.manifest(trained.step, trained.key).get("inputs", {}).get(_FITTED_HEAD)
    return store.find("head", key) if key else None


def training_result(store: Store, trained: Artifact) -> TrainingResult:
    metadata = trained.metadata_as(FineTuneMetadata)
    log_dir = store.root / metadata["tensorboard"]
    curve = metadata["fitted_head"]["learning_curve"] if "fitted_head" in metadata else []
    return TrainingResult(**trained.metadata | {"tensorboard": log_dir.uri}, learning_curve=curve)


def _hyperparameters(
    recipe: Recipe, base: Artifact, splits: Splits, head: HeadMetadata | None = None
) -> Hyperparameters:
    """With the epochs and the learning rate that the recipe leaves open resolved."""
    train, split = recipe.train, splits.encoded["train"]
    sizes = parse_sizes(read_config(fetch_json_files(base)))
    rows, tokens = split.examples.counts.rows, split.tokens
    millions = 12 * sizes.layers * sizes.hidden**2 / 1e6
    rate = next(rate for below, rate in _LEARNING_RATES if millions < below)
    epochs = default_epochs(rows, tokens)
    if splits.pooling:
        rate = min(rate, _RATE_AFTER_FIT)
    if head and head["metrics"]:
        score = head["metrics"][get_objective(splits.config.objective).metrics[0].name]
        epochs = epochs_after_fit(epochs, score)
    rate *= _LAMB_FACTOR if train.optimizer == "lamb" else 1
    resolved = {
        "epochs": epochs if train.epochs is None else train.epochs,
        "learning_rate": train.learning_rate or rate,
    }
    return Hyperparameters(**train.model_dump(include=set(Hyperparameters.model_fields)) | resolved)


def default_epochs(rows: int, tokens: int) -> int:
    """10 for a few hundred rows, 4 for ten thousand, 2 from forty thousand; fewer for long rows."""
    by_rows = min(10, max(2, round(4 * (10_000 / rows) ** 0.35)))
    return int(min(by_rows, max(2, _ENOUGH_TOKENS // tokens, math.ceil(_MIN_ROWS_SEEN / rows))))


def epochs_after_fit(usual: int, score: float) -> int:
    """The less that the fitted head leaves to learn, the fewer. `score` is at most 1."""
    return max(1, round(usual * min(1, (1 - score) / _ERROR_FOR_ALL_EPOCHS)))


def _describe_plan(params: Hyperparameters, runtime: Runtime, machines: int) -> str:
    workers = machines * runtime.processes
    device = {"cpu": "the CPU", "cuda": "NVIDIA GPU", "hpu": "Gaudi"}[runtime.device]
    compiler = "XLA" if runtime.engine == "tensorflow" else "torch.compile"
    mode = "in lazy mode" if runtime.lazy else f"with {compiler}" if runtime.compiled else ""
    return (
        f"Training for {params.epochs:g} epoch{'s' * (params.epochs != 1)} "
        f"at a learning rate of {params.learning_rate:g}: "
        f"{runtime.engine} on {device} in {runtime.precision}, {mode or 'not compiled'}, "
        f"{workers} worker{'s' * (workers > 1)}."
    )
