"""`bertsmith predict`: inputs from the command line, a file or a stream."""

import codecs
import json
import logging
import os
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from bertsmith.cli import terminal
from bertsmith.components import POOLS
from bertsmith.data.readers.unlabelled import open_inputs, read_parts
from bertsmith.data.writers import infer_column_types, output_format
from bertsmith.errors import InputError
from bertsmith.inference.batch import BatchScorer, resolve_device
from bertsmith.inference.drift import drift_warnings
from bertsmith.inference.model import load_model
from bertsmith.objectives.base import Objective
from bertsmith.objectives.examples import Prediction
from bertsmith.orchestration.unused_keys import unused_key_warnings
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import Tokenize
from bertsmith.recipe.secrets import expand_variables
from bertsmith.results import describe_format
from bertsmith.sources.download import resolve_data_files
from bertsmith.sources.own_outputs import record_output
from bertsmith.store import Store
from bertsmith.store.folder import Folder

log = logging.getLogger(__name__)


def predict(
    recipe: Recipe, texts: list[str], source: str | None, output: str | None, as_json: bool
) -> None:
    if bool(texts) == (source is not None):
        raise InputError("Give either texts after the model, or --input with a file or -.")
    if recipe.tokenize != Tokenize():
        raise InputError(
            "An export keeps the lengths that it was verified with. Leave tokenize out."
        )
    if not POOLS[recipe.compute.pool].is_local or recipe.compute.workers > 1:
        if source and source != "-" and output:
            _predict_in_shards(recipe, source, output, as_json)
            return
        log.warning(
            "Ignoring compute.pool and compute.workers: they need --input FILE and --output."
        )
    for warning in unused_key_warnings(recipe, "predict"):
        log.warning("%s", warning)
    files = {}
    if source and source != "-":
        address = expand_variables(recipe._with_overrides({"data.train": source})).data.train
        files = resolve_data_files(Store(), address, "test", recipe.data, ordered=True)
    if output:
        _check_output(output, files)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # for a SavedModel
    with open_inputs(files, recipe.data) as sources:
        model = load_model(recipe.model, recipe.predict.format, resolve_device(recipe))
        scorer = BatchScorer(model, recipe)
        expected = scorer.describe_target()
        parts = read_parts(sources, recipe.data, scorer.input_spec)
        to_line = partial(_format_line, model.objective)
        if texts:
            _show([model.predict(texts, scorer.question, scorer.options)], as_json, to_line)
        elif source == "-":
            _show((scorer.predict([item]) for item in _read_stdin()), as_json, json.dumps)
        elif output:
            with tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
                path = Path(scratch, f"predictions.{output_format(output)}")
                scorer.write(parts, infer_column_types(sources), path)
                folder, name = _split_path(output)
                folder.put(path, name)
            record_output(Store(), str(address), folder, name)
            _summarize(
                model.export.format,
                scorer.counts,
                output,
                as_json,
                expected=expected,
                drift=scorer.drift,
            )
        else:
            _show(scorer.stream(parts), as_json, to_line)
    for warning in [*scorer.warnings, *drift_warnings(scorer.drift)]:
        log.warning("%s", warning)


def _predict_in_shards(recipe: Recipe, source: str, output: str, as_json: bool) -> None:
    from bertsmith.cli import run_flow

    output_format(output)
    result = run_flow.predict(recipe._with_overrides({"data.train": source, "name": None}))
    counts = result.model_dump(include={"rows", "errors", "abstained"})
    _summarize(result.format, counts, output, as_json, expected=result.expected, drift=result.drift)
    for warning in result.warnings:
        log.warning("%s", warning)


def _split_path(output: str) -> tuple[Folder, str]:
    parent, name = os.path.split(output)
    return Folder(parent or "."), name


def _check_output(output: str, files: dict[str, Path]) -> None:
    output_format(output)
    if not files:
        raise InputError("--output needs --input with a file. Redirect other output with >.")
    if os.path.isdir(output):
        raise InputError(f"--output: {output} is a folder. Name a file.")
    if os.path.exists(output) and any(path.samefile(output) for path in files.values()):
        raise InputError(f"--output: {output} is also the input. Name another file.")
    _split_path(output)[0].check_writable("the folder", "Name another file with --output.")


def _read_stdin() -> Iterator[object]:
    for line in sys.stdin.buffer:
        try:
            yield json.loads(line.removeprefix(codecs.BOM_UTF8).decode())
        except (ValueError, RecursionError):
            yield InputError('not a line of JSON, such as {"text": "..."}.')


def _show(
    parts: Iterable[list[Prediction]], as_json: bool, to_line: Callable[[Prediction], str]
) -> None:
    opening = "["
    for predictions in filter(None, parts):
        if as_json:
            items = (textwrap.indent(json.dumps(each, indent=2), "  ") for each in predictions)
            print(opening, ",\n".join(items), sep="\n", end="", flush=True)
            opening = ","
        else:
            terminal.out("\n".join(map(to_line, predictions)))
    if as_json:
        print("[]" if opening == "[" else "\n]")


def _summarize(
    format: str, counts: dict[str, int], output: str, as_json: bool, **reports: BaseModel | None
) -> None:
    text = f"Rows predicted by {describe_format(format)}: {counts['rows']:,}, in {output}"
    summary = {"format": format, **counts, "output": output}
    summary |= {name: report.model_dump() for name, report in reports.items() if report}
    terminal.out(json.dumps(summary, indent=2) if as_json else text)


def _format_line(objective: Objective, prediction: Prediction) -> str:
    if "error" in prediction:
        return f"error\t{prediction['error']}"
    if prediction.get("abstained"):
        top = f"\t{objective.format_prediction(prediction)}" if "top" in prediction else ""
        score = f"\t{prediction['score']:.4f}" if "score" in prediction else ""
        return f"{'outlier' if prediction.get('outlier') else 'abstained'}{score}{top}"
    return objective.format_prediction(prediction)
