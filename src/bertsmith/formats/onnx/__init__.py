"""ONNX in float32, on ONNX Runtime."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from bertsmith.formats.base import BuildRequest, Device, Format
from bertsmith.formats.onnx.runner import OnnxRunner
from bertsmith.formats.runner import HIDDEN_STATES, Runner
from bertsmith.models.config import parse_architecture, read_config, why_unsupported_architecture

_MAPPED_FILE = "mapped.onnx"
_MIN_MAPPED_BYTES = 100_000


class Onnx(Format):
    title = "ONNX export"
    file_name = "model.onnx"
    built_by_default = True
    fork_safe = True
    safe_loader = True
    triton_platform = "onnxruntime_onnx"

    def build(self, request: BuildRequest) -> None:
        from bertsmith.formats.onnx.graph import write_onnx
        from bertsmith.models.weights import read_weights
        from bertsmith.training.distributed.launch import run_in_worker
        from bertsmith.training.jobs import OnnxJob

        folder, head, path = request.checkpoint, request.head, request.target
        if why_unsupported_architecture(config := read_config(folder)):
            run_in_worker(OnnxJob(checkpoint=folder, head=head, target=path))
        else:
            architecture, half = parse_architecture(config), request.precision == "float16"
            write_onnx(path, architecture, head, read_weights(folder, architecture, head), half)

    def load(self, folder: Path, files: Collection[str], device: Device) -> Runner:
        return OnnxRunner(folder / (_MAPPED_FILE if _MAPPED_FILE in files else self.file_name))

    def finalize(self, folder: Path) -> None:
        """Write a small copy of the model, whose large weights are byte ranges of the original.

        ONNX Runtime copies inline weights twice as it loads them, but maps external ones into
        memory. DistilBERT then loads in a quarter of the time, and model.onnx stays one file.
        The copy also has the hidden states as an output, which other programs would not expect.
        """
        from onnx import external_data_helper, load_model_from_string

        content, end = (folder / self.file_name).read_bytes(), 0
        model = load_model_from_string(content)
        for tensor in model.graph.initializer:
            if len(values := tensor.raw_data) < _MIN_MAPPED_BYTES:
                continue
            start = content.index(values[:64], end)
            if not content.startswith(values, start):
                start = content.index(values, start)
            end = start + len(values)
            external_data_helper.set_external_data(tensor, self.file_name, start, len(values))
            tensor.ClearField("raw_data")
        _expose_hidden_states(model.graph)
        (folder / _MAPPED_FILE).write_bytes(model.SerializeToString())


def _expose_hidden_states(graph: Any) -> None:
    """The last layer's input, since that layer may compute the first token alone."""
    from onnx import TensorProto, helper

    norms = [node.output[0] for node in graph.node if node.op_type == "LayerNormalization"]
    if len(norms) >= 3:  # a layer has two
        cast = helper.make_node("Cast", [norms[-3]], [HIDDEN_STATES], to=TensorProto.FLOAT)
        graph.node.append(cast)
        graph.output.append(helper.make_tensor_value_info(HIDDEN_STATES, TensorProto.FLOAT, None))
