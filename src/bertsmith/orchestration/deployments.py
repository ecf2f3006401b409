"""Deployments: those that prefect.yaml lists, and those of a user's own recipes."""

import logging
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import yaml
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.flows import load_flow_from_entrypoint
from prefect.utilities.callables import parameter_schema

from bertsmith.pools import ready as ready_recipes
from bertsmith.pools.base import KINDS, SCAFFOLD
from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import DEFAULT_STRIDE

_READY_TAG = "ready-recipe"

log = logging.getLogger(__name__)


@dataclass
class Plan:
    entrypoint: str
    name: str
    work_pool: str
    # None keeps the one that is there.
    recipe: dict[str, Any] | None = None
    store: str | None = None
    # None keeps the schedules that are there, and "none" removes them.
    cron: str | None = None
    timezone: str | None = None
    activate: bool = False
    tags: list[str] = field(default_factory=list)

    @property
    def full_name(self) -> str:
        return f"{self.entrypoint.rpartition('.')[2]}/{self.name}"


def standard(ready: bool, pools: Collection[str] = tuple(KINDS)) -> list[Plan]:
    """Each flow's default deployment if `pools` has the local one, and the other pools' jobs.

    With `ready`, also the ready recipes that train on these pools.
    """
    recipes, plans = ready_recipes.recipes() if ready else {}, []
    for entry in yaml.safe_load((SCAFFOLD / "prefect.yaml").read_text())["deployments"]:
        entrypoint = entry["entrypoint"].replace(".bootstrap", "")
        plan = Plan(entrypoint, entry["name"], entry["work_pool"]["name"])
        [pool] = [word for word, kind in KINDS.items() if kind.work_pool == plan.work_pool]
        if "parameters" in entry:
            if not ready:
                continue
            plan.recipe, plan.tags = recipes[plan.name], entry["tags"]
            pool = plan.recipe["compute"]["pool"]
            for schedule in entry.get("schedules", ()):
                plan.cron, plan.timezone = schedule["cron"], schedule["timezone"]
        if pool in pools:
            plans.append(plan)
    return plans


def of_recipe(flow: str, recipe: Recipe, store: str | None) -> Plan:
    # With every default written out, a stride of 128 would pass for one of them.
    sparse = recipe.tokenize._chosen_stride == DEFAULT_STRIDE
    values = recipe._values() if sparse else recipe.model_dump(mode="json")
    return Plan(
        f"bertsmith.flows.{flow}", str(recipe.name), KINDS["local"].work_pool, values, store
    )


def usual_flow(recipe: Recipe, cron: str | None, online: bool) -> str:
    """A schedule retrains, and a recipe that has been deployed that way stays so."""
    if cron not in (None, "none"):
        return "retrain"
    if not online:
        return "train"
    with get_client(sync_client=True) as client:
        return "retrain" if _read(client, f"retrain/{recipe.name}") else "train"


def apply(plans: list[Plan], write: bool = True, online: bool = True) -> list[dict[str, Any]]:
    """Create or update each, and describe it."""
    if not online:
        return [_described(plan, None, _schedules(plan, None)) for plan in plans]
    described = []
    with get_client(sync_client=True) as client:
        for plan in plans:
            earlier = _read(client, plan.full_name)
            if earlier and _READY_TAG in plan.tags:
                if _READY_TAG not in earlier.tags:
                    continue  # the user has deployed a recipe of their own under this name
                plan.cron = None  # its schedule is theirs to change
            if earlier and plan.recipe is None:
                plan.recipe = earlier.parameters.get("recipe")  # what its form starts with
            if earlier:
                _warn_of_other_data(plan, earlier)
            ungated = _ungated(client, plan)
            schedules = _schedules(plan, earlier if earlier and earlier.schedules else ungated)
            if write:
                _write(client, plan, earlier, schedules)
            if ungated:
                log.warning("This takes the place of the schedule of train/%s.", plan.name)
                for each in ungated.schedules if write else ():
                    client.delete_deployment_schedule(ungated.id, each.id)
            described.append(_described(plan, earlier, schedules))
    return described


def _ungated(client: SyncPrefectClient, plan: Plan) -> DeploymentResponse | None:
    """The same recipe on a schedule of `train`, which would write over the champion's output."""
    if not (plan.cron and plan.full_name.startswith("retrain/")):
        return None
    twin = _read(client, f"train/{plan.name}")
    return twin if twin and twin.schedules else None


def _read(client: SyncPrefectClient, name: str) -> DeploymentResponse | None:
    """By a filter: Prefect puts a name into its URL as it is, where `#` or `?` would end it."""
    flow, _, own = name.partition("/")
    found = client.read_deployments(
        flow_filter=filters.FlowFilter(name=filters.FlowFilterName(any_=[flow])),
        deployment_filter=filters.DeploymentFilter(name=filters.DeploymentFilterName(any_=[own])),
    )
    return found[0] if found else None


def _warn_of_other_data(plan: Plan, earlier: DeploymentResponse) -> None:
    """Two projects' files may have one name, and so their deployments."""
    recipes = earlier.parameters.get("recipe"), plan.recipe
    old, new = (((recipe or {}).get("data") or {}).get("train") for recipe in recipes)
    if old and new and os.path.dirname(old) != os.path.dirname(new):
        log.warning(
            "%s read %s, and now reads %s. If those are two projects, deploy each with a name of "
            "its own: --set name=NAME.",
            *(plan.full_name, old, new),
        )


def _costs_money(recipe: dict[str, Any] | None) -> bool:
    compute = (recipe or {}).get("compute") or {}
    return any(compute.get(key) not in (None, "local") for key in ("pool", "export_pool"))


def _schedules(plan: Plan, earlier: DeploymentResponse | None) -> list[DeploymentScheduleCreate]:
    """One that costs money runs only once someone has started it, knowing that it does."""
    paid = _costs_money(plan.recipe)
    knowingly = not paid or bool(earlier and _costs_money(earlier.parameters.get("recipe")))
    kept = [
        DeploymentScheduleCreate(
            schedule=each.schedule,
            active=plan.activate or (each.active and knowingly),
            slug=each.slug,
            parameters=each.parameters,
        )
        for each in (earlier.schedules if earlier else ())
    ]
    if plan.cron in (None, "none"):
        return [] if plan.cron else kept
    zone = (
        plan.timezone or next((getattr(x.schedule, "timezone", None) for x in kept), None) or "UTC"
    )
    active = any(each.active for each in kept) if kept else plan.activate or not paid
    wanted = CronSchedule(cron=plan.cron, timezone=zone)
    return [DeploymentScheduleCreate(schedule=wanted, active=active)]


def _write(
    client: SyncPrefectClient,
    plan: Plan,
    earlier: DeploymentResponse | None,
    schedules: list[DeploymentScheduleCreate],
) -> None:
    flow: Any = load_flow_from_entrypoint(plan.entrypoint)
    # Prefect replaces the whole deployment, and with it what was set in the UI.
    kept = earlier if earlier and earlier.work_pool_name == plan.work_pool else None
    variables = kept.job_variables if kept else {}
    env = {k: v for k, v in (variables.get("env") or {}).items() if k != "BERTSMITH_STORE"}
    env |= {"BERTSMITH_STORE": plan.store} if plan.store else {}
    client.create_deployment(
        client.create_flow(flow),
        plan.name,
        version=version("bertsmith"),
        description=flow.description,
        tags=plan.tags,
        entrypoint=plan.entrypoint,
        pull_steps=[],
        work_pool_name=plan.work_pool,
        parameters={"recipe": plan.recipe} if plan.recipe else {},
        parameter_openapi_schema=parameter_schema(flow.fn).model_dump_for_openapi(),
        work_queue_name=kept.work_queue_name if kept else None,
        job_variables=variables | {"env": env},
        schedules=schedules,
        # A recipe's run waits for the one before it.
        concurrency_limit=1 if plan.recipe and plan.name != "default" else None,
    )


def _change(
    plan: Plan, earlier: DeploymentResponse | None, schedules: list[DeploymentScheduleCreate]
) -> str:
    if earlier is None:
        return "created"
    old, new = _flat(earlier.parameters.get("recipe") or {}), _flat(plan.recipe or {})
    old["the store"] = (earlier.job_variables.get("env") or {}).get("BERTSMITH_STORE")
    old["the schedule"] = [(each.schedule, each.active) for each in earlier.schedules]
    new |= {"the store": plan.store, "the schedule": [(x.schedule, x.active) for x in schedules]}
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    return f"updated: {', '.join(changed)}" if changed else "unchanged"


def _flat(recipe: dict[str, Any]) -> dict[str, Any]:
    flat = {key: value for key, value in recipe.items() if not isinstance(value, dict)}
    for section in (key for key in recipe if key not in flat):
        flat |= {f"{section}.{key}": value for key, value in recipe[section].items()}
    return flat


def _described(
    plan: Plan, earlier: DeploymentResponse | None, schedules: list[DeploymentScheduleCreate]
) -> dict[str, Any]:
    def when(schedule: Any) -> str:
        is_cron = isinstance(schedule, CronSchedule)
        return f'"{schedule.cron}" ({schedule.timezone})' if is_cron else str(schedule)

    return {
        "name": plan.full_name,
        "work_pool": plan.work_pool,
        "change": _change(plan, earlier, schedules),
        "costs_money": _costs_money(plan.recipe),
        "schedules": [{"when": when(each.schedule), "active": each.active} for each in schedules],
    }
