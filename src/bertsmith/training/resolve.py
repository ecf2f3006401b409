"""Settle what the recipe leaves open: engine, devices, precision, epochs and learning rate."""

import math

from bertsmith.engines.base import Precision
from bertsmith.engines.probe import why_no_gpu
from bertsmith.errors import InputError
from bertsmith.models.config import Config, Sizes, why_not_built_in
from bertsmith.recipe import Recipe
from bertsmith.runtime import hardware
from bertsmith.training.distributed.cluster import find_cluster
from bertsmith.training.jobs import Device, EngineName, Hyperparameters, Runtime

# By the encoder's millions of weights, without embeddings. Larger models need smaller steps.
_LEARNING_RATES = ((5, 5e-4), (25, 2e-4), (60, 1e-4), (200, 5e-5))
_LARGE_MODEL_RATE = 2e-5
# LAMB's rate is a share of each matrix's own size, where Adam's is an absolute step.
_LAMB_FACTOR = 10
# Compiling every shape takes minutes, which a shorter run on a GPU would not win back.
_STEPS_WORTH_COMPILING = 2000
# A run's time goes by its tokens. This many reach the usual scores, in no fewer than 300 updates.
_ENOUGH_TOKENS = 600_000
_FEWEST_ROWS_SEEN = 300 * 32


def choose_runtime(
    recipe: Recipe, config: Config | None = None, steps: float = 0
) -> tuple[Runtime, list[str]]:
    """How this machine will train, and any warning about that. `config` is the model's."""
    compute = recipe.compute
    foreign = why_not_built_in(config) if config else None
    engine, cards, gpus, warnings = _engine_and_devices(recipe, foreign)
    device: Device = "hpu" if cards else "cuda" if gpus else "cpu"
    precisions: list[Precision]  # the one for `auto` first
    if cards:
        title, precisions = cards[0], ["bfloat16", "float32"]
    elif gpus:
        oldest = min(gpus, key=lambda gpu: gpu.capability)
        title, precisions = oldest.name, gpu_precisions(oldest.capability)
    else:
        fast = hardware.processor_has_bfloat16()
        title, precisions = "processor", ["bfloat16", "float32"] if fast else ["float32"]
    precision = choose_precision(recipe, precisions, f"this machine's {title}")

    lazy = device == "hpu" and compute.gaudi_mode == "lazy"
    if lazy and recipe.train.compile:
        raise InputError("train.compile: Gaudi's lazy mode cannot compile. Leave one of them out.")
    pays = not lazy if cards else bool(gpus) and not foreign and steps >= _STEPS_WORTH_COMPILING
    runtime = Runtime(
        engine=engine,
        device=device,
        precision=precision,
        processes=_processes(recipe, len(cards or gpus), warnings),
        compiled=pays if recipe.train.compile is None else recipe.train.compile,
        lazy=lazy,
        pass_tokens=compute.pass_tokens,
        fresh_dropout=recipe.train.fresh_dropout,
    )
    return runtime, warnings


def promised_runtime(recipe: Recipe, config: Config | None, device: Device | None) -> Runtime:
    """In a pool's job, which must not fall back on another device than the pool declares."""
    runtime, warnings = choose_runtime(recipe, config)
    if device not in (None, runtime.device):
        raise InputError(
            f"The pool promises the device {device}, but this machine would use "
            f"{runtime.device}. {' '.join(warnings) or 'Check the machine, or compute.devices.'}"
        )
    return runtime


def choose_precision(recipe: Recipe, precisions: list[Precision], device: str) -> Precision:
    """`precisions` are those that the device has, with the one for `auto` first."""
    asked = recipe.train.precision
    if asked != "auto" and asked not in precisions:
        raise InputError(
            f"train.precision: {device} has no {asked} arithmetic. "
            f"Use {' or '.join(['auto', *precisions])}."
        )
    return precisions[0] if asked == "auto" else asked


def scoring_runtime(recipe: Recipe, config: Config) -> Runtime:
    """Scores are taken in float32, so that they are the checkpoint's and not a precision's."""
    plain = recipe.train.model_copy(update={"precision": "float32", "compile": None})
    runtime, _ = choose_runtime(recipe.model_copy(update={"train": plain}), config)
    return runtime.model_copy(update={"processes": 1})


def need_for_torch(asked: str, foreign: str | None, gaudi: bool) -> str | None:
    """Why only PyTorch will do, if so. Refuses a recipe that names TensorFlow all the same."""
    need = None
    if gaudi:
        need = "A Gaudi card needs PyTorch"
    if foreign:
        need = f"The model needs PyTorch, because {foreign}"
    if asked == "tensorflow" and need:
        raise InputError(f"train.engine: {need}. Use auto or torch.")
    return need


def device_warnings(recipe: Recipe, config: Config | None = None) -> list[str]:
    """Why this machine's accelerator will stay idle, if it will."""
    try:
        return _engine_and_devices(recipe, why_not_built_in(config) if config else None)[-1]
    except InputError:  # the step that needs an engine says so
        return []


def _engine_and_devices(
    recipe: Recipe, foreign: str | None
) -> tuple[EngineName, list[str], list[hardware.Gpu], list[str]]:
    """The engine, the Gaudi cards and the GPUs that it can use, and a warning of any it cannot."""
    wanted = recipe.compute.devices != 0
    cards = hardware.gaudi_cards() if wanted else []
    engines = _engines(recipe.train.engine, foreign, bool(cards))
    if cards and not hardware.installed("habana_frameworks"):
        reason = "habana_frameworks is missing. Run in Intel's Gaudi image."
        return engines[0], [], [], [f"This machine's {cards[0]} is not used, because {reason}"]
    if cards or not (wanted and (gpus := hardware.gpus())):
        return engines[0], cards, [], []
    reasons = []
    for engine in engines:
        if (problem := why_no_gpu(engine)) is None:
            return engine, [], gpus, []
        reasons.append(problem)
    if recipe.train.engine != "auto" and not foreign:
        reasons.append("`bertsmith doctor` shows whether the other engine can use it.")
    causes = " ".join(dict.fromkeys(reasons))
    return engines[0], [], [], [f"This machine's {gpus[0].name} is not used. {causes}"]


def _engines(asked: str, foreign: str | None, gaudi: bool) -> list[EngineName]:
    """Those that are installed and may run the recipe, the preferred one first."""
    need = need_for_torch(asked, foreign, gaudi)
    allowed: list[EngineName] = ["torch"] if need else ["tensorflow", "torch"]
    if found := [name for name in allowed if asked in ("auto", name) and hardware.installed(name)]:
        return found
    if asked == "tensorflow":
        raise InputError("train.engine: TensorFlow is not installed. Install it, or use auto.")
    raise InputError(
        f"{need or 'This recipe needs PyTorch'}. Install it with bertsmith's `torch` extra."
    )


def gpu_precisions(capability: float) -> list[Precision]:
    if capability >= 8:  # Ampere
        return ["bfloat16", "float16", "float32"]
    return ["float16", "float32"] if capability >= 7 else ["float32", "float16"]


def _processes(recipe: Recipe, accelerators: int, warnings: list[str]) -> int:
    """One for each accelerator; with none, one for each worker that is on this machine."""
    compute = recipe.compute
    here = 1 if find_cluster(compute.workers) else compute.workers
    if not accelerators and not compute.devices:
        return here
    wanted = here * (compute.devices or 1)
    if wanted > accelerators:
        advice = " ".join(warnings) or "Lower them, or leave them out."
        raise InputError(
            f"compute.workers and compute.devices ask for {wanted} accelerator{'s' * (wanted > 1)} "
            f"on this machine, but it can use {accelerators}. {advice}"
        )
    return wanted if compute.devices else accelerators


def choose_hyperparameters(recipe: Recipe, sizes: Sizes, rows: int, tokens: int) -> Hyperparameters:
    train = recipe.train
    rate = default_learning_rate(sizes) * (_LAMB_FACTOR if train.optimizer == "lamb" else 1)
    chosen = {
        "epochs": train.epochs or default_epochs(rows, tokens),
        "learning_rate": train.learning_rate or rate,
    }
    return Hyperparameters(**train.model_dump(include=set(Hyperparameters.model_fields)) | chosen)


def default_epochs(rows: int, tokens: int) -> int:
    """10 for a few hundred rows, 4 for ten thousand, 2 from forty thousand; fewer for long rows."""
    by_rows = min(10, max(2, round(4 * (10_000 / rows) ** 0.35)))
    return int(min(by_rows, max(2, _ENOUGH_TOKENS // tokens, math.ceil(_FEWEST_ROWS_SEEN / rows))))


def default_learning_rate(sizes: Sizes) -> float:
    millions = 12 * sizes.layers * sizes.hidden**2 / 1e6
    return next((rate for below, rate in _LEARNING_RATES if millions < below), _LARGE_MODEL_RATE)
