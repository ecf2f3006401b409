"""ONNX with 8-bit weights, for a CPU."""

from bertsmith.formats.base import BASE_FORMAT, REDUCED_PRECISION, BuildRequest
from bertsmith.formats.onnx import Onnx
from bertsmith.models.config import ModelConfig


class OnnxInt8(Onnx):
    title = "INT8 ONNX export"
    built_from = BASE_FORMAT
    built_by_default = False
    tolerance = REDUCED_PRECISION
    triton_instance_kind = "KIND_CPU"

    def precisions(self, config: ModelConfig) -> tuple[str, ...]:
        return ("int8",)

    def build(self, request: BuildRequest) -> None:
        from bertsmith.formats.onnx.quantize import write_int8

        assert request.source
        write_int8(request.source.local_path(), request.target)
