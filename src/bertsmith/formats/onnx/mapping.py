"""A small copy of an ONNX file, whose large weights are byte ranges of that file.

ONNX Runtime copies inline weights twice as it loads them, but maps external ones into memory.
With the copy, DistilBERT loads in a quarter of the time, and model.onnx stays one file.
"""

from pathlib import Path

import onnx

_MIN_MAPPED_BYTES = 100_000


def write_mapped(source: Path, target: Path) -> None:
    content, end = source.read_bytes(), 0
    model = onnx.load_model_from_string(content)
    for tensor in model.graph.initializer:
        if len(values := tensor.raw_data) < _MIN_MAPPED_BYTES:
            continue
        start = content.index(values[:64], end)
        if not content.startswith(values, start):
            start = content.index(values, start)
        end = start + len(values)
        tensor.ClearField("raw_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": source.name, "offset": start, "length": len(values)}.items():
            tensor.external_data.add(key=key, value=str(value))
    if end:
        target.write_bytes(model.SerializeToString())
