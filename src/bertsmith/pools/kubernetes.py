"""A Kubernetes Indexed Job's variables, for NVIDIA and Gaudi nodes."""

import math
import re
from typing import Any

from bertsmith.errors import InputError, listed
from bertsmith.pools.image import built_from
from bertsmith.pools.placement import Placement

# Intel asks for 4400Mi for one or two cards, and 35202Mi for eight.
_HUGE_PAGES_A_CARD = 35202 / 8
_GKE_LABEL = "cloud.google.com/gke-accelerator"
_GKE_GPUS = {
    "T4": "nvidia-tesla-t4",
    "V100": "nvidia-tesla-v100",
    "L4": "nvidia-l4",
    "A100": "nvidia-tesla-a100",
    "A100-80GB": "nvidia-a100-80gb",
    "H100": "nvidia-h100-80gb",
}


def variables(placement: Placement) -> dict[str, Any]:
    value, compute, settings = placement.value, placement.recipe.compute, placement.settings
    devices, gaudi = value("devices"), placement.device == "hpu"
    limits = {"memory": value("memory")}
    tolerations = [*settings.get("tolerations", ()), *compute.tolerations]
    if devices:
        resource = "habana.ai/gaudi" if gaudi else "nvidia.com/gpu"
        limits[resource] = devices
        tolerations.append({"key": resource, "operator": "Exists", "effect": "NoSchedule"})
    if gaudi:
        size = 4400 if devices <= 2 else 2 * math.ceil(devices * _HUGE_PAGES_A_CARD / 2)
        limits["hugepages-2Mi"] = f"{size}Mi"

    memory = {"medium": "Memory", "sizeLimit": value("shared_memory")}
    volumes: list[dict[str, Any]] = [{"name": "shm", "emptyDir": memory}]
    mounts = [{"name": "shm", "mountPath": "/dev/shm"}]
    if folder := value("shared_folder"):
        claim = {"claimName": placement.required("claim")}
        volumes.append({"name": "shared", "persistentVolumeClaim": claim})
        mounts.append({"name": "shared", "mountPath": folder})
    # Another image may run as root, or write anywhere.
    image, security = placement.image, {"allowPrivilegeEscalation": False}
    confined: dict[str, Any] = {}
    if built_from(image) in ("cpu", "tensorflow", "torch"):
        confined = {"runAsNonRoot": True, "runAsUser": 1000, "readOnlyRootFilesystem": True}
        for name, path in (("tmp", "/tmp"), ("home", "/home/bertsmith")):
            volumes.append({"name": name, "emptyDir": {}})
            mounts.append({"name": name, "mountPath": path})
    capabilities = ["SYS_NICE"] if gaudi else []
    # Autopilot gives a pod that asks for none 1Gi, and one without a GPU 10Gi at most.
    disk = settings.get("disk") or ("20Gi" if devices else "10Gi")
    requests = {"cpu": str(value("cpus")), "ephemeral-storage": disk}
    return {
        "image": image,
        "service_account": value("service_account"),
        "node_selector": _node_selector(placement),
        "tolerations": tolerations,
        "workers": compute.workers,
        "resources": {"limits": limits, "requests": requests},
        "volumes": volumes,
        "mounts": mounts,
        "host_ipc": gaudi,
        "security": security | confined | {"capabilities": {"add": capabilities}},
        "capabilities": capabilities,  # for a pool's template from before `security`
        # The parent keeps the limit. This one holds when the parent is gone.
        "deadline_seconds": 3600 * compute.max_hours + math.ceil(60 * compute.start_minutes),
    }


def _node_selector(placement: Placement) -> dict[str, str]:
    """Only GKE's nodes have its label, so elsewhere it would leave the pod with no node."""
    selector, gpu = placement.node_selector, placement.value("accelerator")
    from_google = bool(re.match(r"([\w.-]+\.)?(pkg\.dev|gcr\.io)/", placement.image))
    on_gke = placement.settings.get("gke", from_google)
    if not (on_gke and gpu and placement.device == "cuda") or _GKE_LABEL in selector:
        return selector
    if gpu not in _GKE_GPUS:
        raise InputError(f"compute.accelerator: GKE has no {gpu}. Use {listed(_GKE_GPUS)}.")
    return selector | {_GKE_LABEL: _GKE_GPUS[gpu]}
