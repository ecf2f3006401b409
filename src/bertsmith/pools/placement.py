"""A recipe on a pool: the device that the pool declares, and what `auto` resolves to there."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from bertsmith.components import POOLS
from bertsmith.engines.config import DeviceType, Precision
from bertsmith.errors import InputError
from bertsmith.formats.base import get_format
from bertsmith.formats.tensorrt import MIN_COMPUTE_CAPABILITY
from bertsmith.inference.batch import resolve_device
from bertsmith.inference.selection import export_record_of
from bertsmith.models.config import ModelConfig, why_unsupported_architecture
from bertsmith.pools.base import Pool, PoolSettings
from bertsmith.pools.image import dockerfile_name
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import Compute
from bertsmith.training.resolve import gpu_precisions, resolve_precision, why_torch_only

_COMPUTE_CAPABILITIES = {
    "V100": 7.0,
    "T4": 7.5,
    "A100": 8.0,
    "A100-80GB": 8.0,
    "A10": 8.6,
    "L4": 8.9,
    "L40S": 8.9,
    "H100": 9.0,
}
# As GKE's node label has them. Vertex AI writes them as NVIDIA_TESLA_T4.
GOOGLE_GPUS = {
    "T4": "nvidia-tesla-t4",
    "V100": "nvidia-tesla-v100",
    "L4": "nvidia-l4",
    "A100": "nvidia-tesla-a100",
    "A100-80GB": "nvidia-a100-80gb",
    "H100": "nvidia-h100-80gb",
}

_collected: ContextVar[list[str] | None] = ContextVar("setup_errors", default=None)


@dataclass(frozen=True)
class Server:
    url: str
    # The variable that carries its key or password, if it needs one.
    auth_variable: str | None = None


UNKNOWN_SERVER = Server("https://SERVER/api")


@dataclass(frozen=True)
class Placement:
    pool: Pool
    settings: PoolSettings
    recipe: Recipe
    server: Server = UNKNOWN_SERVER

    def setting(self, name: str) -> Any:
        """The recipe's `compute` key, else the pool's setting of that name."""
        override = getattr(self.recipe.compute, name, None)
        return self.settings.get(name) if override is None else override

    def require(self, name: str) -> Any:
        if value := self.setting(name):
            return value
        build = " --build" if name == "image" else ""
        raise_or_collect(
            f"The {self.pool.name} pool has no {name}. Set it with `bertsmith deploy --pool "
            f"{self.pool.name} --var {name}=...{build}`."
        )
        return name.upper()  # a placeholder for the dry run

    @property
    def node_selector(self) -> dict[str, str]:
        return {**self.settings.get("node_selector", {}), **self.recipe.compute.node_selector}

    @property
    def engine(self) -> str:
        """For a model that both engines can run."""
        if (requested := self.recipe.train.engine) != "auto":
            return requested
        torch_image = dockerfile_name(self.setting("image") or "") == "torch"
        return "torch" if torch_image or self.pool.device == "hpu" else "tensorflow"

    @property
    def image(self) -> str:
        """The one for the recipe's engine. Without a `torch_image`, `image` must have both."""
        engine, override = self.engine, self.recipe.compute.image
        if not override and engine == "torch" and "torch_image" in self.pool.images:
            override = self.settings.get("torch_image")
        image: str = override or self.require("image")
        image_engine = dockerfile_name(image)
        if image_engine in ("tensorflow", "torch") and image_engine != engine:
            raise InputError(
                f"The image {image} is for {image_engine}, and this run needs {engine}. Set "
                f"train.engine to {image_engine}, or build both images with `bertsmith deploy "
                f"--pool {self.pool.name} --build` and leave compute.image out."
            )
        return image

    @property
    def device(self) -> DeviceType:
        return "cpu" if self.setting("devices") == 0 else self.pool.device

    def resolve(self, config: ModelConfig | None = None) -> "Placement":
        """With no `auto` left in anything that a cache key depends on."""
        not_built_in = why_unsupported_architecture(config) if config else None
        gaudi, gpu = self.pool.device == "hpu", self.setting("accelerator")
        why_torch = why_torch_only(self.recipe.train.engine, not_built_in, gaudi)
        precisions: list[Precision]
        # Where the pool does not say what it has, `auto` takes what runs on any of them.
        if self.device == "cpu":
            hardware, precisions = "CPU", ["float32", "bfloat16"]
        elif gaudi:
            hardware, precisions = "Gaudi card", ["bfloat16", "float32"]
        elif gpu:
            hardware, precisions = gpu, gpu_precisions(_COMPUTE_CAPABILITIES[gpu])
        else:
            hardware, precisions = "GPU", ["float16", "bfloat16", "float32"]
        device = f"the {self.pool.name} pool's {hardware}"
        engine = "torch" if why_torch else self.engine
        if engine == "torch" and hardware == "V100" and not self.recipe.compute.image:
            raise InputError(
                f"The image's PyTorch is built for CUDA 13, which cannot run on {device}. Choose "
                "another compute.accelerator, or a compute.image with an older PyTorch."
            )
        precision = resolve_precision(self.recipe, precisions, device)
        devices = 0 if self.device == "cpu" else self.setting("devices")
        changes = {"train.engine": engine, "train.precision": precision, "compute.devices": devices}
        return self.with_changes(changes)

    def with_changes(self, changes: Mapping[str, Any]) -> "Placement":
        return replace(self, recipe=self.recipe._with_overrides(changes))

    def on_one_machine(self) -> "Placement":
        """For scoring and exporting, which one accelerator does in float32."""
        changes: dict[str, Any] = {"compute.workers": 1, "train.precision": "float32"}
        if self.device != "cpu" and not self.setting("machine_type"):
            changes["compute.devices"] = 1
        return self.with_changes(changes)

    def for_prediction(self) -> "Placement":
        """One machine a job, with a GPU only if it will be used."""
        options = self.recipe.predict
        record = export_record_of(self.recipe.model)
        format_name = options.format or (record.format if record else None)
        format = get_format(format_name) if format_name else None
        runs_on_gpu = not format or "cuda" in format.devices
        on_gpu = self.device == "cuda" and resolve_device(self.recipe) != "cpu" and runs_on_gpu
        if not on_gpu and (options.device == "cuda" or (format and format.needs_gpu)):
            raise InputError(
                f"predict asks for a GPU, but {format_name or 'it'} would run on the CPU in the "
                f"{self.pool.name} pool's jobs. Leave predict.device and predict.format out."
            )
        changes: dict[str, Any] = {} if on_gpu else {"compute.devices": 0}
        if self.device != "cpu" and not on_gpu:
            changes["compute.machine_type"] = None
        if format and format.engine:
            changes["train.engine"] = format.engine
        return self.with_changes(changes).on_one_machine()

    def for_export(self) -> "Placement":
        """On another pool than training's, the recipe's image and machine do not apply."""
        compute = self.recipe.compute
        unset: list[str] = []
        if self.pool.name != compute.pool:
            unset = ["image", "devices", "service_account", "machine_type"]
            if not POOLS[compute.pool].is_local:
                unset += ["node_selector", "memory", "accelerator", "cpus"]
        elif compute.export_pool and self.device == "cpu":  # only training goes without a GPU
            unset = ["devices", "machine_type"]
        defaults = {f"compute.{key}": Compute.model_fields[key].get_default() for key in unset}
        return self.with_changes(defaults).on_one_machine()

    def why_no_tensorrt(self) -> str | None:
        if self.device != "cuda":
            return f"the {self.pool.name} pool's job has no NVIDIA GPU"
        gpu = self.setting("accelerator")
        if gpu and _COMPUTE_CAPABILITIES[gpu] < MIN_COMPUTE_CAPABILITY:
            return f"TensorRT needs a Turing GPU or later, and the pool has a {gpu}"
        return None


def raise_or_collect(message: str) -> None:
    """For an error in a pool's set-up. A run stops at the first; a dry run lists them all."""
    error, collected = InputError(message), _collected.get()
    if collected is None:
        raise error
    if str(error) not in collected:
        collected.append(str(error))


@contextmanager
def collect_setup_errors() -> Iterator[list[str]]:
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
