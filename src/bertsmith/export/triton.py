"""A Triton model repository inside an export's folder."""

import os
import shutil
from pathlib import Path

from bertsmith.components import FORMATS
from bertsmith.export.measure import Measurement
from bertsmith.formats.base import BuildRequest
from bertsmith.formats.package import TRITON_FOLDER
from bertsmith.formats.runner import MAX_BATCH_SIZE
from bertsmith.models.config import parse_sizes, read_config
from bertsmith.objectives import get_objective


def write_repository(name: str, request: BuildRequest, measurement: Measurement) -> None:
    format, export = FORMATS[name], request.target.parent
    files, model = list(export.iterdir()), export / TRITON_FOLDER / name
    (model / "1").mkdir(parents=True)
    for path in files:
        versioned = path.name.startswith(f"{request.target.stem}.")
        _link(path, (model / "1" if versioned else model) / path.name)
    inputs, outputs = measurement.inputs, _output_shapes(request)
    lines = [
        f'name: "{name}"',
        f'platform: "{format.triton_platform}"',
        f"max_batch_size: {MAX_BATCH_SIZE}",
        *(f'input {{ name: "{n}" data_type: TYPE_INT64 dims: [-1] }}' for n in inputs),
        *(f'output {{ name: "{n}" data_type: TYPE_FP32 dims: {x} }}' for n, x in outputs.items()),
        "# Only requests of one length are merged, so pad to a few lengths.",
        "dynamic_batching {}",
    ]
    if format.triton_instance_kind:
        numbers = ", ".join(f'"{number}"' for number in range(measurement.profiles))
        profiles = numbers and f" profile: [{numbers}]"
        lines.append(f"instance_group {{ kind: {format.triton_instance_kind}{profiles} }}")
    (model / "config.pbtxt").write_text("\n".join(lines) + "\n")


def _output_shapes(request: BuildRequest) -> dict[str, list[int]]:
    """Without the batch axis."""
    settings = request.settings
    if request.head == "span":
        return {"start_logits": [-1], "end_logits": [-1]}
    if request.head == "masked":
        return {"logits": [-1, parse_sizes(read_config(request.checkpoint)).vocabulary]}
    width = get_objective(settings.objective).num_outputs(settings)
    return {"logits": [-1, width] if request.head == "token" else [width]}


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # such as a mounted bucket
        shutil.copyfile(source, target)
