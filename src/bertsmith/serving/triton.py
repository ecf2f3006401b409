"""What the `text` model of an export's Triton repository runs. See export/triton.py."""

import json
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from bertsmith.errors import InputError
from bertsmith.inference.model import load_model
from bertsmith.serving.settings import Parameters

# Each input's values, and the request's parameters as JSON.
Request = tuple[Mapping[str, Sequence[bytes]], str]


class TextModel:
    def __init__(self, export: Path) -> None:
        self.model = load_model(str(export), None, "auto")

    def execute(self, requests: Sequence[Request]) -> list[list[str] | InputError]:
        """For each request, its rows' predictions as JSON. Like requests share their batches."""
        results: dict[int, list[str] | InputError] = {}
        for parameters in {parameters for _, parameters in requests}:
            rows = {n: self._rows(x) for n, (x, own) in enumerate(requests) if own == parameters}
            try:
                given = Parameters.model_validate_json(parameters)
                options = self.model.options(**given.model_dump(exclude={"question"}))
            except (InputError, ValidationError) as error:
                results |= dict.fromkeys(rows, InputError(f"The request's parameters: {error}"))
                continue
            inputs = (row for each in rows.values() for row in each)
            predicted = self.model.predict_each(inputs, given.question, options)
            answers = ({"error": str(x)} if isinstance(x, InputError) else x for x in predicted)
            results |= {n: list(map(json.dumps, islice(answers, len(x)))) for n, x in rows.items()}
        return [results[number] for number in range(len(requests))]

    def _rows(self, inputs: Mapping[str, Sequence[bytes]]) -> list[object]:
        rows: list[object] = []
        for values in zip(*inputs.values(), strict=True):
            try:
                rows.append({name: x.decode() for name, x in zip(inputs, values, strict=True)})
            except UnicodeDecodeError:
                rows.append(InputError("the text is not UTF-8."))
        return rows
