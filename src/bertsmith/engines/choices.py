"""Settle what the recipe leaves open: device, precision, epochs and learning rate."""

from ctypes.util import find_library

from bertsmith import machine
from bertsmith.checkpoint.architecture import Architecture
from bertsmith.engines.interface import Precision
from bertsmith.engines.jobs import Hyperparameters, Runtime
from bertsmith.errors import InputError
from bertsmith.recipe import Recipe

# By the encoder's millions of weights, without embeddings. Larger models need smaller steps.
_LEARNING_RATES = ((5, 5e-4), (25, 2e-4), (60, 1e-4), (200, 5e-5))
_LARGE_MODEL_RATE = 2e-5


def choose_runtime(recipe: Recipe) -> tuple[Runtime, list[str]]:
    """How this machine will train, and any warning about that."""
    gpus, warnings = ([] if recipe.compute.devices == 0 else machine.gpus()), []
    if gpus and not (machine.installed("nvidia.cudnn") or find_library("cudnn")):
        warnings.append(
            f"This machine's {gpus[0].name} is not used, because TensorFlow's GPU libraries are "
            "missing. Install bertsmith's `cuda` extra."
        )
        gpus = []
    if (recipe.compute.devices or 0) > len(gpus):
        raise InputError(
            f"compute.devices: {recipe.compute.devices} accelerators are asked for, but this "
            f"machine can use {len(gpus)}. Lower it, or leave it out."
        )

    fast = gpus[0].capability >= 8 if gpus else machine.processor_has_bfloat16()
    asked = recipe.train.precision
    if asked == "bfloat16" and not fast:
        raise InputError(
            f"train.precision: this machine's {gpus[0].name if gpus else 'processor'} has no "
            "bfloat16 arithmetic. Use auto or float32."
        )
    automatic: Precision = "bfloat16" if fast else "float32"
    precision = automatic if asked == "auto" else asked
    runtime = Runtime(engine="tensorflow", device="cuda" if gpus else "cpu", precision=precision)
    return runtime, warnings


def scoring_runtime(recipe: Recipe) -> Runtime:
    """Scores are taken in float32, so that they are the checkpoint's and not a precision's."""
    plain = recipe.train.model_copy(update={"precision": "float32"})
    return choose_runtime(recipe.model_copy(update={"train": plain}))[0]


def choose_hyperparameters(
    recipe: Recipe, architecture: Architecture, rows: int
) -> Hyperparameters:
    train = recipe.train
    return Hyperparameters(
        epochs=train.epochs or default_epochs(rows),
        batch_size=train.batch_size,
        learning_rate=train.learning_rate or default_learning_rate(architecture),
        warmup=train.warmup,
        weight_decay=train.weight_decay,
        optimizer=train.optimizer,
        seed=train.seed,
    )


def default_epochs(rows: int) -> int:
    """10 for a few hundred rows, 4 for ten thousand, 2 from forty thousand."""
    return int(min(10, max(2, round(4 * (10_000 / rows) ** 0.35))))


def default_learning_rate(architecture: Architecture) -> float:
    millions = 12 * architecture.layers * architecture.hidden**2 / 1e6
    return next((rate for below, rate in _LEARNING_RATES if millions < below), _LARGE_MODEL_RATE)
