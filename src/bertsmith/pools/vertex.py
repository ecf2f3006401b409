"""Vertex AI: a custom job with one replica for each machine."""

import math
import re
from base64 import b64decode

from bertsmith.errors import InputError, format_list
from bertsmith.pools import JOB_ID_VARIABLE, SECRET_VARIABLE
from bertsmith.pools.base import TEMPLATES, JobVariables, Manifest, Pool, Template
from bertsmith.pools.image import NVIDIA_IMAGES
from bertsmith.pools.placement import GOOGLE_GPUS, Placement
from bertsmith.pools.validation import STORE_LABEL, check_reachable
from bertsmith.recipe.schema import Compute

SECRET_MANAGER = "https://secretmanager.googleapis.com/v1"
_N1_CORES = (8, 16, 32, 64, 96, 4)


def _n1_machines(count: int, max_cores: int) -> list[str]:
    sizes = sorted((n for n in _N1_CORES if n <= max_cores), key=lambda n: (n < 8 * count, n))
    return [
        *(f"n1-standard-{n}" for n in sizes),
        *(f"n1-highmem-{n}" for n in (2, *sizes)),
        *(f"n1-highcpu-{n}" for n in sizes if n >= 16),
    ]


# For each GPU and count, the machine types that take it. The first is the default.
_MACHINES = {
    "T4": {1: _n1_machines(1, 48), 2: _n1_machines(2, 48), 4: _n1_machines(4, 96)},
    "V100": {count: _n1_machines(count, 12 * count) for count in (1, 2, 4, 8)},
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


class Vertex(Pool):
    name = "vertex"
    work_pool = "bertsmith-vertex"
    worker_type = "vertex-ai"
    template_file = TEMPLATES / "vertex.yaml"
    images = NVIDIA_IMAGES
    device = "cuda"
    compute_keys = ("machine_type", "spot", "tensorboard")
    starts_containers = True

    def check_recipe(self, placement: Placement, store: str) -> None:
        compute = placement.recipe.compute
        if compute.accelerator and compute.devices is not None:
            machine_spec(compute.accelerator, compute.devices, compute.machine_type)
        check_reachable(placement, STORE_LABEL, store)  # no setting mounts a folder here

    def job_variables(self, placement: Placement, env: dict[str, str]) -> JobVariables:
        setting, compute = placement.setting, placement.recipe.compute
        if auth_variable := placement.server.auth_variable:
            env[SECRET_VARIABLE] = f"{auth_variable}={placement.require('api_secret')}"
        machine = machine_spec(setting("accelerator"), setting("devices"), compute.machine_type)
        disk = {"boot_disk_type": "pd-ssd", "boot_disk_size_gb": setting("disk_gb")}
        placement.require("region")
        # Prefect's worker gives only the first pool its environment, and splits only its command.
        container = {
            "image_uri": placement.image,
            "command": ["bertsmith", "job"],
            "env": [{"name": name, "value": x} for name, x in (setting("env") | env).items() if x],
        }
        replica = {"container_spec": container, "machine_spec": machine, "disk_spec": disk}
        counts = filter(None, [1, compute.workers - 1])  # the first pool has exactly one replica
        variables = {
            "env": env,
            "worker_pool_specs": [{"replica_count": count, **replica} for count in counts],
            "service_account": placement.require("service_account"),
            "max_hours": compute.max_hours,
            # Without a strategy, Prefect's worker drops the whole section.
            "scheduling": _scheduling(machine["machine_type"], compute),
        }
        if tensorboard := setting("tensorboard"):
            if not re.fullmatch(r"projects/[^/]+/locations/[^/]+/tensorboards/\d+", tensorboard):
                raise InputError(
                    f"compute.tensorboard: {tensorboard} is not a full resource name. Write "
                    "projects/PROJECT/locations/REGION/tensorboards/NUMBER."
                )
            output = f"{env['BERTSMITH_STORE']}/vertex/{env[JOB_ID_VARIABLE]}"
            variables["tensorboard"] = tensorboard
            variables["base_output_directory"] = {"output_uri_prefix": output}
        return variables

    def preview(self, placement: Placement, config: Template, env: list[Manifest]) -> Manifest:
        first, *others = config["job_spec"]["worker_pool_specs"]
        first = first | {"container_spec": first["container_spec"] | {"env": env}}
        spec = config["job_spec"] | {"worker_pool_specs": [first, *others]}
        return {**config["credentials"], "region": placement.require("region"), "job_spec": spec}


def machine_spec(gpu: str, count: int, machine: str | None) -> Manifest:
    if not count:
        if machine and re.match(r"(a\d|g\d)-", machine):
            raise InputError(
                f"compute.machine_type: {machine} comes with GPUs, but compute.devices is 0. "
                "Use a machine such as n1-standard-8."
            )
        return {"machine_type": machine or "n1-standard-8"}
    if gpu not in _MACHINES:
        raise InputError(
            f"compute.accelerator: Vertex AI has no {gpu}. Use {format_list(_MACHINES)}."
        )
    if count not in _MACHINES[gpu]:
        raise InputError(
            f"compute.devices: a Vertex AI machine takes {format_list(_MACHINES[gpu])} of the "
            f"{gpu}, not {count}."
        )
    compatible = _MACHINES[gpu][count]
    if machine and machine not in compatible:
        raise InputError(
            f"compute.machine_type: {machine} cannot take {count} {gpu}. Use "
            f"{format_list(compatible, 4)}, or leave it out; or change compute.accelerator and "
            "devices."
        )
    name = GOOGLE_GPUS[gpu].upper().replace("-", "_")
    spec = {"accelerator_type": name, "accelerator_count": count}
    return {"machine_type": machine or compatible[0], **spec}


def _scheduling(machine_type: str, compute: Compute) -> dict[str, str]:
    if compute.spot or machine_type not in _SPOT_OR_FLEX_START:
        return {"strategy": "SPOT" if compute.spot else "STANDARD"}
    wait = math.ceil(60 * compute.start_minutes)
    return {"strategy": "FLEX_START", "max_wait_duration": f"{wait}s"}


def read_secret(version: str) -> str:
    """Called inside a job, which is given the server's key only as a Secret Manager reference."""
    import google.auth
    from google.auth.transport.requests import AuthorizedSession

    credentials, _ = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
    response = AuthorizedSession(credentials).get(f"{SECRET_MANAGER}/{version}:access", timeout=60)
    if not response.ok:
        raise InputError(
            f"Cannot read the secret {version}: HTTP {response.status_code}. Give the job's "
            "service account the role secretmanager.secretAccessor on it."
        )
    return b64decode(response.json()["payload"]["data"]).decode().strip()
