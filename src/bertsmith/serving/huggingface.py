"""The request and the answers that `huggingface_hub.InferenceClient` uses, by the hub's task."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from bertsmith.errors import InputError
from bertsmith.inference.model import LoadedModel
from bertsmith.objectives.examples import Prediction
from bertsmith.serving.settings import MAX_TOP_K, Parameters

_CLASSIFICATION = "text-classification"
_DEFAULT_FILLS = 5


class HubParameters(Parameters):
    aggregation_strategy: Literal["simple", "first", "average", "max"] | None = Field(
        None, description="Accepted for compatibility. Entities are always made of whole words."
    )


class HubRequest(BaseModel):
    inputs: Any = Field(description="A text, a list of texts, or a question and its context.")
    parameters: HubParameters | None = None

    @property
    def rows(self) -> list[Any]:
        return self.inputs if isinstance(self.inputs, list) else [self.inputs]

    def parameters_for(self, model: LoadedModel) -> Parameters:
        given = self.parameters or HubParameters()
        values = given.model_dump(include=set(Parameters.model_fields), exclude_unset=True)
        task = model.objective.hub_task
        if values.get("top_k") is None:  # the hub's defaults
            if task == _CLASSIFICATION and model.objective.has_classes:
                values["top_k"] = min(len(model.config.labels), MAX_TOP_K)
            elif task == "fill-mask":
                values["top_k"] = _DEFAULT_FILLS
        return Parameters(**values)

    def response(self, model: LoadedModel, predictions: list[Prediction]) -> Any:
        """This format has no place for one row's error, so that fails its request."""
        answers = []
        for number, (item, prediction) in enumerate(zip(self.rows, predictions, strict=True), 1):
            if "error" in prediction:
                raise InputError(f"Input {number}: {prediction['error']}")
            answers.append(_convert(model, item, prediction))
        as_list = isinstance(self.inputs, list) or model.objective.hub_task == _CLASSIFICATION
        return answers if as_list else answers[0]


def _convert(model: LoadedModel, item: Any, prediction: Prediction) -> Any:
    task, abstained = model.objective.hub_task, prediction.get("abstained")
    ranked = [] if abstained else prediction.get("top") or [prediction]
    if task == "token-classification":
        return [
            {"entity_group": x["label"], "word": x["text"]}
            | {key: x.get(key) for key in ("score", "start", "end")}
            for x in prediction["entities"]
        ]
    if task == "question-answering":
        keys = ("answer", "score", "start", "end")
        answers = [{key: x.get(key) for key in keys} for x in ranked]
        answers = answers or [{"answer": "", "score": 0.0, "start": 0, "end": 0}]
        return answers if len(answers) > 1 else answers[0]
    if task == "fill-mask":
        text = model.to_example(item, None)["text"]
        return [
            {"sequence": text[: x["start"]] + x["answer"] + text[x["end"] :], "score": x["score"]}
            | {"token_str": x["answer"], "token": _token_id(model, x["answer"])}
            for x in ranked
        ]
    if "value" in prediction:
        return [] if abstained else [{"label": "value", "score": prediction["value"]}]
    return [{"label": x["label"], "score": x["score"]} for x in ranked]


def _token_id(model: LoadedModel, word: str) -> int | None:
    ids = model.tokenizer.encode(f" {word}", add_special_tokens=False).ids
    found: int | None = ids[0] if len(ids) == 1 else model.tokenizer.token_to_id(word)
    return found
