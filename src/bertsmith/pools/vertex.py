"""A Vertex AI custom job's variables."""

import math
import re
from collections.abc import Mapping
from typing import Any

from bertsmith.errors import InputError, listed
from bertsmith.pools.placement import Placement
from bertsmith.recipe.schema import Compute

_TYPES = {
    "T4": "NVIDIA_TESLA_T4",
    "V100": "NVIDIA_TESLA_V100",
    "L4": "NVIDIA_L4",
    "A100": "NVIDIA_TESLA_A100",
    "A100-80GB": "NVIDIA_A100_80GB",
    "H100": "NVIDIA_H100_80GB",
}
_N1_CORES = (8, 16, 32, 64, 96, 4)


def _n1(count: int, most_cores: int) -> list[str]:
    sizes = sorted((n for n in _N1_CORES if n <= most_cores), key=lambda n: (n < 8 * count, n))
    return [
        *(f"n1-standard-{n}" for n in sizes),
        *(f"n1-highmem-{n}" for n in (2, *sizes)),
        *(f"n1-highcpu-{n}" for n in sizes if n >= 16),
    ]


# For each GPU and count, the machine types that take it. The first is the default.
_MACHINES = {
    "T4": {1: _n1(1, 48), 2: _n1(2, 48), 4: _n1(4, 96)},
    "V100": {count: _n1(count, 12 * count) for count in (1, 2, 4, 8)},
    "L4": {
        1: [f"g2-standard-{n}" for n in (8, 4, 12, 16, 32)],
        **{count: [f"g2-standard-{12 * count}"] for count in (2, 4, 8)},
    },
    "A100": {**{n: [f"a2-highgpu-{n}g"] for n in (1, 2, 4, 8)}, 16: ["a2-megagpu-16g"]},
    "A100-80GB": {n: [f"a2-ultragpu-{n}g"] for n in (1, 2, 4, 8)},
    "H100": {n: [f"a3-highgpu-{n}g"] for n in (1, 2, 4, 8)},
}
# Google does not sell these on demand.
_SPOT_OR_FLEX_START = ("a3-highgpu-1g", "a3-highgpu-2g", "a3-highgpu-4g")


def machine_spec(gpu: str, count: int, machine: str | None) -> dict[str, Any]:
    if not count:
        if machine and re.match(r"(a\d|g\d)-", machine):
            raise InputError(
                f"compute.machine_type: {machine} comes with GPUs, but compute.devices is 0. "
                "Use a machine such as n1-standard-8."
            )
        return {"machine_type": machine or "n1-standard-8"}
    if gpu not in _MACHINES:
        raise InputError(f"compute.accelerator: Vertex AI has no {gpu}. Use {listed(_MACHINES)}.")
    if count not in _MACHINES[gpu]:
        raise InputError(
            f"compute.devices: a Vertex AI machine takes {listed(_MACHINES[gpu])} of the {gpu}, "
            f"not {count}."
        )
    fitting = _MACHINES[gpu][count]
    if machine and machine not in fitting:
        raise InputError(
            f"compute.machine_type: {machine} cannot take {count} {gpu}. Use "
            f"{listed(fitting, 4)}, or leave it out; or change compute.accelerator and devices."
        )
    spec = {"accelerator_type": _TYPES[gpu], "accelerator_count": count}
    return {"machine_type": machine or fitting[0], **spec}


def variables(placement: Placement, env: Mapping[str, str], outputs: str) -> dict[str, Any]:
    value, compute = placement.value, placement.recipe.compute
    machine: dict[str, Any] = {
        "machine_spec": machine_spec(value("accelerator"), value("devices"), compute.machine_type),
        "disk_spec": {"boot_disk_type": "pd-ssd", "boot_disk_size_gb": value("disk_gb")},
    }
    placement.required("region")
    # Prefect's worker gives only the first pool its environment, and splits only its command.
    container = {
        "image_uri": placement.image,
        "command": ["bertsmith", "job"],
        "env": [{"name": name, "value": x} for name, x in (value("env") | env).items() if x],
    }
    # The first pool has exactly one replica.
    counts = filter(None, [1, compute.workers - 1])
    chosen = {
        "worker_pool_specs": [
            {"replica_count": count, "container_spec": container, **machine} for count in counts
        ],
        "service_account": placement.required("service_account"),
        "max_hours": compute.max_hours,
        # Without a strategy, Prefect's worker drops the whole section.
        "scheduling": _scheduling(machine["machine_spec"]["machine_type"], compute),
    }
    if board := value("tensorboard"):
        if not re.fullmatch(r"projects/[^/]+/locations/[^/]+/tensorboards/\d+", board):
            raise InputError(
                f"compute.tensorboard: {board} is not a full resource name. Write "
                "projects/PROJECT/locations/REGION/tensorboards/NUMBER."
            )
        chosen |= {"tensorboard": board, "base_output_directory": {"output_uri_prefix": outputs}}
    return chosen


def _scheduling(machine_type: str, compute: Compute) -> dict[str, str]:
    if compute.spot or machine_type not in _SPOT_OR_FLEX_START:
        return {"strategy": "SPOT" if compute.spot else "STANDARD"}
    wait = math.ceil(60 * compute.start_minutes)
    return {"strategy": "FLEX_START", "max_wait_duration": f"{wait}s"}
