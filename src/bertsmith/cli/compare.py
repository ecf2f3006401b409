"""`bertsmith models compare`: run it, and print the result."""

import os

from bertsmith.cli import terminal
from bertsmith.components import POOLS
from bertsmith.errors import InputError, did_you_mean
from bertsmith.recipe import Recipe
from bertsmith.recipe.secrets import expand_variables
from bertsmith.registry import model_names
from bertsmith.registry.ledger import MODEL_URI_PREFIX
from bertsmith.report import REPORT_FILE
from bertsmith.report.links import page_link
from bertsmith.results import ComparisonResult, format_scores
from bertsmith.steps.compare import CHANGES_FILE, compare
from bertsmith.store import Store
from bertsmith.training.distributed.processes import warm_workers


def run(recipe: Recipe, first: str, second: str, as_json: bool) -> None:
    if not POOLS[recipe.compute.pool].is_local or recipe.output:
        raise InputError(
            "A comparison runs here, into the store. Leave out compute.pool and output."
        )
    store = Store()
    store.check_writable()
    recipes = [
        expand_variables(recipe._with_overrides({"model": _address(store, x), "name": x}))
        for x in (first, second)
    ]
    try:
        with warm_workers():
            result, report = compare(store, *recipes)
    except InputError as error:  # a mistyped name is looked for on the hub
        unknown = (x.model for x in recipes if f"the model {x.model}" in str(error))
        raise InputError(f"{error}{did_you_mean(next(unknown, ''), model_names(store))}") from None
    result.report, result.changes = (f"{report.uri}/{x}" for x in (REPORT_FILE, CHANGES_FILE))
    for warning in result.warnings:
        terminal.err(f"Warning: {warning}")
    text = _format(result, page_link(store, result.report))
    terminal.out(result.model_dump_json(indent=2, ensure_ascii=True) if as_json else text)


def _address(store: Store, model: str) -> str:
    """As in the other `models` commands, a registered name needs no models:/ before it."""
    registered = not {model, model.rpartition("/")[0]}.isdisjoint(model_names(store))
    if not registered:
        return model
    if os.path.exists(f"{model}/config.json"):
        raise InputError(
            f"{model} is both a folder and a registered model. Write ./{model} or "
            f"{MODEL_URI_PREFIX}{model}."
        )
    return MODEL_URI_PREFIX + model


def _format(result: ComparisonResult, link: str) -> str:
    changed = result.changed
    left_out = f"; {result.left_out:,} that either had seen are left out" * bool(result.left_out)
    differences = {
        title: terminal.FIELD_NEWLINE.join(f"{key}: {a} -> {b}" for key, (a, b) in items.items())
        or "no known difference"
        for title, items in {"Recipe": result.recipe, "Data": result.data}.items()
    }
    lines = {
        "A": f"{result.a.model}: {format_scores(result.a.metrics)}",
        "B": f"{result.b.model}: {format_scores(result.b.metrics)}",
        "Rows": f"{result.rows:,} of {result.source}{left_out}",
        "Verdict": result.verdict,
        "Changed": f"B is better on {changed.better:,} rows and worse on {changed.worse:,}; "
        f"{changed.other:,} others differ",
        **differences,
        "Changes": result.changes,
        "Report": terminal.link_or_path(link, result.report),
    }
    return terminal.format_fields(lines)
