"""What this machine can compute on, found out without importing a framework."""

import math
import os
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

_OLDEST_DRIVERS = {12: 525, 13: 580}
_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: float
    uuid: str = ""


def _listing(name: str, *arguments: str) -> list[str]:
    """What a driver's tool prints: no lines when it is absent or fails."""
    program = shutil.which(name)
    if not program:
        return []
    query = [program, *arguments]
    try:
        done = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True)
    except (subprocess.SubprocessError, OSError):
        return []
    return done.stdout.splitlines()


def gpus() -> list[Gpu]:
    """The NVIDIA GPUs that this process may use."""
    query = ["--query-gpu=index,uuid,compute_cap,name", "--format=csv,noheader"]
    try:
        rows = [line.split(", ", 3) for line in _listing("nvidia-smi", *query)]
        found = [(index, uuid, Gpu(name, float(level), uuid)) for index, uuid, level, name in rows]
    except ValueError:
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return [gpu for _, _, gpu in found]
    if visible.startswith("MIG-"):
        return [gpu for _, _, gpu in found[:1]]
    return [
        gpu
        for wanted in filter(None, visible.replace(" ", "").split(","))
        for index, uuid, gpu in found
        if wanted == index or uuid.startswith(wanted)
    ]


def driver_version() -> str | None:
    lines = _listing("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    return next((line.strip() for line in lines if re.fullmatch(r"\d+(\.\d+)+\s*", line)), None)


def why_driver_too_old(cuda: int) -> str | None:
    """For something that is built for this major version of CUDA."""
    needed, driver = _OLDEST_DRIVERS.get(cuda, 0), driver_version()
    if driver and int(driver.partition(".")[0]) < needed:
        return (
            f"is built for CUDA {cuda}, which needs NVIDIA's driver {needed} or later, and this "
            f"machine has {driver}"
        )
    return None


def gaudi_cards() -> list[str]:
    """The names of the Gaudi cards that this process may use."""
    lines = _listing("hl-smi", "--query-aip=index,name", "--format=csv,noheader,nounits")
    names = [line.partition(",")[2].strip() for line in lines if "," in line]
    modules = os.environ.get("HABANA_VISIBLE_MODULES")
    return names[: len(modules.split(","))] if modules else names


def cores() -> int:
    """Those that this process may run on, within its container's CPU limit."""
    return min(visible_cores(), _cpu_quota() or visible_cores())


def visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cpu_quota() -> int | None:
    """joblib knows it too, but loads NumPy, whose thread pool is sized as it loads."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup 2, 1
        with suppress(OSError, ValueError):  # no limit is `max`, or -1
            quota, period = " ".join((_CGROUP / name).read_text() for name in names).split()
            return math.ceil(int(quota) / int(period)) if int(quota) > 0 else None
    return None


def processor_has_bfloat16() -> bool:
    try:
        flags = set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return False
    return bool(flags & {"avx512_bf16", "amx_bf16"})


def installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def versions(*packages: str) -> dict[str, str]:
    """Of those that are installed."""
    from importlib import metadata

    found = ((name, next(iter(metadata.distributions(name=name)), None)) for name in packages)
    return {name: package.version for name, package in found if package}
