"""A toy pool: CPU hosts that each run a process worker."""

from bertsmith.errors import InputError
from bertsmith.pools.base import Pool


class CpuHosts(Pool):
    name = "cpu-hosts"
    work_pool = "bertsmith-cpu-hosts"

    def check_recipe(self, placement, store):
        if placement.recipe.compute.devices:
            raise InputError("compute.devices: these hosts have no accelerator. Leave it out.")

    def job_variables(self, placement, env):
        return {"env": env | {"CUDA_VISIBLE_DEVICES": "-1"}}
