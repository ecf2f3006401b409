"""Convert PyTorch's pickled weights to safetensors, for a recipe that allows them."""

from pathlib import Path

from bertsmith.errors import InputError
from bertsmith.models.weights import make_readable
from bertsmith.runtime import hardware
from bertsmith.runtime.child_process import ChildProcess

PICKLED_FILE = "pytorch_model.bin"


def convert_pickled(folder: Path) -> None:
    if not hardware.is_installed("torch"):
        raise InputError(f"Reading {PICKLED_FILE} needs bertsmith's `torch` extra. Install it.")
    source, target = folder / PICKLED_FILE, folder / "model.safetensors"
    request = [str(source), str(target)]
    with ChildProcess(
        "Converting the weights", "bertsmith.engines.torch.unpickle", request
    ) as child:
        list(child.events())
    make_readable(target)
    source.unlink()
