"""`bertsmith deploy`: check everything, then build, then change the server."""

import json
import os
import re
import shlex
import tempfile
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict
from zoneinfo import available_timezones

import yaml
from cronsim import CronSim, CronSimError

from bertsmith.cli import terminal
from bertsmith.cli.commands import DeployFlags
from bertsmith.cli.recipes import add_small_suffix, build_recipe
from bertsmith.components import POOLS
from bertsmith.errors import InputError, did_you_mean
from bertsmith.orchestration.sweep import list_candidates
from bertsmith.pools import image
from bertsmith.pools.base import Manifest, Pool, PoolSettings, Template, get_pool, read_settings
from bertsmith.pools.local import Local
from bertsmith.pools.placement import UNKNOWN_SERVER, Placement, collect_setup_errors
from bertsmith.pools.validation import (
    check_remote_parent,
    check_without_a_server,
    list_setup_errors,
    parent_runs_here,
    with_absolute_paths,
)
from bertsmith.recipe import Data, Recipe
from bertsmith.recipe.parsing import parse_override
from bertsmith.recipe.secrets import has_literal_secret
from bertsmith.sources.local import local_paths
from bertsmith.store import Store
from bertsmith.store.folder import is_remote

if TYPE_CHECKING:
    from bertsmith.orchestration.deployments import DeploymentSummary

_FLOWS = ("train", "retrain", "sweep", "evaluate", "export", "predict")
_BUILD_ARG = re.compile(r"BASE_IMAGE=\S+|TENSORRT=[01]")
# A placeholder for what only the worker, or a later `deploy`, will know.
_UNKNOWN_STORE = "gs://BUCKET/store"


class Report(TypedDict, total=False):
    """What --json prints."""

    build: dict[str, Any]  # `commands`, and each image under the name of its setting
    job: Manifest
    refusals: list[str]
    pools: dict[str, PoolSettings]
    deployments: "list[DeploymentSummary]"


@dataclass(frozen=True)
class DeployOptions(DeployFlags):
    """The command line, checked as far as it can be without a server."""

    source: str | None = None

    @cached_property
    def recipe(self) -> Recipe | None:
        if self.source is None:
            return None
        # Beside --small, which is always local, a pool can only be the one to set up.
        pool = None if self.small or not self.pool else get_pool(self.pool).name
        recipe = build_recipe(self.source, {"compute.pool": pool}, self.settings, self.small)
        return add_small_suffix(recipe) if self.small else recipe

    @property
    def target(self) -> Pool | None:
        """The pool that --var and --build are for."""
        name = self.pool or (self.recipe and self.recipe.compute.pool)
        return get_pool(name) if name else None

    @cached_property
    def recipes(self) -> list[Recipe]:
        """The recipe, and for a sweep each of its trials."""
        if not self.recipe:
            return []
        candidates = list_candidates(self.recipe) if self.flow == "sweep" else []
        return [self.recipe, *(candidate.recipe for candidate in candidates)]

    @property
    def pools(self) -> set[str]:
        """Those to set up: with --pool, only that one and any other that the recipe names."""
        if not self.pool:
            return set(POOLS)
        named = {pool for x in self.recipes for pool in (x.compute.pool, x.compute.export_pool)}
        return {x for x in named if x and not POOLS[x].is_local} | {get_pool(self.pool).name}

    @property
    def changes(self) -> PoolSettings:
        if bad := [text for text in self.variables or () if "=" not in text]:
            raise InputError(f"--var takes NAME=VALUE, such as region=us-east1, not {bad[0]!r}.")
        return dict(map(parse_override, self.variables or ()))

    def check(self) -> None:
        if self.flow not in (None, *_FLOWS):
            raise InputError(f"--flow: there is no flow {self.flow!r}. Use {', '.join(_FLOWS)}.")
        recipe_flags = {"--cron": self.cron, "--set": self.settings, "--small": self.small}
        recipe_flags |= {"--activate": self.activate, "--flow": self.flow not in (None, "train")}
        _require(self.source, "a recipe: `bertsmith deploy RECIPE`", recipe_flags)
        _require(self.target, "--pool", {"--var": self.variables, "--build": self.build})
        build_flags = {"--requirement": self.requirements, "--build-arg": self.build_args}
        _require(self.build, "--build", build_flags)
        if bad := [text for text in self.build_args or () if not _BUILD_ARG.fullmatch(text)]:
            raise InputError(f"--build-arg takes BASE_IMAGE=NAME or TENSORRT=0, not {bad[0]!r}.")
        _require(self.cron, "--cron", {"--timezone": self.timezone})
        if self.target:
            self.target.build_template(None, self.changes)
        if self.cron and self.cron != "none":
            self._check_schedule(self.cron)
        for recipe in self.recipes:
            _check_deployable(recipe)

    def _check_schedule(self, cron: str) -> None:
        try:
            if len(cron.split()) != 5:
                raise CronSimError("it should have five fields")
            next(CronSim(cron, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            raise InputError(
                f"--cron: {cron!r} is not a cron line: {str(error).lower() or 'it never fires'}. "
                'Write minute, hour, day, month and weekday, such as "0 3 * * 0".'
            ) from None
        zones = available_timezones()
        if self.timezone and self.timezone not in zones:
            advice = did_you_mean(self.timezone, zones) or " Write it like Europe/Paris."
            raise InputError(f"--timezone: there is no zone {self.timezone!r}.{advice}")


def _require(given: object, requirement: str, flags: Mapping[str, object]) -> None:
    if not given and (used := [flag for flag, value in flags.items() if value]):
        raise InputError(f"{used[0]} needs {requirement}.")


def _check_deployable(recipe: Recipe) -> None:
    name = str(recipe.name)
    if name == "default" or set(name) & set("/%&><"):
        raise InputError(
            f"name: a deployment cannot be called {name!r}. Give another with --set name=NAME."
        )
    for key, address in recipe._locations():
        if has_literal_secret(address):
            raise InputError(
                f"{key} has a password or signature in it, and a deployment's recipe is stored as "
                "plain text. Write ${NAME} in its place, and set NAME for the worker or under "
                "`secrets`."
            )


def run(options: DeployOptions) -> None:
    options.check()
    with collect_setup_errors() if options.dry_run else nullcontext(list[str]()) as errors:
        if options.recipe and options.flow != "predict":
            check_without_a_server(_configured_store() or _UNKNOWN_STORE, options.recipe)
        import bertsmith.flows  # noqa: F401  (sets Prefect's defaults before it is loaded)
        from bertsmith.orchestration.server import explain_prefect_errors, use_running_up

        with use_running_up(), explain_prefect_errors():
            report = _deploy(options)
    report.setdefault("refusals", errors)
    terminal.out(json.dumps(report, indent=2) if options.json else _format(report, options))


def _configured_store() -> str | None:
    location = os.environ.get("BERTSMITH_STORE")
    return (location.rstrip("/") if is_remote(location) else Store().root.uri) if location else None


def _deploy(options: DeployOptions) -> Report:
    from bertsmith.orchestration import deployments, work_pools
    from bertsmith.orchestration.server import connect

    pool, dry_run = options.target, options.dry_run
    # The chart's server runs in an image, so images can be built before there is one.
    build_only = options.build and not options.recipe
    online = work_pools.has_server() or not (dry_run or build_only)
    server = work_pools.get_server() if online else UNKNOWN_SERVER
    if online:
        connect()
    templates = work_pools.build_templates({pool.name: options.changes} if pool else {}, online)

    def place(name: str, recipe: Recipe) -> Placement:
        return Placement(POOLS[name], read_settings(templates[name]) or {}, recipe, server)

    report = Report()
    specs = deployments.standard_deployments(options.pools, with_recipes=not options.recipe)
    configured_store = _configured_store()
    store = configured_store or _UNKNOWN_STORE
    with tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
        if options.build and pool:
            folder = Path(tempfile.mkdtemp(prefix="bertsmith-image-") if dry_run else scratch)
            report["build"] = _prepare_images(options, pool, templates, folder)
        if options.recipe:
            recipe = with_absolute_paths(options.recipe)
            parent = place(Local.name, recipe)
            runs_here = parent_runs_here(parent)
            if runs_here and online and not configured_store:
                store = Store().root.uri
            flow = options.flow or deployments.default_flow(recipe, options.cron, online)
            if flow == "predict":
                work_pools.check_prediction_pool(store, recipe, place)
            else:
                exporting = flow in ("train", "retrain", "export")
                work_pools.check_pools(store, recipe, exporting, place)
            if runs_here:
                _check_files(recipe, flow, dry_run)
            else:
                check_remote_parent(parent, configured_store)
            spec = deployments.recipe_deployment(flow, recipe, configured_store)
            spec.cron, spec.timezone = options.cron, options.timezone
            spec.activate = options.activate
            specs.append(spec)
        if pool and not pool.is_local:
            placement = place(pool.name, options.recipe or Recipe(data=Data(train="DATA")))
            if dry_run:
                placement = placement.for_prediction() if options.flow == "predict" else placement
                report["job"] = work_pools.preview_job(placement, store)
            elif online and not options.recipe:
                # A pool may be set up in several steps, so what it still lacks is only listed.
                report["refusals"] = list_setup_errors(placement, store)
        if options.build and not dry_run:
            image.run_commands(report["build"]["commands"])

    if not (online or dry_run):
        return {**report, "pools": {}, "deployments": []}
    used = {spec.work_pool for spec in specs}
    templates = {name: x for name, x in templates.items() if POOLS[name].work_pool in used}
    if not dry_run:
        work_pools.save_templates(templates)
    report["pools"] = {POOLS[x].work_pool: read_settings(templates[x]) or {} for x in templates}
    summaries = deployments.apply(specs, write=not dry_run, online=online)
    report["deployments"] = summaries[-1:] if options.recipe else summaries
    return report


def _check_files(recipe: Recipe, flow: str, dry_run: bool) -> None:
    """Fail now, and not in the first scheduled run. Remote data may need the worker's secrets."""
    from bertsmith.cli.run_flow import PREFLIGHT_CHECKS
    from bertsmith.steps.download import scoring_sources, training_sources

    flow = "train" if flow in ("retrain", "sweep") else flow
    splits = (training_sources if flow == "train" else scoring_sources)(recipe)
    sources = [address for addresses in splits.values() for address in addresses]
    for path in sources:
        if not is_remote(path):
            local_paths(path)
    if recipe.secrets or any(map(is_remote, [*sources, recipe.model, recipe.output or ""])):
        return
    check_setup, *input_checks = PREFLIGHT_CHECKS[flow]
    # A dry run leaves out the first check, which tries writing to the store and the output.
    for check in input_checks if dry_run else (check_setup, *input_checks):
        check(Store(), recipe)


def _prepare_images(
    options: DeployOptions, pool: Pool, templates: dict[str, Template], folder: Path
) -> dict[str, Any]:
    """Write the build contexts, and point the pool's template at the images that they give."""
    if options.recipe and options.recipe.compute.image:
        raise InputError(
            "--build makes the pool's image, but the recipe names its own in compute.image. "
            "Leave one of them out."
        )
    repository = (read_settings(templates[pool.name]) or {}).get("image")
    if not repository:
        raise InputError("--build needs a repository to push to: add --var image=REGISTRY/NAME.")
    names, commands = {}, []
    for setting, dockerfile in pool.images.items():
        context, arguments = folder / dockerfile, options.build_args or []
        tag = image.write_context(context, dockerfile, options.requirements or [], arguments)
        names[setting] = image.replace_tag(repository, tag)
        commands += image.build_commands(context, names[setting], arguments, not options.dry_run)
    templates[pool.name] = pool.build_template(templates[pool.name], names)
    return {**names, "commands": commands}


def _format(report: Report, options: DeployOptions) -> str:
    pool, dry_run = options.target, options.dry_run
    lines = ["Nothing was changed. This would be done:"] if dry_run else []
    if pool and (build := report.get("build")):
        pushed = [f"Pushed {setting}={build[setting]}" for setting in pool.images]
        lines += map(shlex.join, build["commands"]) if dry_run else pushed
    if not report["pools"]:
        lines.append("PREFECT_API_URL is not set, so no pool was changed.")
    elif pool and not pool.is_local:
        settings = report["pools"][pool.work_pool].items()
        listing = ", ".join(f"{name}={x}" for name, x in settings if x or x == 0)
        lines.append(f"The pool {pool.work_pool} has {listing}")
    for each in report["deployments"]:
        lines.append(f"{each['name']:<30} on {each['work_pool']}, {each['change']}")
        why = ", because its runs cost money" if each["costs_money"] else ""
        paused = f" is PAUSED{why}. Start it in the UI, or deploy that recipe with --activate."
        lines += (f"  {x['when']}{'' if x['active'] else paused}" for x in each["schedules"])
    lines += (f"A run would be refused: {error}" for error in report["refusals"])
    if "job" in report:
        # As comments, so that the whole output is the job's YAML.
        job = yaml.safe_dump(report["job"], sort_keys=False).rstrip()
        lines = [*(f"# {line}" for line in "\n".join(lines).splitlines()), job]
    return "\n".join(lines)
