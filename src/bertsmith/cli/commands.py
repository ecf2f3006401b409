"""Each command's flags and help. The work is imported only when a command runs."""

import logging
import os
from typing import Annotated

from cyclopts import Parameter

from bertsmith.cli.flags import Flag, Repeated, Settings

log = logging.getLogger(__name__)


def train(
    source: str,
    /,
    *,
    model: str | None = None,
    objective: str | None = None,
    validation: str | None = None,
    test: str | None = None,
    text: str | None = None,
    label: str | None = None,
    epochs: float | None = None,
    pool: str | None = None,
    output: str | None = None,
    small: Flag = False,
    settings: Settings = None,
    json: Flag = False,
) -> None:
    """Download, tokenize, fine-tune, evaluate and export. Finished steps are cached.

    Args:
        source: A YAML recipe, a ready recipe's name, or a file of labelled text.
        model: The base model: a hub id, a folder, a gs:// folder or models:/NAME.
        objective: classification, multi_label, regression, ner, qa or masked_lm. Usually inferred.
        validation: Rows that pick the best checkpoint. By default a tenth of the file.
        test: Rows for the final scores.
        text: The text's column, by name or by number from 0.
        label: The label's column, by name or by number from 0.
        epochs: By default chosen from the data's size.
        pool: Where training runs: local, vertex, kubernetes, gaudi or gaudi-kubernetes.
        output: A folder or gs:// prefix that gets a copy of the model, exports and report.
        small: A quick local trial: the tiny BERT on a few hundred rows.
        settings: Any recipe key, such as --set train.learning_rate=5e-5. May be repeated.
        json: Print one JSON document.
    """
    from bertsmith.cli import run_flow
    from bertsmith.cli.recipes import recipe_from

    flags = _training_flags(model, objective, validation, test, text, label, epochs, pool, output)
    run_flow.train(recipe_from(source, flags, settings, small), json)


def retrain(
    source: str,
    /,
    *,
    model: str | None = None,
    objective: str | None = None,
    validation: str | None = None,
    test: str | None = None,
    text: str | None = None,
    label: str | None = None,
    epochs: float | None = None,
    pool: str | None = None,
    output: str | None = None,
    small: Flag = False,
    settings: Settings = None,
    json: Flag = False,
) -> None:
    """Train a challenger, and promote it only if it holds up against the champion.

    Args:
        source: A YAML recipe, a ready recipe's name, or a file of labelled text.
        model: The base model: a hub id, a folder, a gs:// folder or models:/NAME.
        objective: classification, multi_label, regression, ner, qa or masked_lm. Usually inferred.
        validation: Rows that pick the checkpoint and judge the two. By default a tenth of the file.
        test: Rows for the reported scores. They never decide.
        text: The text's column, by name or by number from 0.
        label: The label's column, by name or by number from 0.
        epochs: By default chosen from the data's size.
        pool: Where training runs: local, vertex, kubernetes, gaudi or gaudi-kubernetes.
        output: A folder or gs:// prefix that always holds the champion.
        small: A quick local trial, registered as NAME-small.
        settings: Any recipe key, such as --set gate.margin=0.02. May be repeated.
        json: Print one JSON document.
    """
    from bertsmith.cli import run_flow
    from bertsmith.cli.recipes import recipe_from
    from bertsmith.recipe.small import named_apart

    flags = _training_flags(model, objective, validation, test, text, label, epochs, pool, output)
    recipe = recipe_from(source, flags, settings, small)
    run_flow.train(named_apart(recipe) if small else recipe, json, True)


def sweep(
    source: str,
    /,
    *,
    vary: Repeated = None,
    trials: int | None = None,
    parallel: int | None = None,
    model: str | None = None,
    objective: str | None = None,
    validation: str | None = None,
    test: str | None = None,
    text: str | None = None,
    label: str | None = None,
    epochs: float | None = None,
    pool: str | None = None,
    output: str | None = None,
    small: Flag = False,
    settings: Settings = None,
    json: Flag = False,
) -> None:
    """Try several settings side by side, rank them on validation, and print the best recipe.

    Args:
        source: A YAML recipe, a ready recipe's name, or a file of labelled text.
        vary: A key and its values, such as --vary train.learning_rate=3e-5,1e-4. May be repeated.
        trials: Try a seeded random sample of this many combinations. By default all.
        parallel: The most trials at once.
        model: The base model: a hub id, a folder, a gs:// folder or models:/NAME.
        objective: classification, multi_label, regression, ner, qa or masked_lm. Usually inferred.
        validation: Rows that rank the trials. By default a tenth of the file.
        test: Rows for the scores of the model in --output. They rank nothing.
        text: The text's column, by name or by number from 0.
        label: The label's column, by name or by number from 0.
        epochs: By default chosen from the data's size.
        pool: Where training runs: local, vertex, kubernetes, gaudi or gaudi-kubernetes.
        output: A folder or gs:// prefix that gets the best trial's model, exports and report.
        small: A quick local trial: the tiny BERT on a few hundred rows.
        settings: Any recipe key, such as --set sweep.seed=1. May be repeated.
        json: Print one JSON document.
    """
    from bertsmith.cli import run_flow
    from bertsmith.cli.recipes import recipe_from
    from bertsmith.recipe.text import parse_variations

    flags = _training_flags(model, objective, validation, test, text, label, epochs, pool, output)
    flags |= {"sweep.trials": trials, "sweep.parallel": parallel}
    recipe = recipe_from(source, flags, settings, small)
    varied = recipe.sweep.vary | parse_variations(vary or [])
    run_flow.sweep(recipe._with({"sweep.vary": varied}), json)


def inspect(
    source: str,
    /,
    *,
    model: str | None = None,
    objective: str | None = None,
    validation: str | None = None,
    test: str | None = None,
    text: str | None = None,
    label: str | None = None,
    epochs: Annotated[float | None, Parameter(show=False)] = None,
    pool: Annotated[str | None, Parameter(show=False)] = None,
    output: Annotated[str | None, Parameter(show=False)] = None,
    small: Flag = False,
    settings: Settings = None,
    json: Flag = False,
) -> None:
    """Say how the data is read and what is wrong with it. It takes every flag of train.

    Args:
        source: A YAML recipe, a ready recipe's name, or a file of labelled text.
        model: The model whose tokenizer measures the texts.
        objective: classification, multi_label, regression, ner, qa or masked_lm. Usually inferred.
        validation: Also read this file, and count its rows that are in the first.
        test: Likewise.
        text: The text's column, by name or by number from 0.
        label: The label's column, by name or by number from 0.
        small: Use the tiny BERT's tokenizer.
        settings: Any recipe key, such as --set data.header=false. May be repeated.
        json: Print one JSON document.
    """
    from bertsmith.cli import inspect as inspecting
    from bertsmith.cli.recipes import recipe_from

    flags = _training_flags(model, objective, validation, test, text, label, epochs, pool, output)
    inspecting.inspect(recipe_from(source, flags, settings, small), json)


def _training_flags(*values: object) -> dict[str, object]:
    keys = ["model", "objective", "data.validation", "data.test", "data.text", "data.label"]
    return dict(zip([*keys, "train.epochs", "compute.pool", "output"], values, strict=True))


def evaluate(
    model: str,
    data: str,
    /,
    *,
    objective: str | None = None,
    text: str | None = None,
    label: str | None = None,
    output: str | None = None,
    settings: Settings = None,
    json: Flag = False,
) -> None:
    """Score any fine-tuned checkpoint on labelled rows.

    Args:
        model: A hub id, a checkpoint's or output folder, or models:/NAME.
        data: A file of labelled text.
        objective: masked_lm, to score a base model. Any other says what it is for.
        text: The text's column, by name or by number from 0.
        label: The label's column, by name or by number from 0.
        output: A folder or gs:// prefix that gets a copy of the predictions and report.
        settings: Any recipe key, such as --set data.max_eval_rows=1000. May be repeated.
        json: Print one JSON document.
    """
    from bertsmith.cli import run_flow
    from bertsmith.cli.recipes import recipe_from

    flags = {"model": model, "data.text": text, "data.label": label, "output": output}
    flags["objective"] = objective
    run_flow.evaluate(recipe_from(data, flags, settings, use_output=False), json)


def export(
    model: str,
    /,
    *,
    data: str | None = None,
    format: Repeated = None,
    text: str | None = None,
    label: str | None = None,
    output: str | None = None,
    settings: Settings = None,
    json: Flag = False,
) -> None:
    """Export any fine-tuned checkpoint, and publish each format that passes its check.

    Args:
        model: A hub id, a checkpoint's or output folder, or models:/NAME.
        data: Held-out labelled rows to score each export on. Without them, outputs are compared.
        format: onnx, onnx_int8, saved_model or tensorrt. Repeat it, or separate by commas.
        text: The text's column, by name or by number from 0.
        label: The label's column, by name or by number from 0.
        output: A folder or gs:// prefix that gets a copy of the model and its exports.
        settings: Any recipe key, such as --set export.max_drop=0.02. May be repeated.
        json: Print one JSON document.
    """
    from bertsmith.cli import run_flow
    from bertsmith.cli.recipes import recipe_from
    from bertsmith.recipe.schema import NO_DATA

    formats = format and [name.strip() for names in format for name in names.split(",")]
    flags = {"model": model, "data.text": text, "data.label": label, "output": output}
    values = {**flags, "export.formats": formats}
    run_flow.export(recipe_from(data or NO_DATA, values, settings, use_output=False), json)


def predict(
    model: str,
    /,
    *texts: str,
    input: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    output: str | None = None,
    question: str | None = None,
    text: str | None = None,
    top_k: int | None = None,
    min_score: float | None = None,
    format: str | None = None,
    device: str | None = None,
    pool: str | None = None,
    workers: int | None = None,
    settings: Settings = None,
    json: Flag = False,
) -> None:
    """Answer with a model's fastest verified export.

    Args:
        model: A hub id, a checkpoint's or output folder, an export's uri, or models:/NAME.
        texts: The texts, or with --question the passages.
        input: A data file, a .txt file with one text a line, or - for a stream of JSON lines.
        output: A .csv, .tsv, .jsonl or .parquet file for the input's columns and the answers.
        question: The question to answer from each passage.
        text: The text's column in --input, by name or by number from 0.
        top_k: Also give this many of the best answers.
        min_score: Abstain when the best answer's score is below this.
        format: The export to use: onnx, onnx_int8, tensorrt or saved_model.
        device: auto, cpu or cuda.
        pool: Score --input as jobs on vertex, kubernetes, gaudi or gaudi-kubernetes.
        workers: The most jobs at once; on this machine, processes.
        settings: How --input is read, such as --set data.encoding=cp1252. May be repeated.
        json: Print one JSON document.
    """
    from bertsmith.cli import predict as predicting
    from bertsmith.cli.recipes import recipe_from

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
    recipe = recipe_from("-", flags, settings)
    for name in filter(os.path.isfile, texts):
        log.warning("%r is taken as a text. To read that file, use --input.", name)
    # In an ASCII locale, Python hands other bytes over as lone surrogates.
    typed = [text.encode(errors="surrogateescape").decode(errors="replace") for text in texts]
    predicting.predict(recipe, typed, input, recipe.output, json)


def up(*, port: int = 4200, settings: Settings = None, json: Flag = False) -> None:
    """Run a Prefect server, its UI and a worker on this machine, until Ctrl-C.

    Args:
        port: The server's port, on loopback.
        settings: A recipe key that the run form starts with, such as --set train.epochs=3.
        json: Print one JSON document once it is ready.
    """
    from bertsmith.cli import up as serving

    serving.up(port, settings or [], json)


def deploy(
    recipe: str | None = None,
    /,
    *,
    flow: str | None = None,
    pool: str | None = None,
    cron: str | None = None,
    timezone: str | None = None,
    activate: Flag = False,
    var: Repeated = None,
    build: Flag = False,
    requirement: Repeated = None,
    build_arg: Repeated = None,
    dry_run: Flag = False,
    small: Flag = False,
    settings: Settings = None,
    json: Flag = False,
) -> None:
    """Create or update work pools and deployments on the configured Prefect server.

    Args:
        recipe: A YAML recipe, a ready recipe's name or a data file. By default all ready recipes.
        flow: train, retrain, sweep, evaluate, export or predict. With --cron retrain, else train.
        pool: The pool to set up and train on: local, vertex, kubernetes, gaudi, gaudi-kubernetes.
        cron: A schedule, such as "0 3 * * 0". `none` removes it.
        timezone: The schedule's zone, such as Europe/Paris. At first UTC.
        activate: Start a schedule that costs money. Otherwise it is deployed paused.
        var: A setting of the pool, such as --var region=us-central1. May be repeated.
        build: Package this installation into the pool's images, and push them.
        requirement: A requirement or a requirements file to add to the image. May be repeated.
        build_arg: BASE_IMAGE=NAME, or TENSORRT=0 to leave that out. May be repeated.
        dry_run: Change nothing. Print the job that would be submitted, and what would be refused.
        small: Deploy the recipe as a quick local trial, named NAME-small.
        settings: Any recipe key, such as --set train.epochs=3. May be repeated.
        json: Print one JSON document.
    """
    from bertsmith.cli.deploy import deploy as run
    from bertsmith.cli.deploy_options import Wishes

    wishes = Wishes(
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
        settings or [],
        build_arg or [],
    )
    run(wishes, dry_run, json)


def doctor(*, pool: str | None = None, settings: Settings = None, json: Flag = False) -> None:
    """Check what this machine can really do: devices, training, exports, the store and the server.

    Args:
        pool: Check that pool's machines, with a job for each of its images.
        settings: train.engine or a compute key, such as --set compute.devices=2. May be repeated.
        json: Print one JSON document.
    """
    from bertsmith.cli.doctor import doctor as run

    run(pool, settings or [], json)


def job() -> None:
    """What each machine of a pool's job runs."""
    from bertsmith.cli.job import run

    run()
