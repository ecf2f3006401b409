"""Process start-up: the platform check, thread counts, and faster imports."""

import gc
import os
import sys

from bertsmith.errors import InputError
from bertsmith.runtime import hardware

# For PyTorch, BLAS and Arrow; for TensorFlow; for the tokenizers.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "RAYON_NUM_THREADS")
# TensorFlow loads these if it can, which costs 2 s and 250 MB.
TENSORFLOW_OPTIONAL_IMPORTS = ("keras", "googleapiclient", "h5py", "pandas")


def refuse_windows() -> None:
    if sys.platform == "win32":
        raise InputError("Windows is not supported. Run bertsmith in WSL 2: `wsl --install`.")


def apply_cpu_limit() -> None:
    """Libraries start a thread for each of the host's cores, and a container then throttles all."""
    if (cores := hardware.cores()) < hardware.visible_cores():
        for name in THREAD_VARIABLES:
            os.environ.setdefault(name, str(cores))


def raise_gc_threshold() -> None:
    """Importing Prefect or TensorFlow makes a million long-lived objects, which Python's garbage
    collector would scan repeatedly. Only for our own processes, never a user's.
    """
    gc.set_threshold(200_000, 20, 20)


def block_imports(*names: str) -> None:
    """For packages that a library loads if it can, and that we never use."""
    sys.modules.update({name: None for name in names if name not in sys.modules})  # type: ignore[misc]
