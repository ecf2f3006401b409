"""ONNX in float32, on ONNX Runtime."""

from collections.abc import Collection
from pathlib import Path

from bertsmith.formats.base import BuildRequest, Device, Format
from bertsmith.formats.onnx.runner import OnnxRunner
from bertsmith.formats.runner import Runner
from bertsmith.models.config import parse_architecture, read_config, why_not_built_in

_MAPPED_FILE = "mapped.onnx"


class Onnx(Format):
    title = "ONNX export"
    file_name = "model.onnx"
    default = True
    fork_safe = True
    safe_loader = True
    triton_platform = "onnxruntime_onnx"

    def build(self, request: BuildRequest) -> None:
        from bertsmith.formats.onnx.graph import write_onnx
        from bertsmith.models.weights import read_weights
        from bertsmith.training.distributed.launch import run_in_worker
        from bertsmith.training.jobs import OnnxJob

        folder, head, path = request.checkpoint, request.head, request.target
        if why_not_built_in(config := read_config(folder)):
            run_in_worker(OnnxJob(checkpoint=folder, head=head, target=path))
        else:
            architecture, half = parse_architecture(config), request.precision == "float16"
            write_onnx(path, architecture, head, read_weights(folder, architecture, head), half)

    def load(self, folder: Path, files: Collection[str], device: Device) -> Runner:
        return OnnxRunner(folder / (_MAPPED_FILE if _MAPPED_FILE in files else self.file_name))

    def finalize(self, folder: Path) -> None:
        from bertsmith.formats.onnx.mapping import write_mapped

        write_mapped(folder / self.file_name, folder / _MAPPED_FILE)
