"""`bertsmith deploy`: check everything, then build, then change the server."""

import json
import os
import shlex
import tempfile
from pathlib import Path
from typing import Any

import yaml

from bertsmith.cli.wishes import Wishes
from bertsmith.errors import InputError
from bertsmith.pools import image
from bertsmith.pools.jobs import Server, check_without_a_server
from bertsmith.pools.kinds import KINDS, Kind, Template, settings_in
from bertsmith.pools.placement import Placement
from bertsmith.pools.reach import anchored, check_for_parent
from bertsmith.recipe import Data, Recipe
from bertsmith.store import Store

# For a dry run with no server.
_UNKNOWN = Server("https://PREFECT-SERVER/api")


def deploy(wishes: Wishes, dry_run: bool, as_json: bool) -> None:
    wishes.check()
    if wishes.recipe:
        check_without_a_server(Store(), wishes.recipe)
    report = _deploy(wishes, dry_run)
    print(json.dumps(report, indent=2) if as_json else _for_people(report, dry_run))


def _deploy(wishes: Wishes, dry_run: bool) -> dict[str, Any]:
    import bertsmith.flows  # noqa: F401  (sets Prefect's defaults before it is loaded)
    from bertsmith.tasks import deployments, pools, preview
    from bertsmith.tasks.server import connect

    online = not dry_run or pools.has_server()
    if online:
        pools.server()
        connect()
    earlier = pools.read_templates() if online else {}
    templates = {
        word: kind.template(earlier.get(word), wishes.changes if kind == wishes.kind else {})
        for word, kind in KINDS.items()
    }
    report: dict[str, Any] = {}
    with tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
        if wishes.build and (kind := wishes.kind):
            folder = Path(tempfile.mkdtemp(prefix="bertsmith-image-") if dry_run else scratch)
            report["build"] = _prepare_image(wishes, kind, templates, folder, dry_run)

        def place(word: str, recipe: Recipe) -> Placement:
            return Placement(KINDS[word], settings_in(templates[word]) or {}, recipe)

        server = pools.server() if online else None
        plans = deployments.standard(ready=wishes.recipe is None)
        if wishes.recipe:
            recipe = anchored(wishes.recipe)
            pinned = Store().root.uri if os.environ.get("BERTSMITH_STORE") else None
            check_for_parent(place("local", recipe), pinned, server.url if server else None)
            pools.check_pools(Store(), recipe, wishes.flow == "train", place, server or _UNKNOWN)
            plan = deployments.of_recipe(wishes.flow, recipe, pinned)
            plan.cron, plan.timezone = wishes.cron, wishes.timezone
            plan.activate = wishes.activate
            plans.append(plan)
        if dry_run:
            subject = wishes.recipe or Recipe(data=Data(train="DATA"))
            word = wishes.kind.word if wishes.kind else "local"
            if word != "local":
                placement = place(word, subject)
                report["job"] = preview.job(placement, templates[word], server or _UNKNOWN)
        elif "build" in report:
            image.run_commands(report["build"]["commands"])

    if not dry_run:
        pools.save_templates(templates)
    report["pools"] = {KINDS[word].work_pool: settings_in(t) for word, t in templates.items()}
    described = deployments.apply(plans, write=not dry_run, online=online)
    report["deployments"] = described[-1:] if wishes.recipe else described
    return report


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
    name = image.retagged(repository, image.write_context(folder, kind.image, wishes.requirements))
    templates[kind.word] = kind.template(templates[kind.word], {"image": name})
    return {"image": name, "commands": image.build_commands(folder, name, not dry_run)}


def _for_people(report: dict[str, Any], dry_run: bool) -> str:
    lines = ["Nothing was changed. This would be done:"] if dry_run else []
    if build := report.get("build"):
        lines += map(shlex.join, build["commands"]) if dry_run else [f"Pushed {build['image']}"]
    lines.append(f"Work pools: {', '.join(report['pools'])}")
    for each in report["deployments"]:
        lines.append(f"{each['name']:<30} on {each['work_pool']}")
        for schedule in each["schedules"]:
            when = f"  {schedule['when']}"
            if not schedule["active"]:
                when += " is PAUSED"
                when += ", because its runs cost money" if each["costs_money"] else ""
                when += ". Start it in the UI, or deploy that recipe with --activate."
            lines.append(when)
    if "job" in report:
        # As comments, so that the whole output is the job's YAML.
        job = yaml.safe_dump(report["job"], sort_keys=False).rstrip()
        lines = [*(f"# {line}" for line in lines), job]
    return "\n".join(lines)
