"""Each command's flags and help. The work is imported only when a command runs."""

from typing import Annotated

from cyclopts import Parameter

Flag = Annotated[bool, Parameter(negative="", show_default=False)]
Settings = Annotated[list[str] | None, Parameter(name="--set", negative="", json_list=False)]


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
        source: A YAML recipe, or a file of labelled text.
        model: The base model: a hub id, a folder or a gs:// folder.
        objective: classification or qa. Inferred when the data shows it.
        validation: Rows that pick the best checkpoint. By default a tenth of the file.
        test: Rows for the final scores.
        text: The text's column, by name or by number from 0.
        label: The label's column, by name or by number from 0.
        epochs: By default chosen from the data's size.
        pool: Where training runs.
        output: A folder or gs:// prefix that gets a copy of the model, exports and report.
        small: A quick local trial: the tiny BERT on a few hundred rows.
        settings: Any recipe key, such as --set train.learning_rate=5e-5. May be repeated.
        json: Print one JSON document.
    """
    from bertsmith.cli import running
    from bertsmith.cli.recipes import recipe_from

    flags = {
        "model": model,
        "objective": objective,
        "data.validation": validation,
        "data.test": test,
        "data.text": text,
        "data.label": label,
        "train.epochs": epochs,
        "compute.pool": pool,
        "output": output,
    }
    running.train(recipe_from(source, flags, settings, small), json)


def evaluate(
    model: str,
    data: str,
    /,
    *,
    text: str | None = None,
    label: str | None = None,
    output: str | None = None,
    settings: Settings = None,
    json: Flag = False,
) -> None:
    """Score any fine-tuned checkpoint on labelled rows.

    Args:
        model: A hub id, or a checkpoint's or output folder.
        data: A file of labelled text.
        text: The text's column, by name or by number from 0.
        label: The label's column, by name or by number from 0.
        output: A folder or gs:// prefix that gets a copy of the predictions and report.
        settings: Any recipe key, such as --set data.max_eval_rows=1000. May be repeated.
        json: Print one JSON document.
    """
    from bertsmith.cli import running
    from bertsmith.cli.recipes import recipe_from

    flags = {"model": model, "data.text": text, "data.label": label, "output": output}
    running.evaluate(recipe_from(data, flags, settings, use_output=False), json)


def predict(
    model: str,
    /,
    *texts: str,
    input: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    question: str | None = None,
    text: str | None = None,
    settings: Settings = None,
    json: Flag = False,
) -> None:
    """Answer with a model's verified ONNX export.

    Args:
        model: A hub id, a checkpoint's or output folder, or an export's uri.
        texts: The texts, or with --question the passages.
        input: A data file, a .txt file with one text a line, or - for a stream of JSON lines.
        question: The question to answer from each passage.
        text: The text's column in --input, by name or by number from 0.
        settings: How --input is read, such as --set data.encoding=cp1252. May be repeated.
        json: Print one JSON document.
    """
    from bertsmith.cli import predicting
    from bertsmith.cli.recipes import recipe_from

    recipe = recipe_from(input or "-", {"model": model, "data.text": text}, settings)
    predicting.predict(recipe, list(texts), input, question, json)
