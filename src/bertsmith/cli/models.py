"""`bertsmith models`: the registry's commands."""

import logging
import math
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from bertsmith.cli import terminal
from bertsmith.cli.commands import LabelColumn, PairColumn, TextColumn
from bertsmith.cli.flags import Json, Overrides, print_result
from bertsmith.errors import BertsmithError, InputError

if TYPE_CHECKING:
    from bertsmith.registry import Entry, Ledger, Version

Name = Annotated[str, Parameter(help="NAME, NAME/VERSION or models:/NAME/VERSION.")]
Number = Annotated[str | None, Parameter(help="A version's number.")]
Reason = Annotated[str | None, Parameter(help="Why, for the history.")]
Ignored = Annotated[Overrides, Parameter(help="Has no effect here.")]

log = logging.getLogger(__name__)


def list_models(*, settings: Ignored = None, json: Json = False) -> None:
    """List the registry's models, each with its champion."""
    from bertsmith.registry.ledger import all_ledgers
    from bertsmith.store import Store

    models, lines = [], []
    for ledger in all_ledgers(Store()):
        champion, count = ledger.state.champion, ledger.latest_number
        version = ledger.champion_or_latest()
        metadata = version.model_dump(include={"objective", "metric", "scores"})
        models.append({"name": ledger.name, "champion": champion, "versions": count, **metadata})
        status = f"champion {champion} of {count}" if champion else f"no champion of {count}"
        lines.append(f"{ledger.name:<24} {status}, {version.objective}, {_format_scores(version)}")
    print_result(models, lines or ["The registry is empty. `bertsmith retrain` adds models."], json)


def show(
    name: Name, version: Number = None, /, *, settings: Ignored = None, json: Json = False
) -> None:
    """Show a model's versions and history, or one version's details."""
    ledger, selected = _lookup(name, version)
    if selected:
        metadata = _version_json(ledger, selected) | {"data_files": _data_files(ledger, selected)}
        print_result(metadata, [terminal.as_yaml(metadata)], json)
        return
    entries = [ledger.entry(index + 1) for index in range(ledger.length)]
    versions, state = [entry.added for entry in entries if entry.added], ledger.state
    document = {
        "name": ledger.name,
        **state.model_dump(include={"champion", "benchmark", "output"}),
        "model": state.champion and ledger.version_folder(ledger.champion()).uri,
        "versions": [_version_json(ledger, x) for x in versions],
        "history": [_entry_json(entry) for entry in entries],
    }
    lines = [f"Versions of {ledger.name} (* is the champion)"]
    for x in versions:
        mark = "*" if x.number == state.champion else " "
        lines.append(f"{mark} {x.number:>3}  {_format_scores(x)}")
    lines.append("History")
    verbs = {"kept": "not promoted", "rolled_back": "restored"}
    for entry in entries:
        action = verbs.get(entry.action, entry.action)
        lines.append(f"  {entry.time}  version {entry.version} {action} by {entry.by}")
        lines.append(f"      {entry.reason}")
    print_result(document, lines, json)


def promote(
    name: Name,
    version: Number = None,
    /,
    *,
    reason: Reason = None,
    settings: Ignored = None,
    json: Json = False,
) -> None:
    """Make a version the champion, whatever the gate decided."""
    from bertsmith.registry import changes

    ledger, selected = _lookup(name, version)
    if not selected:
        command = f"bertsmith models promote {ledger.name} {ledger.latest_number}"
        raise InputError(f"Name the version too. The latest is `{command}`.")
    _print_change(ledger, changes.promote(ledger.store, ledger.name, selected.number, reason), json)


def rollback(
    name: str, /, *, reason: Reason = None, settings: Ignored = None, json: Json = False
) -> None:
    """Go back to the champion before this one. The gate will not promote this one again.

    Args:
        name: NAME or models:/NAME.
    """
    from bertsmith.registry import changes

    ledger, selected = _lookup(name, None)
    if selected:
        raise InputError(f"To go to one version, use `bertsmith models promote {name}`.")
    _print_change(ledger, changes.rollback(ledger.store, ledger.name, reason), json)


def compare(
    a: str,
    b: str,
    /,
    *,
    data: str | None = None,
    text: TextColumn = None,
    text_pair: PairColumn = None,
    label: LabelColumn = None,
    overrides: Overrides = None,
    json: Json = False,
) -> None:
    """Score two models on the same rows, and show what differs between them.

    Args:
        a: NAME, NAME/VERSION, an output folder or a hub id.
        b: The model to compare with it.
        data: Labelled data. By default B's test or validation rows.
        overrides: Any recipe key, such as --set metric=macro_f1. May be repeated.
    """
    from bertsmith.cli.compare import run
    from bertsmith.cli.recipes import build_recipe
    from bertsmith.recipe.schema import NO_DATA

    columns = {"data.text": text, "data.text_pair": text_pair, "data.label": label}
    run(build_recipe(data or NO_DATA, columns, overrides, use_output=False), a, b, json)


def _lookup(name: str, version: str | None) -> "tuple[Ledger, Version | None]":
    from bertsmith.registry import Ledger
    from bertsmith.store import Store

    return Ledger.lookup(Store(), f"{name}/{version}" if version else name)


def _print_change(before: "Ledger", entry: "Entry", as_json: bool) -> None:
    import bertsmith.flows  # noqa: F401  (sets Prefect's defaults before it is loaded)
    from bertsmith.orchestration.reporting import emit_manual_change
    from bertsmith.orchestration.server import use_running_up
    from bertsmith.orchestration.work_pools import has_server
    from bertsmith.report.model_page import write_model_page

    write_model_page(before.store, entry.name)
    with use_running_up():
        if entry.action != "unchanged" and has_server():
            try:
                emit_manual_change(entry, before.state.champion)
            except BertsmithError as error:
                log.warning("The change is made, but no event was sent. %s", error)
    state = entry.state
    document = {"name": entry.name, "champion": state.champion, "output": state.output}
    lines = [f"The champion of {entry.name} is version {state.champion}. {entry.reason}"]
    lines += [f"{state.output} holds it."] if state.output else []
    print_result(document | _entry_json(entry), lines, as_json)


def _version_json(ledger: "Ledger", version: "Version") -> dict[str, object]:
    return {
        "name": ledger.name,
        "version": version.number,
        "champion": version.number == ledger.state.champion,
        "model": ledger.version_folder(version).uri,
        **version.model_dump(exclude={"number", "folder", "checkpoint"}, exclude_none=True),
    }


def _data_files(ledger: "Ledger", version: "Version") -> dict[str, list[str]]:
    """Where the store keeps its copy of each file that the version read."""
    from bertsmith.sources.snapshot import Snapshot

    files = {key: digest for key, digest in version.data.items() if key.endswith("_file")}
    copies = {key: Snapshot(ledger.store, "data", "").find(digest) for key, digest in files.items()}
    return {key: [f"{x.uri}/{name}" for name in x.files] for key, x in copies.items() if x}


def _entry_json(entry: "Entry") -> dict[str, object]:
    return entry.model_dump(include={"time", "action", "version", "by", "reason"})


def _format_scores(version: "Version") -> str:
    from bertsmith.registry.ledger import UNSEEN_SPLIT
    from bertsmith.results import format_score

    parts = []
    for split, scores in version.scores.items():
        score = format_score(scores.get(version.metric, math.nan))
        rows = f"{version.rows[split]:,} " if split in version.rows else ""
        title = "unseen validation" if split == UNSEEN_SPLIT else split
        parts += [f"{score} on {rows}{title} rows"] if scores else []
    return f"{version.metric} {', '.join(parts)}"
