"""Name a run after its recipe, and each task after what it works on."""

import re
from typing import Any

import coolname.data
from prefect.context import FlowRunContext

from bertsmith.recipe import Recipe
from bertsmith.recipe.schema import NO_DATA, as_list
from bertsmith.redaction import redact_url
from bertsmith.steps.download import scoring_sources
from bertsmith.steps.tokenize import Splits
from bertsmith.store import Artifact

# The names that Prefect's UIs make up: psi52-wolf-ring in the first, Brave-Otter in the second.
_GREEK = "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|iota|kappa|lambda|mu|nu|xi|omicron|pi|rho"
_UI_NAME = re.compile(
    rf"({_GREEK}|sigma|tau|upsilon|phi|chi|psi|omega)\d*-.+|[A-Z][^\W\d_A-Z]+-[A-Z][^\W\d_A-Z]+"
)


def name_run(context: FlowRunContext, recipe: Recipe) -> None:
    run, name = context.flow_run, str(recipe.name)
    assert run
    # Someone may look a run up by the name that they gave it.
    if _is_generated(run.name):
        run.name = f"{name} {run.name}"
    context.client.update_flow_run(run.id, name=run.name, tags={*run.tags, name})


def _is_generated(name: str) -> bool:
    """The server's own names are coolname's, such as brave-otter."""
    config: dict[str, Any] = coolname.data.config
    words, lists = name.split("-"), config.values()
    is_cool = len(words) == 2 and all(any(x in y.get("words", ()) for y in lists) for x in words)
    return is_cool or bool(_UI_NAME.fullmatch(name))


def task_title(step: str, recipe: Recipe, subject: str) -> str:
    trial = re.search(r", trial \d+$", str(recipe.name))
    return f"{step} {subject}{trial[0] if trial else ''}"


def data(recipe: Recipe, *_: object) -> str:
    return _describe(as_list(recipe.data.train))


def inputs(recipe: Recipe, *_: object) -> str:
    """Of a flow that reads one split."""
    return _describe(next(iter(scoring_sources(recipe).values()), [NO_DATA]))


def model(recipe: Recipe, *_: object) -> str:
    return recipe.model if recipe.model.startswith("models:") else _describe([recipe.model])


def data_and_model(recipe: Recipe, sources: dict[str, list[str]]) -> str:
    addresses = [address for split in sources.values() for address in split]
    return f"{_describe(addresses)}, {model(recipe)}" if addresses else model(recipe)


def scored_rows(_: Recipe, __: Artifact, splits: Splits) -> str:
    rows = splits.encoded[splits.scored].examples.counts.rows
    return f"{rows:,} {splits.scored} rows" if splits.labelled else "sample inputs"


def _describe(addresses: list[str]) -> str:
    if addresses == [NO_DATA]:
        return "sample inputs"
    name = redact_url(addresses[0]).partition("?")[0].rstrip("/").rpartition("/")[2][:60]
    return name + (f" and {len(addresses) - 1} more" if len(addresses) > 1 else "")
