"""The job that a pool's worker would submit, for `deploy --dry-run`."""

from typing import Any

from prefect.utilities.templating import apply_values

from bertsmith.pools.base import Template
from bertsmith.pools.jobs import Server, job_variables
from bertsmith.pools.placement import Placement


def job(placement: Placement, template: Template, store: str, server: Server) -> dict[str, Any]:
    """The worker also adds labels, and its own PREFECT_ variables."""
    own = job_variables(placement, store, server, "ORDER")
    filled: dict[str, Any] = apply_values(
        template["job_configuration"], {**placement.settings, **own}
    )
    env = filled["env"] | placement.settings["env"] | own["env"]
    entries = [{"name": name, "value": value} for name, value in env.items() if value is not None]
    if "job_manifest" in filled:
        pod = filled["job_manifest"]["spec"]["template"]["spec"]
        del pod["parallelism"], pod["completions"]  # kubectl would refuse them
        pod["containers"][0]["env"][:0] = entries
        return dict(filled["job_manifest"])
    if "job_spec" in filled:
        first, *others = filled["job_spec"]["worker_pool_specs"]
        first = first | {"container_spec": first["container_spec"] | {"env": entries}}
        spec = filled["job_spec"] | {"worker_pool_specs": [first, *others]}
        return {**filled["credentials"], "region": placement.required("region"), "job_spec": spec}
    return {"work_pool": placement.kind.work_pool, "flow": "job", "env": entries}
