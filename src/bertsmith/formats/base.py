"""What exporting, packaging and prediction ask of an export format."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from bertsmith.components import FORMATS
from bertsmith.errors import InputError, did_you_mean
from bertsmith.formats.runner import Runner
from bertsmith.models.config import ModelConfig
from bertsmith.models.heads import HeadName
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.store.artifact import FileRef

Device = Literal["auto", "cpu", "cuda"]
# The hardware and library versions that an export is tied to.
Platform = dict[str, str]

# Runs anywhere. It is built first, and on first use for a model that has no export.
BASE_FORMAT = "onnx"


class Tolerance(NamedTuple):
    """How far logits may be from the checkpoint's. A weak model's score can hide a broken graph."""

    limit: float
    # If so, the limit is on the mean error, as a fraction of the logits' standard deviation.
    # If not, it is on the largest error.
    relative: bool


# Float32 graphs differ by about 1e-5, and INT8 moves DistilBERT's logits by 2% on average.
FULL_PRECISION = Tolerance(0.01, relative=False)
REDUCED_PRECISION = Tolerance(0.2, relative=True)


class BuildRequest(BaseModel):
    target: Path
    precision: str
    checkpoint: Path
    # The model file of `Format.built_from`.
    source: FileRef | None
    config: InferenceConfig
    head: HeadName
    # Of the rows that it will be verified on, in tokens.
    lengths: list[int]
    store_uri: str


class Format(ABC):
    """Predictor imports every format's module, so import heavy libraries inside the methods."""

    title: str
    file_name: str
    # BASE_FORMAT, or None for the checkpoint alone.
    built_from: str | None = None
    # When export.formats is not set, and where it can be built.
    built_by_default = False
    devices: tuple[str, ...] = ("cpu",)
    tolerance = FULL_PRECISION
    # The training engine that a pool's image needs in order to run it.
    engine: str | None = None
    # If set, it is built and verified in a child process with these environment variables.
    child_environment: dict[str, str] | None = None
    # Predictor may choose it without being asked.
    auto_select = True
    fork_safe = False
    # Its loader rejects a damaged file, so checksums can be taken while it loads.
    safe_loader = False
    # Without a platform, no Triton model repository is written.
    triton_platform: str | None = None
    triton_instance_kind: str | None = None

    @property
    def needs_gpu(self) -> bool:
        return "cpu" not in self.devices

    def why_unavailable(self, config: ModelConfig | None = None) -> str | None:
        """Why this machine cannot build it, for the model with this config if one is given."""
        return None

    def platform(self) -> Platform:
        """This machine's. It is part of the export's cache key."""
        return {}

    def why_incompatible(self, built_on: Platform) -> str | None:
        """Why an export from that platform cannot run here."""
        return None

    def precisions(self, config: ModelConfig) -> tuple[str, ...]:
        """Tried in order, until one passes verification."""
        return ("float32",)

    @abstractmethod
    def build(self, request: BuildRequest) -> None:
        """Write `request.target`, and any other files beside it."""

    @abstractmethod
    def load(self, folder: Path, files: Collection[str], device: Device) -> Runner:
        """`files` are the export's own. The folder may hold others, which have no checksum."""

    def finalize(self, folder: Path) -> None:  # noqa: B027
        """Add files that only `load` reads."""


def get_format(name: str) -> Format:
    if name not in FORMATS:
        advice = did_you_mean(name, FORMATS) or f" Use {', '.join(FORMATS)}."
        raise InputError(f"There is no export format {name!r}.{advice}")
    return FORMATS[name]
