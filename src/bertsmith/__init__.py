"""Prefect flows that turn labelled text into a fine-tuned, scored and verified encoder."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bertsmith.errors import BertsmithError, InputError
from bertsmith.runtime.environment import disable_telemetry

if TYPE_CHECKING:
    from bertsmith.inference.predictor import Predictor
    from bertsmith.recipe import Recipe

__all__ = ["BertsmithError", "InputError", "Predictor", "Recipe"]

disable_telemetry()  # here, so that it runs before any of our dependencies is imported


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that a worker or `--help` does not pay for ONNX Runtime.
    if name == "Predictor":
        import_module("bertsmith.runtime.startup").refuse_windows()
        return import_module("bertsmith.inference.predictor").Predictor
    if name == "Recipe":
        return import_module("bertsmith.recipe").Recipe
    raise AttributeError(f"module 'bertsmith' has no attribute {name!r}")
