"""`bertsmith predict`: inputs from the command line, a file or a stream."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from bertsmith.data.unlabelled import read_inputs
from bertsmith.download.sources import local_paths
from bertsmith.errors import InputError
from bertsmith.predictor import Input, Predictor
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import Tokenize


def predict(
    recipe: Recipe, texts: list[str], source: str | None, question: str | None, as_json: bool
) -> None:
    if bool(texts) == (source is not None):
        raise InputError("Give either texts after the model, or --input with a file or -.")
    if recipe.tokenize != Tokenize():
        raise InputError(
            "An export keeps the lengths that it was verified with. Leave tokenize out."
        )
    paths = local_paths(source) if source not in (None, "-") else []
    predictor = Predictor(recipe.model)

    if source == "-":
        answers = (_answer_line(predictor, line, question) for line in sys.stdin.buffer)
        if as_json:
            print(json.dumps(list(answers), indent=2))
            return
        for answer in answers:
            print(json.dumps(answer), flush=True)
        return
    if texts:
        predictions = predictor.predict(texts, question)
    else:
        asks = predictor.objective == "qa"
        rows = [row for path in paths for row in read_inputs(path, recipe.data, asks)]
        predictions = _answer_rows(predictor, rows, question)
    if as_json:
        print(json.dumps(predictions, indent=2))
    else:
        print("\n".join(map(_line, predictions)))


def _answer_rows(
    predictor: Predictor, rows: Sequence[Input], question: str | None
) -> list[dict[str, Any]]:
    """A bad row gets an error in its own place. When all are bad, the command is wrong."""
    errors = {}
    for place, row in enumerate(rows):
        try:
            predictor._example(row, question)
        except InputError as error:
            errors[place] = {"error": str(error)}
    if errors and len(errors) == len(rows):
        raise InputError(f"No input can be used: {errors[0]['error']}")
    good = [row for place, row in enumerate(rows) if place not in errors]
    answers = iter(predictor.predict(good, question))
    return [errors.get(place) or next(answers) for place in range(len(rows))]


def _answer_line(predictor: Predictor, line: bytes, question: str | None) -> dict[str, Any]:
    try:
        return predictor.predict([json.loads(line)], question)[0]
    except InputError as error:
        return {"error": str(error).removeprefix("Input 1: ")}
    except ValueError:
        return {"error": 'not a line of JSON, such as {"text": "..."}.'}


def _line(prediction: dict[str, Any]) -> str:
    if "error" in prediction:
        return f"error\t{prediction['error']}"
    answer = " ".join(str(prediction.get("label", prediction.get("answer"))).split())
    return f"{answer}\t{prediction['score']:.4f}"
