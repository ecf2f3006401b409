"""A small twin of an ONNX file, whose large weights are byte ranges of that file.

ONNX Runtime copies inline weights twice as it loads them, but maps external ones into memory.
With the twin, DistilBERT loads in a quarter of the time, and model.onnx stays one file.
"""

from pathlib import Path

MAPPED_FILE = "mapped.onnx"
_SMALLEST_MAPPED = 100_000


def write_mapped(source: Path) -> None:
    import onnx

    content, end = source.read_bytes(), 0
    model = onnx.load_model_from_string(content)
    for tensor in model.graph.initializer:
        if len(values := tensor.raw_data) < _SMALLEST_MAPPED:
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
        source.with_name(MAPPED_FILE).write_bytes(model.SerializeToString())
