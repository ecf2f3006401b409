"""An export's Triton repository: a model that takes token ids, and one that takes text."""

from collections.abc import Sequence
from pathlib import Path

from bertsmith.components import FORMATS
from bertsmith.export.verify import Measurement
from bertsmith.formats.base import BuildRequest
from bertsmith.formats.package import TRITON_FOLDER
from bertsmith.formats.runner import MAX_BATCH_SIZE
from bertsmith.models.config import parse_sizes, read_config
from bertsmith.models.heads import HEADS
from bertsmith.models.inference_config import INFERENCE_CONFIG_FILE
from bertsmith.objectives import get_objective
from bertsmith.store.folder import Folder

TEXT_MODEL = "text"
_CLIENT_FILES = ("tokenizer.json", "tokenizer_config.json", INFERENCE_CONFIG_FILE)


def write_repository(name: str, request: BuildRequest, measurement: Measurement) -> None:
    """The format's version folder is a whole export, which the text model loads."""
    export = request.target.parent
    files, repository = list(export.iterdir()), Folder(str(export / TRITON_FOLDER))
    for path in files:
        repository.put(path, f"{name}/1/{path.name}", path)  # as a hard link
        if path.name in _CLIENT_FILES:
            repository.put(path, f"{name}/{path.name}", path)
    _write_config(repository, name, _token_model(name, request, measurement))
    script = Path(__file__).with_name("triton_model.py")
    repository.write(f"{TEXT_MODEL}/1/model.py", script.read_bytes())
    _write_config(repository, TEXT_MODEL, _text_model(request))


def _write_config(repository: Folder, name: str, lines: Sequence[str]) -> None:
    header = [f'name: "{name}"', f"max_batch_size: {MAX_BATCH_SIZE}"]
    repository.write(f"{name}/config.pbtxt", "\n".join([*header, *lines, ""]).encode())


def _token_model(name: str, request: BuildRequest, measurement: Measurement) -> list[str]:
    format = FORMATS[name]
    width = get_objective(request.config.objective).num_outputs(request.config)
    vocabulary = parse_sizes(read_config(request.checkpoint)).vocabulary
    inputs, outputs = measurement.inputs, HEADS[request.head].output_shapes(width, vocabulary)
    lines = [
        f'platform: "{format.triton_platform}"',
        *(f'input {{ name: "{n}" data_type: TYPE_INT64 dims: [-1] }}' for n in inputs),
        *(f'output {{ name: "{n}" data_type: TYPE_FP32 dims: {x} }}' for n, x in outputs.items()),
        "# Only requests of one length are merged, so pad to a few lengths.",
        "dynamic_batching {}",
    ]
    if format.triton_instance_kind:
        numbers = ", ".join(f'"{number}"' for number in range(measurement.profiles))
        profiles = numbers and f" profile: [{numbers}]"
        lines.append(f"instance_group {{ kind: {format.triton_instance_kind}{profiles} }}")
    return lines


def _text_model(request: BuildRequest) -> list[str]:
    string, config = "data_type: TYPE_STRING dims: [1]", request.config
    lines = ['backend: "python"', f'input {{ name: "text" {string} }}']
    if get_objective(config.objective).takes_question:
        lines.append(f'input {{ name: "question" {string} optional: true }}')
    elif config.pairs is not False:
        lines.append(f'input {{ name: "text_pair" {string} optional: true }}')
    output = f'output {{ name: "prediction" {string} }}'
    return [*lines, output, "dynamic_batching {}", "instance_group { kind: KIND_CPU }"]
