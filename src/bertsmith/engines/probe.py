"""Probe whether an engine can use the NVIDIA GPU, by running an operation in a child process.

Nothing less is proof: both frameworks install `nvidia/cudnn`, for different versions of CUDA, and
NVML counts cards that a framework cannot use.
"""

import ctypes
import os
import signal
import sys
import threading
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from platformdirs import user_cache_path
from pydantic import BaseModel

from bertsmith.engines.config import EngineName
from bertsmith.errors import BertsmithError
from bertsmith.runtime import hardware
from bertsmith.runtime.child_process import ChildProcess, SendEvent, child_main
from bertsmith.runtime.startup import TENSORFLOW_OPTIONAL_IMPORTS, block_imports, raise_gc_threshold
from bertsmith.store.digests import digest_of_values
from bertsmith.store.folder import Folder

FORMAT_VERSION = 1
ENGINE_TITLES = {"tensorflow": "TensorFlow", "torch": "PyTorch"}
_TIMEOUT_SECONDS = 180
_USE_TENSORFLOW = "install bertsmith's `tensorflow-cuda` extra"
_USE_TORCH = "install bertsmith's `torch` extra"

_reasons: dict[str, str | None] = {}
_lock = threading.Lock()


class ProbeResult(BaseModel):
    """What the engine's process found."""

    # None for a CPU build.
    cuda: str | None
    # The compute capabilities that the build has machine code for.
    capabilities: list[float]
    has_driver: bool
    error: str | None = None


def why_no_gpu(engine: EngineName, refresh: bool = False) -> str | None:
    """The cause and its fix, or None if it can. Cached until the machine or a package changes."""
    software, driver = _software_state(engine), hardware.driver_version()
    # Each query runs nvidia-smi, and the cards do not change under a running process.
    memory_key = repr([software, driver])
    with _lock:
        if memory_key in _reasons and not refresh:
            return _reasons[memory_key]
        cache = Folder(str(user_cache_path("bertsmith") / "gpu"))
        name = f"{digest_of_values([*software, [repr(hardware.gpus()), driver]])}.json"
        record = None if refresh else cache.read_json(name, FORMAT_VERSION)
        reason, cacheable = (record.get("reason"), False) if record else _run_probe(engine)
        with suppress(OSError):  # a container's home may be read-only
            if cacheable:
                cache.write_json(name, {"format_version": FORMAT_VERSION, "reason": reason})
            elif refresh:
                cache.remove(name)
        _reasons[memory_key] = reason
        return reason


def diagnose(engine: EngineName, probe: ProbeResult) -> str | None:
    """A permanent cause of the failure. None for a transient one, such as a busy card."""
    title, tensorflow = ENGINE_TITLES[engine], engine == "tensorflow"
    other = _USE_TORCH if tensorflow else _USE_TENSORFLOW
    if not probe.has_driver:
        return (
            "NVIDIA's driver library, libcuda.so.1, cannot be loaded. Install the driver; in a "
            "container, start it with `--gpus all`."
        )
    if not probe.cuda:
        fix = _USE_TENSORFLOW if tensorflow else "pip install --force-reinstall torch"
        return f"{title} is a CPU build. To get the CUDA one: {fix}."
    if problem := hardware.why_driver_too_old(int(probe.cuda.partition(".")[0])):
        return f"{title} {problem}. Upgrade the driver{'' if tensorflow else f', or {other}'}."
    for gpu in hardware.gpus():
        if not _has_kernels(probe.capabilities, gpu.capability):
            return (
                f"{title} has no code for the {gpu.name} (compute capability {gpu.capability}). "
                f"Use the other engine: {other}."
            )
    if tensorflow and not hardware.package_versions("nvidia-cudnn-cu12"):
        return f"{title} lacks its CUDA 12 libraries. To get them, {_USE_TENSORFLOW}."
    return None


def _run_probe(engine: EngineName) -> tuple[str | None, bool]:
    """The reason, and whether it may be cached."""
    request = {"engine": engine, "capabilities": [gpu.capability for gpu in hardware.gpus()]}
    title = f"{ENGINE_TITLES[engine]}'s GPU check"
    try:
        with ChildProcess(title, __name__, request, {"TF_CPP_MIN_LOG_LEVEL": "2"}) as child:
            [event] = child.events()
    except BertsmithError as error:  # such as a library that will not load
        lines = str(error).splitlines()
        cause = " ".join(dict.fromkeys([lines[0].partition(" Its last")[0], lines[-1].strip()]))
        return f"{cause if len(lines) > 1 else error} Install {ENGINE_TITLES[engine]} again.", False
    probe = ProbeResult(**event)
    if probe.error is None:
        return None, True
    if reason := diagnose(engine, probe):
        return reason, True
    return f"{title} failed: {probe.error}. Check with nvidia-smi that the card is free.", False


def _software_state(engine: EngineName) -> list[object]:
    spec = find_spec(engine)
    # A folder's time changes when a package is installed into it.
    watched = [os.path.dirname(os.path.dirname(str(spec and spec.origin))), "/etc/ld.so.cache"]
    times = [os.stat(path).st_mtime_ns for path in watched if os.path.exists(path)]
    variables = [os.environ.get(name) for name in ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")]
    return [engine, sys.executable, watched, times, variables]


def _has_kernels(built: list[float], capability: float) -> bool:
    """Machine code runs on later cards of its generation. An empty list rules out none."""
    return not built or any(int(each) == int(capability) and each <= capability for each in built)


def _probe_in_child(request: Any, send: SendEvent) -> None:
    raise_gc_threshold()
    signal.alarm(_TIMEOUT_SECONDS)  # a driver in a bad state can hang
    block_imports(*TENSORFLOW_OPTIONAL_IMPORTS)
    gpu = import_module(f"bertsmith.engines.{request['engine']}.gpu")
    cuda, capabilities = gpu.build_info()
    probe = ProbeResult(cuda=cuda, capabilities=capabilities, has_driver=False)
    try:
        ctypes.CDLL("libcuda.so.1")
        probe.has_driver = True
        # TensorFlow would compile all of its kernels for the card, for up to half an hour.
        if not all(_has_kernels(capabilities, each) for each in request["capabilities"]):
            raise RuntimeError("no machine code for this card")
        gpu.run_test_op()
    except Exception as error:
        probe.error = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    send({"kind": "probe", **probe.model_dump()})


if __name__ == "__main__":
    child_main(_probe_in_child)
