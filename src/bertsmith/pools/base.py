"""`Pool`: a Prefect work pool that bertsmith creates, and how a job is described to its workers."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import yaml

from bertsmith.components import POOLS
from bertsmith.errors import InputError, did_you_mean
from bertsmith.recipe.secrets import has_literal_secret

if TYPE_CHECKING:
    from bertsmith.engines.config import DeviceType
    from bertsmith.pools.placement import Placement

SCAFFOLD = Path(__file__).parents[1] / "scaffold"
TEMPLATES = SCAFFOLD / "infra/pools"
# Marks our templates: a worker that starts before `deploy` creates its pool from Prefect's own.
_TEMPLATE_TITLE = "bertsmith"

# JSON in Prefect's or a platform's own schema.
Template = dict[str, Any]
JobVariables = dict[str, Any]
Manifest = dict[str, Any]
PoolSettings = Mapping[str, Any]


class Pool:
    """As it stands, a process work pool of CPU hosts. Register subclasses in `POOLS`."""

    name: ClassVar[str]  # in a recipe and in --pool
    work_pool: ClassVar[str]  # on the Prefect server
    worker_type = "process"
    template_file = TEMPLATES / "process.yaml"
    # Replace the defaults in that file.
    defaults: Mapping[str, Any] = {}
    # For each setting that names an image, its Dockerfile in infra/docker/.
    images: Mapping[str, str] = {"image": "cpu"}
    device: "DeviceType" = "cpu"
    # The recipe's `compute` keys that it reads and some other pools ignore.
    compute_keys: tuple[str, ...] = ()
    # Steps run inside the parent flow, and no job is sent.
    is_local = False
    # A job starts a container from its image, instead of a process beside the worker.
    starts_containers = False

    def check_recipe(self, placement: "Placement", store: str) -> None:
        """Refuse what no pool setting could fix. It is first called with no settings at all."""

    def job_variables(self, placement: "Placement", env: dict[str, str]) -> JobVariables:
        """Values for the template's placeholders. Every job must be given `env`."""
        return {"env": env}

    def preview(self, placement: "Placement", config: Template, env: list[Manifest]) -> Manifest:
        """What the worker would submit, given the template's filled `job_configuration`."""
        return {"work_pool": self.work_pool, "flow": "job", "env": env}

    def setting_schemas(self) -> dict[str, Template]:
        """The JSON schema of each setting that `deploy --var` takes."""
        common = yaml.safe_load((TEMPLATES / "common.yaml").read_text())
        own = yaml.safe_load(self.template_file.read_text())["settings"]
        return {**common["settings"], **own, **({} if self.is_local else common["job_settings"])}

    def build_template(self, existing: Template | None, changes: PoolSettings) -> Template:
        """This version's job template, with the `existing` one's settings and then `changes`."""
        own, schemas = yaml.safe_load(self.template_file.read_text()), self.setting_schemas()
        kept = {name: x for name, x in (read_settings(existing) or {}).items() if name in schemas}
        for name, value in changes.items():
            self._check_setting(schemas, name, value)
        for name, value in {**self.defaults, **kept, **changes}.items():
            schemas[name]["default"] = value
            if value is None:
                del schemas[name]["default"]
        for name in own.get("per_job", ()):
            schemas[name] = {"description": "Filled in for each job."}
        variables = {"type": "object", "title": _TEMPLATE_TITLE, "properties": schemas}
        return {"job_configuration": own["job_configuration"], "variables": variables}

    def _check_setting(self, schemas: Mapping[str, Template], name: str, value: Any) -> None:
        import jsonschema

        if name not in schemas:
            raise InputError(
                f"The {self.name} pool has no setting {name!r}.{did_you_mean(name, schemas)} Its "
                f"settings are {', '.join(schemas)}."
            )
        if value is None:
            return
        if name == "env" and isinstance(value, dict):
            secrets = [key for key in value if key.upper().endswith(("TOKEN", "_KEY", "PASSWORD"))]
            if secrets or "PREFECT_API_AUTH_STRING" in value:
                raise InputError(
                    "--var env is stored and shown as plain text, so it takes no secret. Name a "
                    "Secret block under the recipe's `secrets`."
                )
        if isinstance(value, str) and has_literal_secret(value):
            raise InputError(f"--var {name} is stored as plain text. Leave the secret out of it.")
        try:
            jsonschema.validate(value, schemas[name])
        except jsonschema.ValidationError as error:
            is_pattern = error.validator == "pattern"
            cause = f"{value!r} has the wrong form" if is_pattern else error.message
            raise InputError(f"--var {name}: {cause}. {schemas[name]['description']}") from None


def get_pool(name: str) -> Pool:
    if name not in POOLS:
        choices = f"{did_you_mean(name, POOLS)} The pools are {', '.join(POOLS)}."
        raise InputError(f"There is no pool {name!r}.{choices}")
    return POOLS[name]


def read_settings(template: Template | None) -> PoolSettings | None:
    """A pool's settings are its variables' defaults. None when the template is not ours."""
    variables = (template or {}).get("variables", {})
    if variables.get("title") != _TEMPLATE_TITLE:
        return None
    return {name: x["default"] for name, x in variables["properties"].items() if "default" in x}
