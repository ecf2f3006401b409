"""A child process that reads a pickle of tensors, and nothing else, and writes safetensors."""

from typing import Any

import torch
from safetensors.torch import save_file

from bertsmith.errors import InputError
from bertsmith.runtime.child_process import SendEvent, child_main


def _convert(paths: Any, _: SendEvent) -> None:
    source, target = paths
    try:
        state_dict = torch.load(source, map_location="cpu", weights_only=True)
        # Cloned, because safetensors refuses tied weights.
        tensors = {name: value.clone().contiguous() for name, value in state_dict.items()}
    except Exception as error:  # unpickling has no narrower kind
        raise InputError(
            f"The model's pickled weights are damaged, or hold more than tensors "
            f"({type(error).__name__}), so they are not read. Choose another copy of the model."
        ) from error
    save_file(tensors, target, metadata={"format": "pt"})


if __name__ == "__main__":
    child_main(_convert)
