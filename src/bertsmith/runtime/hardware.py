"""Detect CPUs, accelerators and installed packages without importing a framework."""

import math
import os
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

_MIN_DRIVER_BY_CUDA = {12: 525, 13: 580}
_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: float
    uuid: str = ""


def _query_driver(name: str, *arguments: str) -> list[str]:
    """What a driver's tool prints: no lines when it is absent or fails."""
    with suppress(subprocess.SubprocessError, OSError):
        if program := shutil.which(name):
            command = [program, *arguments]
            result = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
            return result.stdout.splitlines()
    return []


def gpus() -> list[Gpu]:
    """The NVIDIA GPUs that this process may use."""
    query = ["--query-gpu=index,uuid,compute_cap,name", "--format=csv,noheader"]
    try:
        rows = [line.split(", ", 3) for line in _query_driver("nvidia-smi", *query)]
        found = {index: Gpu(name, float(cap), uuid) for index, uuid, cap, name in rows}
    except ValueError:
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return list(found.values())
    if visible.startswith("MIG-"):
        return list(found.values())[:1]
    return [
        gpu
        for device_id in filter(None, visible.replace(" ", "").split(","))
        for index, gpu in found.items()
        if device_id == index or gpu.uuid.startswith(device_id)
    ]


def driver_version() -> str | None:
    lines = _query_driver("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    return next((line.strip() for line in lines if re.fullmatch(r"\d+(\.\d+)+\s*", line)), None)


def why_driver_too_old(cuda: int) -> str | None:
    """For something that is built for this major version of CUDA."""
    needed, driver = _MIN_DRIVER_BY_CUDA.get(cuda, 0), driver_version()
    if driver and int(driver.partition(".")[0]) < needed:
        return (
            f"is built for CUDA {cuda}, which needs NVIDIA's driver {needed} or later, and this "
            f"machine has {driver}"
        )
    return None


def gaudi_cards() -> list[str]:
    """The names of the Gaudi cards that this process may use."""
    lines = _query_driver("hl-smi", "--query-aip=index,name", "--format=csv,noheader,nounits")
    names = [line.partition(",")[2].strip() for line in lines if "," in line]
    modules = os.environ.get("HABANA_VISIBLE_MODULES")
    return names[: len(modules.split(","))] if modules else names


def cores() -> int:
    """The CPU cores that this process may run on, within its container's CPU limit."""
    return min(visible_cores(), _cpu_quota() or visible_cores())


def visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cpu_quota() -> int | None:
    """The cgroup's CPU limit. Asking joblib would load NumPy before its threads are limited."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup 2, 1
        with suppress(OSError, ValueError):  # no limit is `max`, or -1
            quota, period = " ".join((_CGROUP / name).read_text() for name in names).split()
            return math.ceil(int(quota) / int(period)) if int(quota) > 0 else None
    return None


def cpu_has_bfloat16() -> bool:
    with suppress(OSError):
        return not {"avx512_bf16", "amx_bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())
    return False


def is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def package_versions(*packages: str) -> dict[str, str]:
    """Packages that are not installed are left out."""
    from importlib import metadata

    found = ((name, next(iter(metadata.distributions(name=name)), None)) for name in packages)
    return {name: package.version for name, package in found if package}
