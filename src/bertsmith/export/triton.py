"""A Triton model repository for an ONNX file or an engine."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from bertsmith.formats.runner import MOST_ROWS

FOLDER = "triton"


def write_repository(
    export: Path,
    kind: str,
    inputs: Sequence[str],
    outputs: Mapping[str, list[int]],
    profiles: int = 0,
) -> None:
    """`outputs` has each one's shape without the batch axis. Only an engine has `profiles`."""
    files, model = list(export.iterdir()), export / FOLDER / kind
    (model / "1").mkdir(parents=True)
    for path in files:
        _link(path, (model / "1" if path.name.startswith("model.") else model) / path.name)
    lines = [
        f'name: "{kind}"',
        f'platform: "{"tensorrt_plan" if profiles else "onnxruntime_onnx"}"',
        f"max_batch_size: {MOST_ROWS}",
        *(f'input {{ name: "{name}" data_type: TYPE_INT64 dims: [-1] }}' for name in inputs),
        *(f'output {{ name: "{n}" data_type: TYPE_FP32 dims: {x} }}' for n, x in outputs.items()),
        "# Only requests of one length are merged, so pad to a few lengths.",
        "dynamic_batching {}",
    ]
    if profiles:
        numbers = ", ".join(f'"{number}"' for number in range(profiles))
        lines.append(f"instance_group {{ kind: KIND_GPU profile: [{numbers}] }}")
    elif kind == "onnx_int8":
        lines.append("instance_group { kind: KIND_CPU }")
    (model / "config.pbtxt").write_text("\n".join(lines) + "\n")


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # such as a mounted bucket
        shutil.copyfile(source, target)
