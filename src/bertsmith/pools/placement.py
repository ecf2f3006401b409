"""A recipe on a pool: the device that the pool declares, and what `auto` stands for there."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from bertsmith.engines.base import Precision
from bertsmith.errors import InputError
from bertsmith.formats.tensorrt import OLDEST_GPU
from bertsmith.inference.selection import GPU_FORMATS, own_record
from bertsmith.models.config import Config, why_not_built_in
from bertsmith.pools.base import Kind
from bertsmith.pools.image import built_from
from bertsmith.pools.refusals import refuse
from bertsmith.recipe import Recipe
from bertsmith.training.jobs import Device
from bertsmith.training.resolve import choose_precision, gpu_precisions, need_for_torch

CAPABILITIES = {
    "V100": 7.0,
    "T4": 7.5,
    "A100": 8.0,
    "A100-80GB": 8.0,
    "A10": 8.6,
    "L4": 8.9,
    "L40S": 8.9,
    "H100": 9.0,
}


@dataclass(frozen=True)
class Placement:
    kind: Kind
    settings: Mapping[str, Any]
    recipe: Recipe

    def value(self, name: str) -> Any:
        """The recipe's `compute` key, else the pool's setting of that name."""
        own = getattr(self.recipe.compute, name, None)
        return self.settings.get(name) if own is None else own

    def required(self, name: str) -> Any:
        if value := self.value(name):
            return value
        build = " --build" if name == "image" else ""
        refuse(
            f"The {self.kind.word} pool has no {name}. Set it with `bertsmith deploy --pool "
            f"{self.kind.word} --var {name}=...{build}`."
        )
        return name.upper()

    @property
    def node_selector(self) -> dict[str, str]:
        return {**self.settings.get("node_selector", {}), **self.recipe.compute.node_selector}

    @property
    def gaudi(self) -> bool:
        return "gaudi" in self.kind.images.values()

    @property
    def engine(self) -> str:
        """Unless the model needs PyTorch."""
        if (asked := self.recipe.train.engine) != "auto":
            return asked
        only_torch = self.gaudi or built_from(self.value("image") or "") == "torch"
        return "torch" if only_torch else "tensorflow"

    @property
    def image(self) -> str:
        """The one for the recipe's engine. Without a `torch_image`, `image` must have both."""
        engine, own = self.engine, self.recipe.compute.image
        if not own and engine == "torch" and "torch_image" in self.kind.images:
            own = self.settings.get("torch_image")
        image: str = own or self.required("image")
        holds = built_from(image)
        if holds in ("tensorflow", "torch") and holds != engine:
            raise InputError(
                f"The image {image} is for {holds}, and this run needs {engine}. Set train.engine "
                f"to {holds}, or build both images with `bertsmith deploy --pool "
                f"{self.kind.word} --build` and leave compute.image out."
            )
        return image

    @property
    def device(self) -> Device:
        return "cpu" if self.value("devices") == 0 else "hpu" if self.gaudi else "cuda"

    def settled(self, config: Config | None = None) -> Recipe:
        """The recipe with no `auto` left in what the cache's keys hold."""
        train, foreign = self.recipe.train, why_not_built_in(config) if config else None
        need = need_for_torch(train.engine, foreign, self.gaudi)
        gpu = self.value("accelerator")
        precisions: list[Precision]
        # Where the pool does not say what it has, `auto` takes what runs on any of them.
        if self.device == "cpu":
            title, precisions = "processor", ["float32", "bfloat16"]
        elif self.gaudi:
            title, precisions = "Gaudi card", ["bfloat16", "float32"]
        elif gpu:
            title, precisions = gpu, gpu_precisions(CAPABILITIES[gpu])
        else:
            title, precisions = "GPU", ["float16", "bfloat16", "float32"]
        device = f"the {self.kind.word} pool's {title}"
        engine = "torch" if need else self.engine
        if engine == "torch" and title == "V100" and not self.recipe.compute.image:
            raise InputError(
                f"The image's PyTorch is built for CUDA 13, which cannot run on {device}. Choose "
                "another compute.accelerator, or a compute.image with an older PyTorch."
            )
        return self.recipe._with(
            {
                "train.engine": engine,
                "train.precision": choose_precision(self.recipe, precisions, device),
                "compute.devices": self.value("devices"),
            }
        )

    def with_changes(self, changes: Mapping[str, Any]) -> "Placement":
        return replace(self, recipe=self.recipe._with(changes))

    def on_one_machine(self) -> "Placement":
        """For scoring and exporting, which one accelerator does in float32."""
        changes: dict[str, Any] = {"compute.workers": 1, "train.precision": "float32"}
        if self.device != "cpu" and not self.value("machine_type"):
            changes["compute.devices"] = 1
        return self.with_changes(changes)

    def for_prediction(self) -> "Placement":
        """One machine a job, with a GPU only if it will be used."""
        asked = self.recipe.predict
        record = own_record(self.recipe.model)
        kind = asked.format or (record.format if record else None)
        on_gpu = self.device == "cuda" and asked.device != "cpu" and kind in GPU_FORMATS
        if not on_gpu and (asked.device == "cuda" or kind == "tensorrt"):
            raise InputError(
                f"predict asks for a GPU, but {kind or 'it'} would run on the CPU in the "
                f"{self.kind.word} pool's jobs. Leave predict.device and predict.format out."
            )
        changes: dict[str, Any] = {} if on_gpu else {"compute.devices": 0}
        if self.device != "cpu" and not on_gpu:
            changes["compute.machine_type"] = None
        if kind == "saved_model":
            changes["train.engine"] = "tensorflow"
        return self.with_changes(changes).on_one_machine()

    def for_export(self) -> "Placement":
        """On another pool than training's, the recipe's image and machine do not apply."""
        recipe = self.recipe
        if self.kind.word != recipe.compute.pool:
            theirs = ["image", "devices", "service_account", "machine_type"]
            changes: dict[str, Any] = {f"compute.{key}": None for key in theirs}
            if recipe.compute.pool != "local":
                changes |= {"compute.node_selector": {}, "compute.memory": None}
                changes |= {"compute.accelerator": None, "compute.cpus": None}
            recipe = recipe._with(changes)
        elif recipe.compute.export_pool and self.device == "cpu":  # only training goes without
            recipe = recipe._with({"compute.devices": None, "compute.machine_type": None})
        return replace(self, recipe=recipe).on_one_machine()

    def why_no_tensorrt(self) -> str | None:
        if self.device != "cuda":
            return f"the {self.kind.word} pool's job has no NVIDIA GPU"
        gpu = self.value("accelerator")
        if gpu and CAPABILITIES[gpu] < OLDEST_GPU:
            return f"TensorRT needs a Turing GPU or later, and the pool has a {gpu}"
        return None
