"""A child process that chooses the training engine for a checkpoint on this machine's GPU."""

from bertsmith.errors import InputError
from bertsmith.models.config import ModelConfig
from bertsmith.recipe import Data, Recipe
from bertsmith.recipe.schema import NO_DATA
from bertsmith.training.resolve import device_warnings, scoring_runtime


def run(config: ModelConfig) -> object:
    recipe = Recipe(data=Data(train=NO_DATA))
    runtime = scoring_runtime(recipe, config)
    if runtime.device != "cuda":
        cause = " ".join(device_warnings(recipe, config)) or "This machine has no NVIDIA GPU."
        raise InputError(f"The device cuda cannot be used. {cause}")
    return runtime.model_dump(mode="json")
