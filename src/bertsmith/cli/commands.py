"""Each command's flags and help. Imports wait until a command runs, so `--help` stays fast."""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from bertsmith.cli.flags import Flag, Json, Overrides, Repeated
from bertsmith.components import FORMATS, OBJECTIVES, POOLS

if TYPE_CHECKING:
    from bertsmith.recipe import Recipe

log = logging.getLogger(__name__)

TextColumn = Annotated[str | None, Parameter(help="The text column, by name or 0-based index.")]
PairColumn = Annotated[str | None, Parameter(help="The second text column, for sentence pairs.")]
LabelColumn = Annotated[str | None, Parameter(help="The label column, by name or 0-based index.")]
Source = Annotated[
    str | None,
    Parameter(help="A YAML recipe, a ready recipe's name, or a file or address of labelled text."),
]


def help_choices(summary: str, names: Iterable[str]) -> Parameter:
    """Help that lists a registry's names. The recipe validates the value, as it does for --set."""
    return Parameter(help=f"{summary}: {', '.join(names)}.")


def recipe_from_flags(
    source: str | None, flags: object, use_output: bool = True, **arguments: Any
) -> "Recipe":
    """A flag or argument sets the recipe key of its name: --epochs sets train.epochs."""
    from bertsmith.cli.recipes import build_recipe
    from bertsmith.recipe.schema import KEYS_BY_NAME

    values = vars(flags) | arguments
    keys = {KEYS_BY_NAME[name]: value for name, value in values.items() if name in KEYS_BY_NAME}
    keys["data.train"] = values.get("train")
    return build_recipe(source, keys, values["overrides"], values.get("small", False), use_output)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class TrainingFlags:
    """A command's docstring can give one of these its own help, as `flags.output: ...`.

    Args:
        model: The base model: auto, a hub id, a folder, a bucket prefix or models:/NAME.
        train: More training data, joined by column name. It replaces a recipe's. May be repeated.
        validation: Data for selecting the best checkpoint. By default 10% of the training data.
        test: Data for the final scores. Both may be repeated.
        epochs: The number of epochs. 0 fits the head alone. By default chosen from the data.
        output: A folder or bucket prefix that gets a copy of the model, exports and report.
        small: A quick local test run: a tiny BERT on a few hundred rows.
        overrides: Any recipe key, such as --set train.learning_rate=5e-5. May be repeated.
    """

    model: str | None = None
    objective: Annotated[str | None, help_choices("The task, usually inferred", OBJECTIVES)] = None
    train: Repeated = None
    validation: Repeated = None
    test: Repeated = None
    text: TextColumn = None
    text_pair: PairColumn = None
    label: LabelColumn = None
    epochs: float | None = None
    pool: Annotated[str | None, help_choices("Where training runs", POOLS)] = None
    output: str | None = None
    small: Flag = False
    overrides: Overrides = None
    json: Json = False


@dataclass(frozen=True, kw_only=True)
class InspectFlags(TrainingFlags):
    # Accepted but unused, so that `inspect` can replace `train` in any command line.
    epochs: Annotated[float | None, Parameter(show=False)] = None
    pool: Annotated[str | None, Parameter(show=False)] = None
    output: Annotated[str | None, Parameter(show=False)] = None


def train(source: Source = None, /, *, flags: TrainingFlags = TrainingFlags()) -> None:
    """Download, tokenize, fine-tune, evaluate and export. Finished steps are cached."""
    from bertsmith.cli import run_flow

    run_flow.train(recipe_from_flags(source, flags), flags.json)


def retrain(source: Source = None, /, *, flags: TrainingFlags = TrainingFlags()) -> None:
    """Train a challenger, and promote it only if it passes the gate against the champion.

    Args:
        flags.validation: Data for selecting the checkpoint and for the gate. By default 10% of the
            training data.
        flags.test: Data for the reported scores. The gate never uses it.
        flags.output: A folder or bucket prefix that always holds the champion.
        flags.small: A quick local test run, registered as NAME-small.
    """
    from bertsmith.cli import run_flow
    from bertsmith.cli.recipes import add_small_suffix

    recipe = recipe_from_flags(source, flags)
    run_flow.train(add_small_suffix(recipe) if flags.small else recipe, flags.json, "retrain")


def sweep(
    source: Source = None,
    /,
    *,
    vary: Repeated = None,
    trials: int | None = None,
    parallel: int | None = None,
    flags: TrainingFlags = TrainingFlags(),
) -> None:
    """Search hyperparameters, rank the trials on validation, and print the best recipe.

    Args:
        vary: A key and its values, such as --vary train.learning_rate=3e-5,1e-4. May be repeated.
        trials: Try a seeded random sample of this many combinations. By default all.
        parallel: The most trials to run at once.
        flags.validation: Data for ranking the trials. By default 10% of the training data.
        flags.test: Data for the scores of the model in --output. The ranking never uses it.
        flags.output: A folder or bucket prefix for the best trial's model, exports and report.
    """
    from bertsmith.cli import run_flow
    from bertsmith.recipe.parsing import parse_search_space

    recipe = recipe_from_flags(source, flags, trials=trials, parallel=parallel)
    search_space = recipe.sweep.vary | parse_search_space(vary or [])
    run_flow.sweep(recipe._with_overrides({"sweep.vary": search_space}), flags.json)


def inspect(source: Source = None, /, *, flags: InspectFlags = InspectFlags()) -> None:
    """Show how the data is read and what is wrong with it. It takes every flag of train.

    Args:
        flags.model: The model whose tokenizer measures the texts' lengths.
        flags.validation: Also read this file, and count its rows that are in the training data.
        flags.test: As --validation, for a test file.
        flags.small: Use the tiny BERT's tokenizer.
        flags.overrides: Any recipe key, such as --set data.header=false. May be repeated.
    """
    from bertsmith.cli.inspect import print_inspection

    print_inspection(recipe_from_flags(source, flags), flags.json)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ScoringFlags:
    text: TextColumn = None
    text_pair: PairColumn = None
    label: LabelColumn = None
    output: str | None = None
    overrides: Overrides = None
    json: Json = False


def evaluate(
    model: str, data: str, /, *, objective: str | None = None, flags: ScoringFlags = ScoringFlags()
) -> None:
    """Score any fine-tuned checkpoint on labelled data.

    Args:
        model: A hub id, a checkpoint or output folder, or models:/NAME.
        data: A file of labelled text.
        objective: masked_lm, to score a base model. Otherwise it is read from the checkpoint.
        flags.output: A folder or bucket prefix that gets a copy of the predictions and report.
        flags.overrides: Any recipe key, such as --set data.max_eval_rows=1000. May be repeated.
    """
    from bertsmith.cli import run_flow

    recipe = recipe_from_flags(data, flags, use_output=False, model=model, objective=objective)
    run_flow.evaluate(recipe, flags.json)


def export(
    model: str,
    /,
    *,
    data: str | None = None,
    format: Annotated[Repeated, help_choices("Formats, repeated or with commas", FORMATS)] = None,
    flags: ScoringFlags = ScoringFlags(),
) -> None:
    """Export any fine-tuned checkpoint, and publish each format that passes verification.

    Args:
        model: A hub id, a checkpoint or output folder, or models:/NAME.
        data: Held-out labelled data to score each export on. Without it, outputs are compared.
        flags.output: A folder or bucket prefix that gets a copy of the model and its exports.
        flags.overrides: Any recipe key, such as --set export.max_drop=0.02. May be repeated.
    """
    from bertsmith.cli import run_flow
    from bertsmith.recipe.schema import NO_DATA

    formats = format and [name.strip() for names in format for name in names.split(",")]
    recipe = recipe_from_flags(
        data or NO_DATA, flags, use_output=False, model=model, formats=formats
    )
    run_flow.export(recipe, flags.json)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class PredictFlags:
    """How the inputs are read and predicted.

    Args:
        input: A data file, a .txt file with one text a line, or - for a stream of JSON lines.
        output: A .csv, .tsv, .jsonl or .parquet file for the input's columns and the predictions.
        question: The question to answer from each passage.
        top_k: Also return this many of the best predictions.
        min_score: Abstain when the best prediction's score is below this.
        target_accuracy: Abstain so that the answered rows are this accurate, such as 0.98.
        reject_outliers: Abstain on unusual texts, and on this share of ordinary ones, such as 0.05.
        device: auto, cpu or cuda.
        workers: The most jobs to run at once; on this machine, processes.
        overrides: How --input is read, such as --set data.encoding=cp1252. May be repeated.
    """

    input: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    output: str | None = None
    question: str | None = None
    text: TextColumn = None
    text_pair: PairColumn = None
    top_k: int | None = None
    min_score: float | None = None
    target_accuracy: float | None = None
    reject_outliers: float | None = None
    format: Annotated[str | None, help_choices("The export to use", FORMATS)] = None
    device: str | None = None
    pool: Annotated[str | None, help_choices("Where --input is scored", POOLS)] = None
    workers: int | None = None
    overrides: Overrides = None
    json: Json = False


def predict(model: str, /, *texts: str, flags: PredictFlags = PredictFlags()) -> None:
    """Predict with a model's fastest verified export.

    Args:
        model: A hub id, a checkpoint or output folder, an export's uri, or models:/NAME.
        texts: The texts, or with --question the passages.
    """
    from bertsmith.cli.predict import predict as run

    recipe = recipe_from_flags("-", flags, model=model)
    for name in filter(os.path.isfile, texts):
        log.warning("%r is taken as a text. To read that file, use --input.", name)
    # In an ASCII locale, Python passes non-ASCII bytes as lone surrogates.
    decoded = [text.encode(errors="surrogateescape").decode(errors="replace") for text in texts]
    run(recipe, decoded, flags.input, recipe.output, flags.json)


def up(*, port: int = 4200, overrides: Overrides = None, json: Flag = False) -> None:
    """Run a Prefect server, its UI and a worker on this machine, until Ctrl-C.

    Args:
        port: The server's port, on loopback.
        overrides: A default for the UI's run form, such as --set train.epochs=3.
        json: Print one JSON document once it is ready.
    """
    from bertsmith.cli.up import up as run

    run(port, overrides or [], json)


def pages(*, host: str = "127.0.0.1", port: int = 4201) -> None:
    """Serve the store's reports, model pages and TensorBoard, for a server other than `up`'s.

    Args:
        host: The address to listen on. PREFECT_API_AUTH_STRING, if set, is the login.
        port: The port to listen on.
    """
    from bertsmith.cli.up import serve_pages

    serve_pages(host, port)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class DeployFlags:
    """What is deployed, where and when.

    Args:
        flow: train, retrain, sweep, evaluate, export or predict. With --cron retrain, else train.
        cron: A schedule, such as "0 3 * * 0". `none` removes it.
        timezone: The schedule's time zone, such as Europe/Paris. A new schedule's default is UTC.
        activate: Start a schedule that costs money. Otherwise it is deployed paused.
        variables: A work pool variable, such as --var region=us-central1. May be repeated.
        build: Package this installation into the pool's images, and push them.
        requirements: A requirement or a requirements file to add to the image. May be repeated.
        build_args: BASE_IMAGE=NAME, or TENSORRT=0 to leave that out. May be repeated.
        dry_run: Change nothing. Print the job that would be submitted, and what would be refused.
        small: Deploy the recipe as a quick local test run, named NAME-small.
        settings: Any recipe key, such as --set train.epochs=3. May be repeated.
    """

    flow: str | None = None
    pool: Annotated[str | None, help_choices("The pool to set up and train on", POOLS)] = None
    cron: str | None = None
    timezone: str | None = None
    activate: Flag = False
    variables: Annotated[Repeated, Parameter(name="--var")] = None
    build: Flag = False
    requirements: Annotated[Repeated, Parameter(name="--requirement")] = None
    build_args: Annotated[Repeated, Parameter(name="--build-arg")] = None
    dry_run: Flag = False
    small: Flag = False
    settings: Overrides = None
    json: Json = False


def deploy(recipe: str | None = None, /, *, flags: DeployFlags = DeployFlags()) -> None:
    """Create or update work pools and deployments on the configured Prefect server.

    Args:
        recipe: A YAML recipe, a ready recipe's name or a data file. By default all ready recipes.
    """
    from bertsmith.cli import deploy

    deploy.run(deploy.DeployOptions(recipe, **vars(flags)))


def doctor(*, pool: str | None = None, overrides: Overrides = None, json: Json = False) -> None:
    """Check what this machine can really do: devices, training, exports, the store and the server.

    Args:
        pool: Check that pool's machines instead, with a job for each of its images.
        overrides: train.engine or a compute key, such as --set compute.devices=2. May be repeated.
    """
    from bertsmith.cli.doctor import doctor as run

    run(pool, overrides or [], json)
