"""Kubernetes: an Indexed Job with one pod for each machine, on NVIDIA nodes."""

import math
import re

from bertsmith.engines.config import DeviceType
from bertsmith.errors import InputError, format_list
from bertsmith.pools.base import TEMPLATES, JobVariables, Manifest, Pool, Template
from bertsmith.pools.image import NVIDIA_IMAGES, dockerfile_name
from bertsmith.pools.placement import GOOGLE_GPUS, Placement

_GKE_LABEL = "cloud.google.com/gke-accelerator"


class Kubernetes(Pool):
    name = "kubernetes"
    work_pool = "bertsmith-kubernetes"
    worker_type = "kubernetes"
    template_file = TEMPLATES / "kubernetes.yaml"
    images = NVIDIA_IMAGES
    device: DeviceType = "cuda"
    compute_keys = ("cpus", "memory", "shared_memory", "node_selector", "tolerations")
    starts_containers = True
    device_resource = "nvidia.com/gpu"

    def job_variables(self, placement: Placement, env: dict[str, str]) -> JobVariables:
        setting, compute = placement.setting, placement.recipe.compute
        limits = {"memory": setting("memory")}
        tolerations = [*placement.settings.get("tolerations", ()), *compute.tolerations]
        if devices := setting("devices"):
            resource = self.device_resource
            limits[resource] = devices
            tolerations.append({"key": resource, "operator": "Exists", "effect": "NoSchedule"})
        # Autopilot gives a pod that asks for none 1Gi, and one without a GPU 10Gi at most.
        disk = setting("disk") or ("20Gi" if devices else "10Gi")
        requests = {"cpu": str(setting("cpus")), "ephemeral-storage": disk}

        shared_memory = {"medium": "Memory", "sizeLimit": setting("shared_memory")}
        volumes: list[Manifest] = [{"name": "shm", "emptyDir": shared_memory}]
        mounts = [{"name": "shm", "mountPath": "/dev/shm"}]
        if folder := setting("shared_folder"):
            claim = {"claimName": placement.require("claim")}
            volumes.append({"name": "shared", "persistentVolumeClaim": claim})
            mounts.append({"name": "shared", "mountPath": folder})
        security: Manifest = {"allowPrivilegeEscalation": False}
        # Any other image may need to run as root, or to write anywhere.
        if dockerfile_name(placement.image) in ("cpu", "tensorflow", "torch"):
            security |= {"runAsNonRoot": True, "runAsUser": 1000, "readOnlyRootFilesystem": True}
            for name, path in (("tmp", "/tmp"), ("home", "/home/bertsmith")):
                volumes.append({"name": name, "emptyDir": {}})
                mounts.append({"name": name, "mountPath": path})
        return {
            "env": env,
            "image": placement.image,
            "service_account": setting("service_account"),
            "node_selector": _node_selector(placement),
            "tolerations": tolerations,
            "workers": compute.workers,
            "resources": {"limits": limits, "requests": requests},
            "volumes": volumes,
            "mounts": mounts,
            "host_ipc": False,
            "security": security | {"capabilities": {"add": []}},
            "capabilities": [],  # for a pool whose template predates `security`
            # The parent enforces the time limit. This one applies when the parent is gone.
            "deadline_seconds": 3600 * compute.max_hours + math.ceil(60 * compute.start_minutes),
        }

    def preview(self, placement: Placement, config: Template, env: list[Manifest]) -> Manifest:
        pod = config["job_manifest"]["spec"]["template"]["spec"]
        del pod["parallelism"], pod["completions"]  # kubectl would refuse them
        pod["containers"][0]["env"][:0] = env
        return dict(config["job_manifest"])


def _node_selector(placement: Placement) -> dict[str, str]:
    """Only GKE's nodes have its label, so elsewhere it would leave the pod with no node."""
    selector, gpu = placement.node_selector, placement.setting("accelerator")
    in_google_registry = bool(re.match(r"([\w.-]+\.)?(pkg\.dev|gcr\.io)/", placement.image))
    on_gke = placement.settings.get("gke", in_google_registry)
    if not (on_gke and gpu and placement.device == "cuda") or _GKE_LABEL in selector:
        return selector
    if gpu not in GOOGLE_GPUS:
        raise InputError(f"compute.accelerator: GKE has no {gpu}. Use {format_list(GOOGLE_GPUS)}.")
    return selector | {_GKE_LABEL: GOOGLE_GPUS[gpu]}
