"""Resolve the recipe's `auto` settings for this machine: engine, devices and precision."""

from bertsmith.components import POOLS
from bertsmith.engines.config import DeviceType, EngineName, Precision, Runtime
from bertsmith.engines.probe import why_no_gpu
from bertsmith.errors import InputError
from bertsmith.models.config import ModelConfig, why_unsupported_architecture
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import Compute
from bertsmith.runtime import hardware
from bertsmith.training.distributed.cluster import find_cluster

# Compiling every shape takes minutes, which a shorter run on a GPU would not win back.
_MIN_STEPS_TO_COMPILE = 2000


def resolve_runtime(
    recipe: Recipe, config: ModelConfig | None = None, steps: float = 0
) -> tuple[Runtime, list[str]]:
    """How this machine will train, and any warning about that. `config` is the model's."""
    compute = recipe.compute
    torch_only = why_unsupported_architecture(config) if config else None
    engine, cards, gpus, warnings = _resolve_devices(recipe, torch_only)
    device: DeviceType = "hpu" if cards else "cuda" if gpus else "cpu"
    precisions: list[Precision]  # the one for `auto` first
    if cards:
        title, precisions = cards[0], ["bfloat16", "float32"]
    elif gpus:
        oldest = min(gpus, key=lambda gpu: gpu.capability)
        title, precisions = oldest.name, gpu_precisions(oldest.capability)
    else:
        fast = hardware.cpu_has_bfloat16()
        title, precisions = "CPU", ["bfloat16", "float32"] if fast else ["float32"]
    precision = resolve_precision(recipe, precisions, f"this machine's {title}")

    lazy = device == "hpu" and compute.gaudi_mode == "lazy"
    if lazy and recipe.train.compile:
        raise InputError("train.compile: Gaudi's lazy mode cannot compile. Leave one of them out.")
    long_run = steps >= _MIN_STEPS_TO_COMPILE
    compile_by_default = not lazy if cards else bool(gpus) and long_run and not torch_only
    runtime = Runtime(
        engine=engine,
        device=device,
        precision=precision,
        processes=_count_processes(recipe, len(cards or gpus), warnings),
        compiled=compile_by_default if recipe.train.compile is None else recipe.train.compile,
        lazy=lazy,
        pass_tokens=compute.pass_tokens,
        fresh_dropout=recipe.train.fresh_dropout,
    )
    return runtime, warnings


def pool_runtime(recipe: Recipe, config: ModelConfig | None, device: DeviceType | None) -> Runtime:
    """In a pool's job, which must not fall back on another device than the pool declares."""
    runtime, warnings = resolve_runtime(recipe, config)
    if device not in (None, runtime.device):
        raise InputError(
            f"The pool declares the device {device}, but this machine would use "
            f"{runtime.device}. {' '.join(warnings) or 'Check the machine, or compute.devices.'}"
        )
    return runtime


def resolve_precision(recipe: Recipe, precisions: list[Precision], device: str) -> Precision:
    """`precisions` are those that the device has, with the one for `auto` first."""
    requested = recipe.train.precision
    if requested != "auto" and requested not in precisions:
        raise InputError(
            f"train.precision: {device} has no {requested} arithmetic. "
            f"Use {' or '.join(['auto', *precisions])}."
        )
    return precisions[0] if requested == "auto" else requested


def scoring_runtime(recipe: Recipe, config: ModelConfig) -> Runtime:
    """Scores are computed in float32, so that they are the checkpoint's and not a precision's."""
    float32_train = recipe.train.model_copy(update={"precision": "float32", "compile": None})
    runtime, _ = resolve_runtime(recipe.model_copy(update={"train": float32_train}), config)
    return runtime.model_copy(update={"processes": 1})


def on_this_machine(recipe: Recipe) -> Recipe:
    """For light work beside the flow, which has neither a pool's devices nor its engine."""
    if POOLS[recipe.compute.pool].is_local:
        return recipe
    train = recipe.train.model_copy(update={"engine": "auto", "precision": "auto"})
    return recipe.model_copy(update={"compute": Compute(), "train": train})


def why_torch_only(requested: str, torch_only: str | None, gaudi: bool) -> str | None:
    """Why only PyTorch will do, if so. `torch_only` is the model's reason. Refuses TensorFlow."""
    reason = "A Gaudi card needs PyTorch" if gaudi else None
    if torch_only:
        reason = f"The model needs PyTorch, because {torch_only}"
    if requested == "tensorflow" and reason:
        raise InputError(f"train.engine: {reason}. Use auto or torch.")
    return reason


def device_warnings(recipe: Recipe, config: ModelConfig | None = None) -> list[str]:
    """Why this machine's accelerator will stay idle, if it will."""
    try:
        return _resolve_devices(recipe, why_unsupported_architecture(config) if config else None)[
            -1
        ]
    except InputError:  # the step that needs an engine says so
        return []


def _resolve_devices(
    recipe: Recipe, torch_only: str | None
) -> tuple[EngineName, list[str], list[hardware.Gpu], list[str]]:
    """The engine, the Gaudi cards and the GPUs that it can use, and a warning of any it cannot."""
    allowed = recipe.compute.devices != 0
    cards = hardware.gaudi_cards() if allowed else []
    engines = _usable_engines(recipe.train.engine, torch_only, bool(cards))
    if cards and not hardware.is_installed("habana_frameworks"):
        reason = "habana_frameworks is missing. Run in Intel's Gaudi image."
        return engines[0], [], [], [f"This machine's {cards[0]} is not used, because {reason}"]
    if cards or not (allowed and (gpus := hardware.gpus())):
        return engines[0], cards, [], []
    reasons = []
    for engine in engines:
        if (problem := why_no_gpu(engine)) is None:
            return engine, [], gpus, []
        reasons.append(problem)
    if recipe.train.engine != "auto" and not torch_only:
        reasons.append("`bertsmith doctor` shows whether the other engine can use it.")
    causes = " ".join(dict.fromkeys(reasons))
    return engines[0], [], [], [f"This machine's {gpus[0].name} is not used. {causes}"]


def _usable_engines(requested: str, torch_only: str | None, gaudi: bool) -> list[EngineName]:
    """Those that are installed and may run the recipe, the preferred one first."""
    reason = why_torch_only(requested, torch_only, gaudi)
    allowed: list[EngineName] = ["torch"] if reason else ["tensorflow", "torch"]
    if usable := [x for x in allowed if requested in ("auto", x) and hardware.is_installed(x)]:
        return usable
    if requested == "tensorflow":
        raise InputError("train.engine: TensorFlow is not installed. Install it, or use auto.")
    raise InputError(
        f"{reason or 'This recipe needs PyTorch'}. Install it with bertsmith's `torch` extra."
    )


def gpu_precisions(capability: float) -> list[Precision]:
    if capability >= 8:  # Ampere
        return ["bfloat16", "float16", "float32"]
    return ["float16", "float32"] if capability >= 7 else ["float32", "float16"]


def _count_processes(recipe: Recipe, accelerators: int, warnings: list[str]) -> int:
    """One for each accelerator; with none, one for each worker that is on this machine."""
    compute = recipe.compute
    local_workers = 1 if find_cluster(compute.workers) else compute.workers
    if not accelerators and not compute.devices:
        return local_workers
    needed = local_workers * (compute.devices or 1)
    if needed > accelerators:
        advice = " ".join(warnings) or "Lower them, or leave them out."
        raise InputError(
            f"compute.workers and compute.devices ask for {needed} accelerator{'s' * (needed > 1)} "
            f"on this machine, but it can use {accelerators}. {advice}"
        )
    return needed if compute.devices else accelerators
