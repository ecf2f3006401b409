"""Deployments: those that prefect.yaml lists, each pool's job, and a user's own recipes."""

import logging
import os
from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, TypedDict

import yaml
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.actions import DeploymentScheduleCreate as Schedule
from prefect.client.schemas.responses import DeploymentResponse as Deployment
from prefect.client.schemas.schedules import CronSchedule
from prefect.flows import load_flow_from_entrypoint

from bertsmith.components import POOLS
from bertsmith.orchestration.forms import form_schema, from_form
from bertsmith.pools import ready
from bertsmith.pools.base import SCAFFOLD
from bertsmith.pools.local import Local
from bertsmith.recipe import Recipe
from bertsmith.recipe.parsing import flatten_recipe
from bertsmith.recipe.schema import DEFAULT_STRIDE, as_list

_READY_TAG = "ready-recipe"
# A recipe as the server stores it: JSON, which may be incomplete.
RecipeJson = dict[str, Any]

log = logging.getLogger(__name__)


@dataclass
class DeploymentSpec:
    entrypoint: str
    name: str
    work_pool: str = Local.work_pool
    # None keeps the existing one.
    recipe: RecipeJson | None = None
    store: str | None = None
    # None keeps the existing schedules, and "none" removes them.
    cron: str | None = None
    timezone: str | None = None
    activate: bool = False
    tags: Collection[str] = ()

    @property
    def full_name(self) -> str:
        return f"{self.entrypoint.rpartition('.')[2]}/{self.name}"


class ScheduleSummary(TypedDict):
    when: str
    active: bool


class DeploymentSummary(TypedDict):
    name: str
    work_pool: str
    change: str
    costs_money: bool
    schedules: list[ScheduleSummary]


def standard_deployments(pools: Collection[str], with_recipes: bool) -> list[DeploymentSpec]:
    """Each flow's default if `pools` has the local one, their jobs, and their ready recipes."""
    entries = yaml.safe_load((SCAFFOLD / "prefect.yaml").read_text())["deployments"]
    specs = [
        DeploymentSpec(entry["entrypoint"].replace(".bootstrap", ""), "default")
        for entry in entries
        if entry["name"] == "default" and Local.name in pools
    ]
    for name, pool in POOLS.items():
        if name in pools and not pool.is_local:
            specs.append(DeploymentSpec("bertsmith.flows.jobs.job", name, pool.work_pool))
    recipes = ready.recipes() if with_recipes else {}
    for entry in entries:
        if (recipe := recipes.get(entry["name"])) and recipe["compute"]["pool"] in pools:
            spec = DeploymentSpec(entry["entrypoint"], entry["name"], recipe=recipe)
            spec.tags = entry["tags"]
            for schedule in entry.get("schedules", ()):
                spec.cron, spec.timezone = schedule["cron"], schedule["timezone"]
            specs.append(spec)
    return specs


def recipe_deployment(flow: str, recipe: Recipe, store: str | None) -> DeploymentSpec:
    # With every default written out, a stride of 128 would pass for one of them.
    sparse = recipe.tokenize._explicit_stride == DEFAULT_STRIDE
    values = recipe._non_default_values() if sparse else recipe.model_dump(mode="json")
    return DeploymentSpec(f"bertsmith.flows.{flow}", str(recipe.name), recipe=values, store=store)


def default_flow(recipe: Recipe, cron: str | None, online: bool) -> str:
    """A schedule retrains, and a recipe that has been deployed that way stays so."""
    if cron not in (None, "none"):
        return "retrain"
    if not online:
        return "train"
    with get_client(sync_client=True) as client:
        return "retrain" if _read(client, f"retrain/{recipe.name}") else "train"


def apply(
    specs: list[DeploymentSpec], write: bool = True, online: bool = True
) -> list[DeploymentSummary]:
    """Create or update each deployment."""
    if not online:
        return [_summarize(spec, None, _merge_schedules(spec, None)) for spec in specs]
    summaries = []
    with get_client(sync_client=True) as client:
        for spec in specs:
            if existing := _read(client, spec.full_name):
                if _READY_TAG in spec.tags:
                    if _READY_TAG not in existing.tags:
                        continue  # the user has deployed a recipe of their own under this name
                    spec.cron = None  # its schedule is theirs to change
                if spec.recipe is None:
                    spec.recipe = existing.parameters.get("recipe")  # what its form starts with
                _warn_if_data_moved(spec, existing)
            # The same recipe on a schedule of `train` would overwrite the champion's output.
            retrains = spec.cron and spec.full_name.startswith("retrain/")
            train = _read(client, f"train/{spec.name}") if retrains else None
            scheduled = next((x for x in (existing, train) if x and x.schedules), None)
            schedules = _merge_schedules(spec, scheduled)
            if write:
                _write(client, spec, existing, schedules)
            if train and train.schedules:
                log.warning("This replaces the schedule of train/%s.", spec.name)
                for each in train.schedules if write else ():
                    client.delete_deployment_schedule(train.id, each.id)
            summaries.append(_summarize(spec, existing, schedules))
    return summaries


def _read(client: SyncPrefectClient, full_name: str) -> Deployment | None:
    """By a filter: Prefect puts a name into its URL unescaped, where `#` or `?` would end it."""
    flow, _, name = full_name.partition("/")
    found = client.read_deployments(
        flow_filter=filters.FlowFilter(name=filters.FlowFilterName(any_=[flow])),
        deployment_filter=filters.DeploymentFilter(name=filters.DeploymentFilterName(any_=[name])),
    )
    return found[0] if found else None


def _warn_if_data_moved(spec: DeploymentSpec, existing: Deployment) -> None:
    """Two projects' files may have the same name, and so their deployments."""
    recipes = existing.parameters.get("recipe"), spec.recipe
    old, new = (next(iter(as_list(flatten_recipe(x).get("data.train"))), None) for x in recipes)
    if old and new and os.path.dirname(old) != os.path.dirname(new):
        log.warning(
            "%s read %s, and now reads %s. If those are two projects, deploy each with a name of "
            "its own: --set name=NAME.",
            *(spec.full_name, old, new),
        )


def _costs_money(recipe: RecipeJson | None) -> bool:
    names = filter(
        None, map(flatten_recipe(from_form(recipe)).get, ["compute.pool", "compute.export_pool"])
    )
    return any(name not in POOLS or not POOLS[name].is_local for name in names)


def _merge_schedules(spec: DeploymentSpec, existing: Deployment | None) -> list[Schedule]:
    """One that costs money runs only once someone has started it, knowing that it does."""
    paid = _costs_money(spec.recipe)
    newly_paid = paid and not (existing and _costs_money(existing.parameters.get("recipe")))
    kept = [
        Schedule(
            schedule=each.schedule,
            active=spec.activate or (each.active and not newly_paid),
            slug=each.slug,
            parameters=each.parameters,
        )
        for each in (existing.schedules if existing else ())
    ]
    if spec.cron in (None, "none"):
        return [] if spec.cron else kept
    kept_zone = getattr(kept[0].schedule, "timezone", None) if kept else None
    cron = CronSchedule(cron=spec.cron, timezone=spec.timezone or kept_zone or "UTC")
    active = any(each.active for each in kept) if kept else spec.activate or not paid
    return [Schedule(schedule=cron, active=active)]


def _write(
    client: SyncPrefectClient,
    spec: DeploymentSpec,
    existing: Deployment | None,
    schedules: list[Schedule],
) -> None:
    flow: Any = load_flow_from_entrypoint(spec.entrypoint)
    # Prefect replaces the whole deployment, and with it what was set in the UI.
    kept = existing if existing and existing.work_pool_name == spec.work_pool else None
    variables = kept.job_variables if kept else {}
    env = {k: v for k, v in (variables.get("env") or {}).items() if k != "BERTSMITH_STORE"}
    env |= {"BERTSMITH_STORE": spec.store} if spec.store else {}
    schema = flow.parameters.model_dump_for_openapi()
    if has_form := "recipe" in schema["properties"]:
        schema["properties"]["recipe"] = form_schema(flow.name, spec.recipe)
    client.create_deployment(
        client.create_flow(flow),
        spec.name,
        version=version("bertsmith"),
        description=flow.description,
        tags=list(spec.tags),
        entrypoint=spec.entrypoint,
        pull_steps=[],
        work_pool_name=spec.work_pool,
        parameters={"recipe": spec.recipe} if spec.recipe else {},
        parameter_openapi_schema=schema,
        # The form takes less than a recipe does, and the flow validates it.
        enforce_parameter_schema=not has_form,
        work_queue_name=kept.work_queue_name if kept else None,
        job_variables=variables | {"env": env},
        schedules=schedules,
        # A recipe's run waits for the one before it.
        concurrency_limit=1 if spec.recipe and spec.name != "default" else None,
    )


def _describe_change(spec: DeploymentSpec, existing: Deployment, schedules: list[Schedule]) -> str:
    old, new = flatten_recipe(existing.parameters.get("recipe")), flatten_recipe(spec.recipe)
    old["the store"] = (existing.job_variables.get("env") or {}).get("BERTSMITH_STORE")
    old["the schedule"] = [(each.schedule, each.active) for each in existing.schedules]
    new |= {"the store": spec.store, "the schedule": [(x.schedule, x.active) for x in schedules]}
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    return f"updated: {', '.join(changed)}" if changed else "unchanged"


def _summarize(
    spec: DeploymentSpec, existing: Deployment | None, schedules: list[Schedule]
) -> DeploymentSummary:
    def when(schedule: Any) -> str:
        is_cron = isinstance(schedule, CronSchedule)
        return f'"{schedule.cron}" ({schedule.timezone})' if is_cron else str(schedule)

    return {
        "name": spec.full_name,
        "work_pool": spec.work_pool,
        "change": _describe_change(spec, existing, schedules) if existing else "created",
        "costs_money": _costs_money(spec.recipe),
        "schedules": [{"when": when(each.schedule), "active": each.active} for each in schedules],
    }
