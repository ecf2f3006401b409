"""`bertsmith deploy`: check everything, then build, then change the server."""

import itertools
import json
import os
import shlex
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from bertsmith.cli import terminal
from bertsmith.cli.deploy_options import Wishes
from bertsmith.errors import InputError
from bertsmith.pools import image
from bertsmith.pools.base import KINDS, Kind, Template, settings_in
from bertsmith.pools.jobs import Server, check_without_a_server, refusals_on
from bertsmith.pools.placement import Placement
from bertsmith.pools.reachability import anchored, check_for_parent, parent_is_here
from bertsmith.pools.refusals import collect_refusals
from bertsmith.recipe import Data, Recipe
from bertsmith.sources.base import local_paths
from bertsmith.store import Store
from bertsmith.store.folder import is_remote

# Stand for what only the worker, or a later `deploy`, will know.
_UNKNOWN_SERVER = Server("https://SERVER/api")
_UNKNOWN_STORE = "gs://BUCKET/store"


def deploy(wishes: Wishes, dry_run: bool, as_json: bool) -> None:
    wishes.check()
    with ExitStack() as stack:
        refusals = stack.enter_context(collect_refusals()) if dry_run else []
        if wishes.recipe and wishes.flow != "predict":
            check_without_a_server(_pinned_store() or _UNKNOWN_STORE, wishes.recipe)
        import bertsmith.flows  # noqa: F401  (sets Prefect's defaults before it is loaded)
        from bertsmith.orchestration.server import endings_explained

        with endings_explained():
            report = _deploy(wishes, dry_run)
    report.setdefault("refusals", refusals)
    terminal.out(
        json.dumps(report, indent=2) if as_json else _for_people(report, wishes.kind, dry_run)
    )


def _pinned_store() -> str | None:
    location = os.environ.get("BERTSMITH_STORE")
    return (location.rstrip("/") if is_remote(location) else Store().root.uri) if location else None


def _deploy(wishes: Wishes, dry_run: bool) -> dict[str, Any]:
    from bertsmith.orchestration import deployments, preview, work_pools
    from bertsmith.orchestration.server import connect

    # The chart's server runs in an image, so images can be built before there is one.
    only_build = wishes.build and not wishes.recipe
    online = work_pools.has_server() or not (dry_run or only_build)
    server = work_pools.server() if online else _UNKNOWN_SERVER
    if online:
        connect()
    earlier = work_pools.read_templates() if online else {}
    templates = {
        word: kind.template(earlier.get(word), wishes.changes if kind == wishes.kind else {})
        for word, kind in KINDS.items()
    }

    def place(word: str, recipe: Recipe) -> Placement:
        return Placement(KINDS[word], settings_in(templates[word]) or {}, recipe)

    report: dict[str, Any] = {}
    plans = deployments.standard(wishes.recipe is None, wishes.pools)
    store = _pinned_store() or _UNKNOWN_STORE
    with tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
        if wishes.build and wishes.kind:
            folder = Path(tempfile.mkdtemp(prefix="bertsmith-image-") if dry_run else scratch)
            report["build"] = _prepare_image(wishes, wishes.kind, templates, folder, dry_run)
        if wishes.recipe:
            recipe, pinned = anchored(wishes.recipe), _pinned_store()
            here = parent_is_here(place("local", recipe), server.url if online else None)
            store = pinned or (Store().root.uri if here and online else _UNKNOWN_STORE)
            flow = wishes.flow or deployments.usual_flow(recipe, wishes.cron, online)
            if flow == "predict":
                work_pools.check_prediction_pool(store, recipe, place, server)
            else:
                exporting = flow in ("train", "retrain", "export")
                work_pools.check_pools(store, recipe, exporting, place, server)
            if here:
                _check_files(recipe, flow, dry_run)
            else:
                check_for_parent(place("local", recipe), pinned)
            plan = deployments.of_recipe(flow, recipe, pinned)
            plan.cron, plan.timezone, plan.activate = wishes.cron, wishes.timezone, wishes.activate
            plans.append(plan)
        if dry_run and wishes.kind and (word := wishes.kind.word) != "local":
            placement = place(word, wishes.recipe or Recipe(data=Data(train="DATA")))
            if wishes.flow == "predict":
                placement = placement.for_prediction()
            report["job"] = preview.job(placement, templates[word], store, server)
        elif online and not wishes.recipe and wishes.kind and wishes.kind.word != "local":
            # A pool may be set up in several steps, so what it still lacks is only listed.
            report["refusals"] = refusals_on(
                place(wishes.kind.word, Recipe(data=Data(train="DATA"))), store, server
            )
        if wishes.build and not dry_run:
            image.run_commands(report["build"]["commands"])

    if not (online or dry_run):
        return report | {"pools": {}, "deployments": []}
    used = {plan.work_pool for plan in plans}
    templates = {word: each for word, each in templates.items() if KINDS[word].work_pool in used}
    if not dry_run:
        work_pools.save_templates(templates)
    report["pools"] = {KINDS[word].work_pool: settings_in(t) for word, t in templates.items()}
    described = deployments.apply(plans, write=not dry_run, online=online)
    report["deployments"] = described[-1:] if wishes.recipe else described
    return report


def _check_files(recipe: Recipe, flow: str, dry_run: bool) -> None:
    """Meet now what the first scheduled run would. Remote data may need the worker's tokens."""
    from bertsmith.steps import checks
    from bertsmith.steps.download import scoring_sources, training_sources

    flow = "train" if flow in ("retrain", "sweep") else flow
    sources = (training_sources if flow == "train" else scoring_sources)(recipe).values()
    for path in itertools.filterfalse(is_remote, sources):
        local_paths(path)
    if recipe.secrets or any(map(is_remote, [*sources, recipe.model, recipe.output or ""])):
        return
    check, preview = {
        "train": (checks.check_training, checks.preview_training),
        "evaluate": (checks.check_scoring, checks.preview_scoring),
        "export": (checks.check_exporting, checks.preview_exporting),
        "predict": (checks.check_predicting, None),
    }[flow]
    if not dry_run:  # it tries writing to the store and the output
        check(Store(), recipe)
    if preview:
        preview(Store(), recipe)


def _prepare_image(
    wishes: Wishes, kind: Kind, templates: dict[str, Template], folder: Path, dry_run: bool
) -> dict[str, Any]:
    if wishes.recipe and wishes.recipe.compute.image:
        raise InputError(
            "--build makes the pool's image, but the recipe names its own in compute.image. "
            "Leave one of them out."
        )
    repository = (settings_in(templates[kind.word]) or {}).get("image")
    if not repository:
        raise InputError("--build needs a place to push to: add --var image=REGISTRY/NAME.")
    names, commands = {}, []
    for setting, dockerfile in kind.images.items():
        context, arguments = folder / dockerfile, wishes.build_args
        tag = image.write_context(context, dockerfile, wishes.requirements, arguments)
        names[setting] = image.retagged(repository, tag)
        commands += image.build_commands(context, names[setting], arguments, not dry_run)
    templates[kind.word] = kind.template(templates[kind.word], names)
    return {**names, "commands": commands}


def _for_people(report: dict[str, Any], kind: Kind | None, dry_run: bool) -> str:
    lines = ["Nothing was changed. This would be done:"] if dry_run else []
    if kind and (build := report.get("build")):
        pushed = [f"Pushed {setting}={build[setting]}" for setting in kind.images]
        lines += map(shlex.join, build["commands"]) if dry_run else pushed
    if not report["pools"]:
        lines.append("PREFECT_API_URL is not set, so no pool was changed.")
    elif kind and kind.word != "local":
        settings = (
            f"{name}={x}" for name, x in report["pools"][kind.work_pool].items() if x or x == 0
        )
        lines.append(f"The pool {kind.work_pool} has {', '.join(settings)}")
    for each in report["deployments"]:
        lines.append(f"{each['name']:<30} on {each['work_pool']}, {each['change']}")
        for schedule in each["schedules"]:
            when = f"  {schedule['when']}"
            if not schedule["active"]:
                when += " is PAUSED"
                when += ", because its runs cost money" if each["costs_money"] else ""
                when += ". Start it in the UI, or deploy that recipe with --activate."
            lines.append(when)
    lines += (f"A run would be refused: {each}" for each in report.get("refusals", ()))
    if "job" in report:
        # As comments, so that the whole output is the job's YAML.
        job = yaml.safe_dump(report["job"], sort_keys=False).rstrip()
        lines = [*(f"# {line}" for line in "\n".join(lines).splitlines()), job]
    return "\n".join(lines)
