"""The work pools that bertsmith creates, and their job templates."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from bertsmith.errors import InputError, did_you_mean
from bertsmith.recipe.secrets import holds_token

SCAFFOLD = Path(__file__).parents[1] / "scaffold"
# A worker that starts before `deploy` makes the pool itself, from Prefect's stock template.
_OURS = "bertsmith"

Template = dict[str, Any]


@dataclass(frozen=True)
class Kind:
    # The word in a recipe.
    word: str
    work_pool: str
    worker_type: str
    template_file: str
    # Each setting that names an image, and that image's Dockerfile.
    images: Mapping[str, str]
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def template(self, earlier: Template | None, changes: Mapping[str, Any]) -> Template:
        """This version's template, with the settings that the pool already has and the new ones."""
        folder = SCAFFOLD / "infra/pools"
        common, own = (
            yaml.safe_load((folder / f"{name}.yaml").read_text())
            for name in ("common", self.template_file)
        )
        settings = common["settings"] | own["settings"]
        kept = {name: x for name, x in (settings_in(earlier) or {}).items() if name in settings}
        for name, value in changes.items():
            _check_setting(self, settings, name, value)
        for name, value in {**self.defaults, **kept, **changes}.items():
            settings[name]["default"] = value
            if value is None:
                del settings[name]["default"]
        per_job = {
            name: {"description": "Filled in for each job."} for name in own.get("per_job", ())
        }
        variables = {"type": "object", "title": _OURS, "properties": settings | per_job}
        return {"job_configuration": own["job_configuration"], "variables": variables}


# The two frameworks need different major versions of CUDA, whose libraries have the same paths.
_NVIDIA = {"image": "tensorflow", "torch_image": "torch"}
_GAUDI = {"image": "gaudi"}

KINDS = {
    kind.word: kind
    for kind in (
        Kind("local", "bertsmith-cpu", "process", "cpu", {"image": "cpu"}),
        Kind("vertex", "bertsmith-vertex", "vertex-ai", "vertex", _NVIDIA),
        Kind("kubernetes", "bertsmith-kubernetes", "kubernetes", "kubernetes", _NVIDIA),
        Kind("gaudi", "bertsmith-gaudi", "process", "gaudi", _GAUDI),
        Kind(
            "gaudi-kubernetes",
            "bertsmith-gaudi-kubernetes",
            "kubernetes",
            "kubernetes",
            _GAUDI,
            {"memory": "128Gi", "cpus": 16},
        ),
    )
}


def kind_named(word: str) -> Kind:
    if word not in KINDS:
        raise InputError(
            f"There is no pool {word!r}.{did_you_mean(word, KINDS)} The pools are "
            f"{', '.join(KINDS)}."
        )
    return KINDS[word]


def settings_in(template: Template | None) -> dict[str, Any] | None:
    """A pool's settings are its variables' defaults. None when the template is not ours."""
    variables = (template or {}).get("variables", {})
    if variables.get("title") != _OURS:
        return None
    return {name: x["default"] for name, x in variables["properties"].items() if "default" in x}


def _check_setting(kind: Kind, settings: Mapping[str, Any], name: str, value: Any) -> None:
    import jsonschema

    if name not in settings:
        raise InputError(
            f"The {kind.word} pool has no setting {name!r}.{did_you_mean(name, settings)} Its "
            f"settings are {', '.join(settings)}."
        )
    if value is None:
        return
    if name == "env" and isinstance(value, dict):
        secret = [key for key in value if key.upper().endswith(("TOKEN", "_KEY", "PASSWORD"))]
        if secret or "PREFECT_API_AUTH_STRING" in value:
            raise InputError(
                "--var env is stored and shown as plain text, so it takes no token. Name a Secret "
                "block under the recipe's `secrets`."
            )
    if isinstance(value, str) and holds_token(value):
        raise InputError(f"--var {name} is stored as plain text. Leave the token out of it.")
    try:
        jsonschema.validate(value, settings[name])
    except jsonschema.ValidationError as error:
        cause = f"{value!r} has the wrong form" if error.validator == "pattern" else error.message
        raise InputError(f"--var {name}: {cause}. {settings[name]['description']}") from None
