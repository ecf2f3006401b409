"""Intel Gaudi cards, on bare hosts or on Kubernetes nodes."""

import math
from collections.abc import Mapping

from bertsmith.errors import InputError
from bertsmith.pools.base import JobVariables, Pool
from bertsmith.pools.kubernetes import Kubernetes
from bertsmith.pools.placement import Placement

# Intel asks for 4400Mi for one or two cards, and 35202Mi for eight.
_HUGE_PAGES_PER_CARD = 35202 / 8


class Gaudi(Pool):
    name = "gaudi"
    work_pool = "bertsmith-gaudi"
    images: Mapping[str, str] = {"image": "gaudi"}
    device = "hpu"

    def check_recipe(self, placement: Placement, store: str) -> None:
        compute = placement.recipe.compute
        if compute.pool == self.name and compute.workers > 1:
            raise InputError(
                "compute.workers: a job on the gaudi pool has one host, with all of its cards. For "
                "several hosts, use the pool gaudi-kubernetes."
            )


class GaudiKubernetes(Kubernetes):
    name = "gaudi-kubernetes"
    work_pool = "bertsmith-gaudi-kubernetes"
    defaults: Mapping[str, object] = {"memory": "128Gi", "cpus": 16}
    images = Gaudi.images
    device = "hpu"
    device_resource = "habana.ai/gaudi"

    def job_variables(self, placement: Placement, env: dict[str, str]) -> JobVariables:
        variables = super().job_variables(placement, env)
        if cards := placement.setting("devices"):
            size = 4400 if cards <= 2 else 2 * math.ceil(cards * _HUGE_PAGES_PER_CARD / 2)
            variables["resources"]["limits"]["hugepages-2Mi"] = f"{size}Mi"
            variables["security"]["capabilities"]["add"] = variables["capabilities"] = ["SYS_NICE"]
            variables["host_ipc"] = True
        return variables
