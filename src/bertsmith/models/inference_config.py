"""bertsmith.json: what prediction needs to know besides the weights and the tokenizer."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, SerializerFunctionWrapHandler, ValidationError, model_serializer

from bertsmith.components import OBJECTIVES
from bertsmith.errors import InputError
from bertsmith.recipe.schema import KeepStrategy
from bertsmith.store.folder import Folder

INFERENCE_CONFIG_FILE = "bertsmith.json"
FORMAT_VERSION = 3
TUNED_FIELDS = {"null_threshold", "thresholds", "scale"}
_ADDED_IN_VERSION = {"keep": 2, "thresholds": 2, "scale": 2, "token_type_ids": 3, "sigmoid": 3}


class InferenceConfig(BaseModel, frozen=True):
    objective: str
    max_length: int
    # Only for objectives that slide a window over long text.
    stride: int | None = None
    # In the order of the head's outputs.
    labels: tuple[str, ...] = ()
    # Whether the model reads two texts. None when that is not known, as for the hub's models.
    pairs: bool | None = None
    # A question gets no answer when "none" outscores the best span by more than this. None: never.
    null_threshold: float | None = None

    # What is read of a text that is too long.
    keep: KeepStrategy = "head"
    # For multi_label: the score from which each label is predicted. 0.5 when there are none.
    thresholds: tuple[float, ...] = ()
    # For regression: the training values' mean and standard deviation.
    # The head's output is in their units.
    scale: tuple[float, float] | None = None
    # False when the tokenizer does not give them, so that a pair's second text is of type 0 too.
    token_type_ids: bool = True
    # For one logit that is no regression, as a cross-encoder's: the value is its sigmoid.
    sigmoid: bool = False

    @model_serializer(mode="wrap")
    def _as_oldest_format(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A model that needs nothing from a later version keeps its cache keys and its readers."""
        fields = InferenceConfig.model_fields
        unused = {key for key in _ADDED_IN_VERSION if getattr(self, key) == fields[key].default}
        version = max(
            OBJECTIVES[self.objective].min_format_version if self.objective in OBJECTIVES else 2,
            3 if self.keep == "tail" else 1,
            *(added for key, added in _ADDED_IN_VERSION.items() if key not in unused),
        )
        values = {key: value for key, value in serialize(self).items() if key not in unused}
        return {"format_version": version, **values}

    def with_tuned_fields(self, other: "InferenceConfig | None") -> "InferenceConfig":
        """With the other's values for the fields that training tunes."""
        tuned = {key: getattr(other, key) for key in TUNED_FIELDS} if other else {}
        return self.model_copy(update=tuned)

    def write(self, folder: Path) -> None:
        (folder / INFERENCE_CONFIG_FILE).write_text(self.model_dump_json(indent=1) + "\n", "utf-8")


def read_inference_config(folder: Path) -> InferenceConfig | None:
    if not (path := folder / INFERENCE_CONFIG_FILE).exists():
        return None
    record = Folder(str(folder)).read_json(INFERENCE_CONFIG_FILE, FORMAT_VERSION)
    try:
        return InferenceConfig.model_validate(record)
    except ValidationError as error:
        raise InputError(f"{path} is damaged. Copy the model again.") from error
