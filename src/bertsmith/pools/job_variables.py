"""The variables that Prefect's worker gets for one job. Building them also validates the job."""

from bertsmith.components import POOLS
from bertsmith.errors import InputError
from bertsmith.pools import JOB_ID_VARIABLE, WORKERS_VARIABLE
from bertsmith.pools.base import JobVariables
from bertsmith.pools.placement import Placement
from bertsmith.pools.reachability import STORE_LABEL, check_reachable, server_url_for_jobs
from bertsmith.pools.setup_errors import collect_setup_errors
from bertsmith.recipe import Recipe


def build_job_variables(placement: Placement, store: str, job_id: str = "") -> JobVariables:
    check_reachable(placement, STORE_LABEL, store)
    env = {
        "BERTSMITH_STORE": store,
        JOB_ID_VARIABLE: job_id,
        WORKERS_VARIABLE: str(placement.recipe.compute.workers),
        "PREFECT_API_URL": server_url_for_jobs(placement),
    }
    placement.pool.check_recipe(placement, store)
    return placement.pool.job_variables(placement, env)


def list_setup_errors(placement: Placement, store: str) -> list[str]:
    """Everything that keeps a job from being sent."""
    with collect_setup_errors() as errors:
        try:
            build_job_variables(placement, store)
        except InputError as error:
            errors.append(str(error))
    return errors


def check_without_a_server(store: str, recipe: Recipe) -> None:
    """Refuse what no pool setting could fix."""
    compute = recipe.compute
    for name in filter(None, [compute.pool, compute.export_pool]):
        placement = Placement(POOLS[name], {}, recipe)
        if name == compute.pool and not placement.pool.is_local:
            placement.resolve()
        placement.pool.check_recipe(placement, store)
