"""TensorFlow's SavedModel, for TensorFlow Serving and Vertex AI's containers."""

from collections.abc import Collection
from pathlib import Path

from bertsmith.errors import InputError
from bertsmith.formats.base import BuildRequest, Device, Format
from bertsmith.formats.runner import Feed, Outputs, Runner
from bertsmith.models.config import (
    ModelConfig,
    parse_architecture,
    read_config,
    why_unsupported_architecture,
)
from bertsmith.runtime import hardware


class SavedModel(Format):
    title = "SavedModel"
    file_name = "saved_model.pb"
    devices = ("cpu", "cuda")
    engine = "tensorflow"
    child_environment = {"TF_CPP_MIN_LOG_LEVEL": "2", "CUDA_VISIBLE_DEVICES": ""}  # noqa: RUF012
    auto_select = False  # TensorFlow takes seconds to load

    def why_unavailable(self, config: ModelConfig | None = None) -> str | None:
        if config and (reason := why_unsupported_architecture(config)):
            return f"TensorFlow cannot run this model: {reason}"
        return None if hardware.is_installed("tensorflow") else "TensorFlow is not installed"

    def build(self, request: BuildRequest) -> None:
        from bertsmith.engines.tensorflow.saved_model import write_saved_model
        from bertsmith.models.weights import read_weights

        architecture = parse_architecture(read_config(request.checkpoint))
        weights = read_weights(request.checkpoint, architecture, request.head)
        write_saved_model(request.target.parent, architecture, request.head, weights)

    def load(self, folder: Path, files: Collection[str], device: Device) -> Runner:
        return SavedModelRunner(folder, device)


class SavedModelRunner(Runner):
    max_batch_tokens = 2048

    def __init__(self, folder: Path, device: Device = "auto") -> None:
        from bertsmith.engines.probe import why_no_gpu
        from bertsmith.engines.tensorflow.saved_model import LoadedSavedModel

        problem: str | None = "This machine has no NVIDIA GPU."
        if device != "cpu" and hardware.gpus():
            problem = why_no_gpu("tensorflow")
        if problem and device == "cuda":
            raise InputError(f"The SavedModel cannot run on the device cuda. {problem}")
        self._model = LoadedSavedModel(folder, "CPU:0" if problem else "GPU:0")
        self.inputs = self._model.inputs

    def run(self, feed: Feed) -> Outputs:
        return self._model(feed)
