"""Read and write a checkpoint's weights as float32 arrays, under our short names."""

from importlib import import_module
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from bertsmith.errors import InputError, format_list
from bertsmith.models.config import Architecture
from bertsmith.models.heads import HEADS, HeadName, Weights
from bertsmith.runtime import hardware
from bertsmith.runtime.child_process import ChildProcess

PICKLED_FILE = "pytorch_model.bin"
_EMBEDDINGS = ("words", "positions", "segments")
# The masked head's matrix is the word embeddings.
_PARAMETERS = dict.fromkeys(_EMBEDDINGS, ("weight",)) | {"vocabulary": ("bias",)}


def stored_names(architecture: Architecture, head: HeadName) -> dict[str, str]:
    """Our name of every weight that this head needs, and its name in a checkpoint."""
    family = architecture.family
    modules = {ours: f"{family.prefix}.{theirs}" for ours, theirs in family.embeddings.items()}
    for index in range(architecture.layers):
        for ours, theirs in family.layer.items():
            modules[f"{index}.{ours}"] = f"{family.prefix}.{family.layer_prefix}.{index}.{theirs}"
    modules.update(HEADS[head].modules[family.prefix])
    return {
        f"{ours}.{parameter}": f"{theirs}.{parameter}"
        for ours, theirs in modules.items()
        for parameter in _PARAMETERS.get(ours, ("weight", "bias"))
    }


def is_matrix(name: str) -> bool:
    """Whether this is a dense layer's matrix, not a bias, LayerNorm or embedding table."""
    module, _, parameter = name.rpartition(".")
    return parameter == "weight" and not module.endswith("norm") and module not in _EMBEDDINGS


def stored_shapes(folder: Path) -> dict[str, tuple[int, ...]]:
    """The shape of every stored weight, from the files' headers alone."""
    shapes: dict[str, tuple[int, ...]] = {}
    for path in sorted(folder.glob("*.safetensors")):
        try:
            with safe_open(path, framework="numpy") as file:
                shapes |= {key: tuple(file.get_slice(key).get_shape()) for key in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise InputError(
                f"The model's {path.name} is damaged ({error}). Copy or download it again."
            ) from error
    return shapes


def find_stored_names(folder: Path, architecture: Architecture, head: HeadName) -> dict[str, str]:
    """The stored name of each weight that the files hold. Only the head's may be absent."""
    prefix = f"{architecture.family.prefix}."
    # A bare encoder has no prefix, and older files call LayerNorm's weights gamma and beta.
    present = {
        key.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): key
        for key in stored_shapes(folder)
    }
    expected = stored_names(architecture, head)
    found = {ours: present.get(theirs.removeprefix(prefix)) for ours, theirs in expected.items()}
    optional = HEADS[head].modules[architecture.family.prefix]
    missing = [name for name, key in found.items() if not key]
    check_none_missing([expected[name] for name in missing if name.split(".")[0] not in optional])
    return {name: key for name, key in found.items() if key}


def check_none_missing(missing: list[str]) -> None:
    if missing:
        raise InputError(
            f"The model's files lack weights that its config needs: {format_list(missing, 2)}. "
            "Check that config.json and the weights come from the same model."
        )


def read_weights(
    folder: Path, architecture: Architecture, head: HeadName, only: str = ""
) -> Weights:
    names = find_stored_names(folder, architecture, head)
    names = {only: names[only]} if only else names
    weights = {}
    for path in folder.glob("*.safetensors"):
        with safe_open(path, framework="numpy", backend="pread") as file:
            for key in sorted(set(file.keys()) & set(names.values())):
                if file.get_slice(key).get_dtype() == "BF16":
                    import_module("ml_dtypes")  # registers the type with NumPy
                weights[key] = file.get_tensor(key).astype(np.float32, copy=False)
    return {name: weights[key] for name, key in names.items()}


def write_weights(
    folder: Path, architecture: Architecture, head: HeadName, weights: Weights
) -> None:
    names = stored_names(architecture, head)
    write_tensors(folder / "model.safetensors", {key: weights[name] for name, key in names.items()})


def write_tensors(path: Path, weights: Weights) -> None:
    tensors = {name: np.ascontiguousarray(value) for name, value in weights.items()}
    save_file(tensors, path, metadata={"format": "pt"})
    make_readable(path)


def convert_pickled(folder: Path) -> None:
    """Replace PyTorch's pickled weights with safetensors, for a recipe that allows them."""
    if not hardware.is_installed("torch"):
        raise InputError(f"Reading {PICKLED_FILE} needs bertsmith's `torch` extra. Install it.")
    source, target = folder / PICKLED_FILE, folder / "model.safetensors"
    module = "bertsmith.engines.torch.unpickle"
    with ChildProcess("Converting the weights", module, [str(source), str(target)]) as child:
        list(child.events())
    make_readable(target)
    source.unlink()


def make_readable(path: Path) -> None:
    """safetensors makes its files private, but others who share the store must read them."""
    path.chmod(path.parent.stat().st_mode & 0o666)
