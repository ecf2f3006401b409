"""A TensorRT engine. Nothing outside this package imports TensorRT.

Written for versions 10 and 11, where precision comes from the types in the ONNX graph.
"""

import tempfile
from collections.abc import Collection
from importlib import import_module
from pathlib import Path

from bertsmith.components import FORMATS
from bertsmith.formats import base
from bertsmith.formats.runner import Runner
from bertsmith.models.config import ModelConfig, read_config, why_unsupported_architecture
from bertsmith.runtime import hardware
from bertsmith.store.digests import digest_of_values
from bertsmith.store.folder import Folder

MIN_COMPUTE_CAPABILITY = 7.5  # Turing


class TensorRt(base.Format):
    title = "TensorRT engine"
    file_name = "model.plan"
    built_from = base.BASE_FORMAT
    built_by_default = True
    devices = ("cuda",)
    tolerance = base.REDUCED_PRECISION  # even a float32 engine may multiply in TF32
    triton_platform = "tensorrt_plan"
    triton_instance_kind = "KIND_GPU"

    def why_unavailable(self, config: ModelConfig | None = None) -> str | None:
        return why_unavailable()

    def platform(self) -> base.Platform:
        return {"gpu": hardware.gpus()[0].name, "tensorrt": import_module("tensorrt").__version__}

    def why_incompatible(self, built_on: base.Platform) -> str | None:
        problem = why_unavailable()
        if not problem and (here := self.platform()) != built_on:
            problem = f"this machine has {_describe(here)}"
        return problem and f"it was built for {_describe(built_on)}, and {problem}"

    def precisions(self, config: ModelConfig) -> tuple[str, ...]:
        return ("float32",) if why_unsupported_architecture(config) else ("float16", "float32")

    def build(self, request: base.BuildRequest) -> None:
        from bertsmith.formats.tensorrt.engine import build_engine, choose_profiles

        assert request.source
        profiles = choose_profiles(request.lengths, request.config.max_length)
        store = Folder(request.store_uri)
        cache = f"timings/{digest_of_values(self.platform())}.cache"
        with tempfile.TemporaryDirectory() as scratch:
            if why_unsupported_architecture(read_config(request.checkpoint)):
                graph = request.source.local_path()
            else:  # the stored ONNX file may be older, with an operator that TensorRT lacks
                graph = Path(scratch, "model.onnx")
                FORMATS[base.BASE_FORMAT].build(request.model_copy(update={"target": graph}))
            timings = build_engine(graph, request.target, profiles, store.read(cache) or b"")
        store.write(cache, timings)

    def load(self, folder: Path, files: Collection[str], device: base.Device) -> Runner:
        from bertsmith.formats.tensorrt.engine import TensorRtRunner

        return TensorRtRunner(folder / self.file_name)


def why_unavailable() -> str | None:
    gpus = hardware.gpus()
    if not gpus:
        return "this machine has no NVIDIA GPU"
    if gpus[0].capability < MIN_COMPUTE_CAPABILITY:
        return f"TensorRT needs a Turing GPU or later, and this machine has a {gpus[0].name}"
    if not (hardware.is_installed("tensorrt") and hardware.is_installed("cuda.bindings")):
        return (
            "TensorRT is not installed (bertsmith's extra is `tensorrt-cu13` beside PyTorch, and "
            "`tensorrt-cu12` otherwise)"
        )
    found = hardware.package_versions("cuda-bindings", "tensorrt-cu13")
    cuda = 13 if "tensorrt-cu13" in found else int(found.get("cuda-bindings", "12").split(".")[0])
    if problem := hardware.why_driver_too_old(cuda):
        return f"the installed TensorRT or cuda-bindings {problem} (upgrade the driver)"
    try:
        import_module("tensorrt")
    except (ImportError, OSError) as error:
        return f"TensorRT cannot be loaded: {error} (install `tensorrt-cu{cuda}` again)"
    return None


def _describe(platform: base.Platform) -> str:
    return f"the {platform.get('gpu')} with TensorRT {platform.get('tensorrt')}"
