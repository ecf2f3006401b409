"""Each command's flags and help. Imports wait until a command runs, so `--help` stays fast."""

import logging
import os
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from bertsmith.cli.flags import (
    Flag,
    InspectFlags,
    Json,
    LabelColumn,
    Overrides,
    Repeated,
    Source,
    TextColumn,
    TrainingFlags,
    help_choices,
)
from bertsmith.components import FORMATS, POOLS

if TYPE_CHECKING:
    from bertsmith.recipe import Recipe

_DEFAULTS = InspectFlags()  # a TrainingFlags too

log = logging.getLogger(__name__)


def train(source: Source, /, *, flags: TrainingFlags = _DEFAULTS) -> None:
    """Download, tokenize, fine-tune, evaluate and export. Finished steps are cached."""
    from bertsmith.cli import run_flow

    run_flow.train(_training_recipe(source, flags), flags.json)


def retrain(source: Source, /, *, flags: TrainingFlags = _DEFAULTS) -> None:
    """Train a challenger, and promote it only if it passes the gate against the champion.

    Args:
        flags.validation: Data for selecting the checkpoint and for the gate. By default 10% of the
            training data.
        flags.test: Data for the reported scores. The gate never uses it.
        flags.output: A folder or gs:// prefix that always holds the champion.
        flags.small: A quick local test run, registered as NAME-small.
    """
    from bertsmith.cli import run_flow
    from bertsmith.recipe.small import add_small_suffix

    recipe = _training_recipe(source, flags)
    run_flow.train(add_small_suffix(recipe) if flags.small else recipe, flags.json, "retrain")


def sweep(
    source: Source,
    /,
    *,
    vary: Repeated = None,
    trials: int | None = None,
    parallel: int | None = None,
    flags: TrainingFlags = _DEFAULTS,
) -> None:
    """Search hyperparameters, rank the trials on validation, and print the best recipe.

    Args:
        vary: A key and its values, such as --vary train.learning_rate=3e-5,1e-4. May be repeated.
        trials: Try a seeded random sample of this many combinations. By default all.
        parallel: The most trials to run at once.
        flags.validation: Data for ranking the trials. By default 10% of the training data.
        flags.test: Data for the scores of the model in --output. The ranking never uses it.
        flags.output: A folder or gs:// prefix that gets the best trial's model, exports and report.
    """
    from bertsmith.cli import run_flow
    from bertsmith.recipe.parsing import parse_search_space

    recipe = _training_recipe(source, flags, {"sweep.trials": trials, "sweep.parallel": parallel})
    search_space = recipe.sweep.vary | parse_search_space(vary or [])
    run_flow.sweep(recipe._with_overrides({"sweep.vary": search_space}), flags.json)


def inspect(source: Source, /, *, flags: InspectFlags = _DEFAULTS) -> None:
    """Show how the data is read and what is wrong with it. It takes every flag of train.

    Args:
        flags.model: The model whose tokenizer measures the texts' lengths.
        flags.validation: Also read this file, and count its rows that are in the training data.
        flags.test: As --validation, for a test file.
        flags.small: Use the tiny BERT's tokenizer.
        flags.overrides: Any recipe key, such as --set data.header=false. May be repeated.
    """
    from bertsmith.cli.inspect import print_inspection

    print_inspection(_training_recipe(source, flags), flags.json)


def _training_recipe(
    source: str, flags: TrainingFlags, extra_keys: dict[str, object] | None = None
) -> "Recipe":
    from bertsmith.cli.recipes import build_recipe

    values = flags.by_recipe_key() | (extra_keys or {})
    return build_recipe(source, values, flags.overrides, flags.small)


def evaluate(
    model: str,
    data: str,
    /,
    *,
    objective: str | None = None,
    text: TextColumn = None,
    label: LabelColumn = None,
    output: str | None = None,
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Score any fine-tuned checkpoint on labelled data.

    Args:
        model: A hub id, a checkpoint or output folder, or models:/NAME.
        data: A file of labelled text.
        objective: masked_lm, to score a base model. Otherwise it is read from the checkpoint.
        output: A folder or gs:// prefix that gets a copy of the predictions and report.
        overrides: Any recipe key, such as --set data.max_eval_rows=1000. May be repeated.
    """
    from bertsmith.cli import run_flow
    from bertsmith.cli.recipes import build_recipe

    flags = {"model": model, "data.text": text, "data.label": label, "output": output}
    flags["objective"] = objective
    run_flow.evaluate(build_recipe(data, flags, overrides, use_output=False), json)


def export(
    model: str,
    /,
    *,
    data: str | None = None,
    format: Annotated[Repeated, help_choices("Formats, repeated or with commas", FORMATS)] = None,
    text: TextColumn = None,
    label: LabelColumn = None,
    output: str | None = None,
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Export any fine-tuned checkpoint, and publish each format that passes verification.

    Args:
        model: A hub id, a checkpoint or output folder, or models:/NAME.
        data: Held-out labelled data to score each export on. Without it, outputs are compared.
        output: A folder or gs:// prefix that gets a copy of the model and its exports.
        overrides: Any recipe key, such as --set export.max_drop=0.02. May be repeated.
    """
    from bertsmith.cli import run_flow
    from bertsmith.cli.recipes import build_recipe
    from bertsmith.recipe.schema import NO_DATA

    formats = format and [name.strip() for names in format for name in names.split(",")]
    flags = {"model": model, "data.text": text, "data.label": label, "output": output}
    values = {**flags, "export.formats": formats}
    run_flow.export(build_recipe(data or NO_DATA, values, overrides, use_output=False), json)


def predict(
    model: str,
    /,
    *texts: str,
    input: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    output: str | None = None,
    question: str | None = None,
    text: TextColumn = None,
    top_k: int | None = None,
    min_score: float | None = None,
    format: Annotated[str | None, help_choices("The export to use", FORMATS)] = None,
    device: str | None = None,
    pool: Annotated[str | None, help_choices("Where --input is scored", POOLS)] = None,
    workers: int | None = None,
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Predict with a model's fastest verified export.

    Args:
        model: A hub id, a checkpoint or output folder, an export's uri, or models:/NAME.
        texts: The texts, or with --question the passages.
        input: A data file, a .txt file with one text a line, or - for a stream of JSON lines.
        output: A .csv, .tsv, .jsonl or .parquet file for the input's columns and the predictions.
        question: The question to answer from each passage.
        top_k: Also return this many of the best predictions.
        min_score: Abstain when the best prediction's score is below this.
        device: auto, cpu or cuda.
        workers: The most jobs to run at once; on this machine, processes.
        overrides: How --input is read, such as --set data.encoding=cp1252. May be repeated.
    """
    from bertsmith.cli.predict import predict as run
    from bertsmith.cli.recipes import build_recipe

    flags = {
        "model": model,
        "data.text": text,
        "output": output,
        "predict.question": question,
        "predict.top_k": top_k,
        "predict.min_score": min_score,
        "predict.format": format,
        "predict.device": device,
        "compute.pool": pool,
        "compute.workers": workers,
    }
    recipe = build_recipe("-", flags, overrides)
    for name in filter(os.path.isfile, texts):
        log.warning("%r is taken as a text. To read that file, use --input.", name)
    # In an ASCII locale, Python passes non-ASCII bytes as lone surrogates.
    decoded = [text.encode(errors="surrogateescape").decode(errors="replace") for text in texts]
    run(recipe, decoded, input, recipe.output, json)


def up(*, port: int = 4200, overrides: Overrides = None, json: Flag = False) -> None:
    """Run a Prefect server, its UI and a worker on this machine, until Ctrl-C.

    Args:
        port: The server's port, on loopback.
        overrides: A default for the UI's run form, such as --set train.epochs=3.
        json: Print one JSON document once it is ready.
    """
    from bertsmith.cli.up import up as run

    run(port, overrides or [], json)


def deploy(
    recipe: str | None = None,
    /,
    *,
    flow: str | None = None,
    pool: Annotated[str | None, help_choices("The pool to set up and train on", POOLS)] = None,
    cron: str | None = None,
    timezone: str | None = None,
    activate: Flag = False,
    var: Repeated = None,
    build: Flag = False,
    requirement: Repeated = None,
    build_arg: Repeated = None,
    dry_run: Flag = False,
    small: Flag = False,
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Create or update work pools and deployments on the configured Prefect server.

    Args:
        recipe: A YAML recipe, a ready recipe's name or a data file. By default all ready recipes.
        flow: train, retrain, sweep, evaluate, export or predict. With --cron retrain, else train.
        cron: A schedule, such as "0 3 * * 0". `none` removes it.
        timezone: The schedule's time zone, such as Europe/Paris. A new schedule's default is UTC.
        activate: Start a schedule that costs money. Otherwise it is deployed paused.
        var: A work pool variable, such as --var region=us-central1. May be repeated.
        build: Package this installation into the pool's images, and push them.
        requirement: A requirement or a requirements file to add to the image. May be repeated.
        build_arg: BASE_IMAGE=NAME, or TENSORRT=0 to leave that out. May be repeated.
        dry_run: Change nothing. Print the job that would be submitted, and what would be refused.
        small: Deploy the recipe as a quick local test run, named NAME-small.
        overrides: Any recipe key, such as --set train.epochs=3. May be repeated.
    """
    from bertsmith.cli.deploy import deploy as run
    from bertsmith.cli.deploy_options import DeployOptions

    options = DeployOptions(
        recipe,
        flow,
        pool,
        cron,
        timezone,
        activate,
        var or [],
        build,
        requirement or [],
        small,
        overrides or [],
        build_arg or [],
    )
    run(options, dry_run, json)


def doctor(*, pool: str | None = None, overrides: Overrides = None, json: Json = False) -> None:
    """Check what this machine can really do: devices, training, exports, the store and the server.

    Args:
        pool: Check that pool's machines instead, with a job for each of its images.
        overrides: train.engine or a compute key, such as --set compute.devices=2. May be repeated.
    """
    from bertsmith.cli.doctor import doctor as run

    run(pool, overrides or [], json)


def job() -> None:
    """The entry point on each machine of a pool's job."""
    from bertsmith.cli.job import run

    run()
