"""`bertsmith store`: disk use, checksums and cleaning."""

import re
from dataclasses import asdict
from typing import TYPE_CHECKING

from rich.filesize import decimal as format_size

from bertsmith.cli.flags import Flag, Overrides, print_result
from bertsmith.errors import BertsmithError, InputError

if TYPE_CHECKING:
    from bertsmith.store import Store

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "": 86400, "w": 7 * 86400}


def list_parts(*, settings: Overrides = None, json: Flag = False) -> None:
    """Show what the store holds, how large each part is, and which steps are in progress.

    Args:
        settings: Has no effect here.
        json: Print one JSON document.
    """
    from bertsmith.store.inventory import Inventory

    inventory = Inventory(store := _open_store())
    sizes = inventory.sizes_by_part()
    total = sum(map(sum, sizes.values()))
    parts = [{"part": part, "count": len(x), "bytes": sum(x)} for part, x in sizes.items()]
    running = [
        {"step": step, "key": key, "by": str(holder)}
        for (step, key), holder in inventory.in_progress.items()
    ]
    lines = [f"{store.root.uri} holds {format_size(total)}."]
    lines += [f"  {part:<22} {len(x):>7,} {format_size(sum(x)):>10}" for part, x in sizes.items()]
    lines += [f"In progress: {x['step']}, by {x['by']}" for x in running]
    document = {"store": store.root.uri, "bytes": total, "parts": parts, "in_progress": running}
    print_result(document, lines, json)


def verify(*, repair: Flag = False, settings: Overrides = None, json: Flag = False) -> None:
    """Check every step, checkpoint and registered version against its checksums.

    Args:
        repair: Evict damaged steps and checkpoints, so that the next run rebuilds them.
        settings: Has no effect here.
        json: Print one JSON document.
    """
    from bertsmith.registry.verify import verify_store_and_registry

    store = _open_store()
    report = verify_store_and_registry(store)
    repaired = [problem for problem in report.problems if repair and problem.record]
    for problem in repaired:
        store.root.remove(str(problem.record))
    remaining = [problem for problem in report.problems if problem not in repaired]
    lines = [f"{x.path}: {x.problem}.{' Evicted.' * (x in repaired)}" for x in report.problems]
    lines.append(f"{report.files:,} files checked{'' if lines else ', and all are intact'}.")
    document = {"store": store.root.uri, "ok": not remaining, "files": report.files}
    lists = {"problems": list(map(asdict, remaining)), "repaired": list(map(asdict, repaired))}
    print_result(document | lists, lines, json)
    if remaining:
        message = [f"{len(remaining)} of the store's entries cannot be used."]
        if any(problem.record for problem in remaining):
            message.append("After `bertsmith store verify --repair`, the next run rebuilds steps.")
        if not all(problem.record for problem in remaining):
            message.append("Restore a damaged registry from a backup; upgrade for a newer format.")
        raise BertsmithError(" ".join(message))


def clean(
    *,
    older_than: str | None = None,
    dry_run: Flag = False,
    settings: Overrides = None,
    json: Flag = False,
) -> None:
    """Garbage-collect what killed runs left, and checkpoints not resumed for 14 days.

    It never touches a registered model, the data that it was trained on, or a step in progress.

    Args:
        older_than: Such as 30d or 12h; a bare number is days. Replaces the 14 days, and also
            removes finished steps that no run has used for so long, trained models that are not
            registered among them.
        dry_run: List what would be removed, and remove nothing.
        settings: Has no effect here.
        json: Print one JSON document.
    """
    from bertsmith.registry.verify import registered_data
    from bertsmith.store import gc

    store = _open_store()
    max_age = None if older_than is None else _parse_age(older_than)
    plan = gc.plan_removals(store, lambda: registered_data(store), max_age)
    removals = plan if dry_run else gc.apply_removals(store, plan)
    size = sum(entry.size for entry, _ in removals)
    lines = [f"{format_size(entry.size):>10}  {entry.name}: {reason}" for entry, reason in removals]
    lines.append(f"{'Would remove' if dry_run else 'Removed'} {format_size(size)}.")
    if older_than is None:
        lines.append("Finished steps stay. --older-than 30d also removes those unused for so long.")
    removed = [{"path": entry.name, "bytes": entry.size, "why": why} for entry, why in removals]
    document = {"store": store.root.uri, "dry_run": dry_run, "bytes": size, "removed": removed}
    print_result(document, lines, json)


def _open_store() -> "Store":
    from bertsmith.store import Store

    store = Store()
    if not store.root.exists():  # a volume that is not mounted must not pass for an empty store
        raise InputError(f"There is no store at {store.root.uri}. Check BERTSMITH_STORE.")
    return store


def _parse_age(age: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(|s|m|h|d|w|hours?|days?|weeks?)", age.strip())
    if not match:
        raise InputError(f"--older-than takes an age such as 30d, 12h or 2w, but got {age!r}.")
    return float(match[1]) * _UNIT_SECONDS[match[2][:1]]
