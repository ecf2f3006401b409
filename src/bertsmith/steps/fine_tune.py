"""Fine-tune: from the base model and the encoded splits to a checkpoint."""

import logging
from pathlib import Path

from bertsmith.checkpoint.architecture import architecture_of, read_config
from bertsmith.checkpoint.heads import write_description
from bertsmith.engines.choices import choose_hyperparameters, choose_runtime
from bertsmith.engines.jobs import TrainJob
from bertsmith.engines.launch import run_job
from bertsmith.objectives import objective_named
from bertsmith.recipe import Recipe
from bertsmith.steps.outcome import Stored
from bertsmith.steps.tokenizing import Splits, small_files
from bertsmith.store import Artifact, Built, Step, Store

log = logging.getLogger(__name__)


def fine_tune(store: Store, recipe: Recipe, base: Artifact, splits: Splits) -> Stored:
    train, validation = splits.encoded["train"], splits.encoded["validation"]
    architecture = architecture_of(read_config(small_files(base)))
    chosen = choose_hyperparameters(recipe, architecture, train.examples.counts.rows)
    runtime, machine_warnings = choose_runtime(recipe)
    # The device is placement, like the pool: it is not part of the key.
    method = chosen.model_dump() | runtime.model_dump(exclude={"device"})

    def build(folder: Path) -> Built:
        log.info(
            "Training for %g epochs at a learning rate of %g, with %s on the %s in %s.",
            *(chosen.epochs, chosen.learning_rate),
            *(runtime.engine, runtime.device, runtime.precision),
        )
        job = TrainJob(
            runtime=runtime,
            hyperparameters=chosen,
            settings=splits.settings,
            metric=splits.metric,
            base=store.local(base),
            train_windows=train.path(store),
            validation_windows=validation.path(store),
            validation_examples=validation.examples.path(store),
            target=folder,
        )
        history = run_job(job)
        head = objective_named(splits.settings.objective).head
        write_description(job.base, folder, head, splits.settings)
        warnings = history.pop("warnings")
        return Built(history | method, warnings)

    inputs = {
        "the base model": base.digest,
        "the train split": train.windows.digest,
        "the validation split": [validation.windows.digest, validation.examples.digest],
        "metric": splits.metric,
        **splits.settings.model_dump(),
        **{f"train.{key}": value for key, value in method.items()},
    }
    artifact = store.cached(Step("fine_tune", 1, inputs, f"{recipe.name}: fine-tune"), build)
    for warning in machine_warnings:
        artifact = artifact.with_warning(warning)
    return Stored(artifact=artifact)
