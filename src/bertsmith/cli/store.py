"""`bertsmith store`: disk use, checksums and cleaning."""

import re
from dataclasses import asdict
from typing import TYPE_CHECKING

from bertsmith.cli.flags import Flag, Settings, print_result
from bertsmith.errors import BertsmithError, InputError

if TYPE_CHECKING:
    from bertsmith.store import Store

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "": 86400, "w": 7 * 86400}


def list_parts(*, settings: Settings = None, json: Flag = False) -> None:
    """Show what the store holds, how large each part is, and which steps are in progress.

    Args:
        settings: Has no effect here.
        json: Print one JSON document.
    """
    from bertsmith.store.inventory import usage

    found = usage(_store())
    lines = [f"{found['store']} holds {_size(found['bytes'])}."]
    lines += [f"  {x['part']:<22} {x['count']:>7,} {_size(x['bytes']):>10}" for x in found["parts"]]
    lines += [f"In progress: {x['step']}, by {x['by']}" for x in found["in_progress"]]
    print_result(found, lines, json)


def verify(*, repair: Flag = False, settings: Settings = None, json: Flag = False) -> None:
    """Check every step, checkpoint and registered version against its checksums.

    Args:
        repair: Forget damaged steps and checkpoints, so that the next run builds them again.
        settings: Has no effect here.
        json: Print one JSON document.
    """
    from bertsmith.store import verify as verifying

    store = _store()
    verified = verifying.verify(store)
    mendable = [problem for problem in verified.problems if problem.record]
    repaired = mendable if repair else []
    for problem in repaired:
        store.root.remove(str(problem.record))
    left = [problem for problem in verified.problems if problem not in repaired]
    lines = [f"{x.path}: {x.problem}.{' Forgotten.' * (x in repaired)}" for x in verified.problems]
    lines.append(f"{verified.files:,} files checked{'' if lines else ', and all are whole'}.")
    document = {"store": store.root.uri, "ok": not left, "files": verified.files}
    lists = {"problems": list(map(asdict, left)), "repaired": list(map(asdict, repaired))}
    print_result(document | lists, lines, json)
    if left:
        words = [f"{len(left)} of the store's parts cannot be used."]
        if any(problem.record for problem in left):
            words.append("After `bertsmith store verify --repair`, the next run rebuilds steps.")
        if not all(problem.record for problem in left):
            words.append("Restore a damaged registry from a backup; upgrade for a newer format.")
        raise BertsmithError(" ".join(words))


def clean(
    *,
    older_than: str | None = None,
    dry_run: Flag = False,
    settings: Settings = None,
    json: Flag = False,
) -> None:
    """Remove what killed runs left, and checkpoints not resumed for 14 days.

    It never touches a registered model, the data that it was trained on, or a step in progress.

    Args:
        older_than: Such as 30d or 12h; a bare number is days. Replaces the 14 days, and also
            removes finished steps that no run has used for so long, trained models that are not
            registered among them.
        dry_run: Say what would go, and remove nothing.
        settings: Has no effect here.
        json: Print one JSON document.
    """
    from bertsmith.store import gc

    store = _store()
    planned = gc.removals(store, None if older_than is None else _seconds(older_than))
    gone = planned if dry_run else gc.remove(store, planned)
    size = sum(each.thing.size for each in gone)
    lines = [f"{_size(x.thing.size):>10}  {x.thing.name}: {x.why}" for x in gone]
    lines.append(f"{'Would remove' if dry_run else 'Removed'} {_size(size)}.")
    if older_than is None:
        lines.append("Finished steps stay. --older-than 30d also removes those unused for so long.")
    removed = [{"path": x.thing.name, "bytes": x.thing.size, "why": x.why} for x in gone]
    document = {"store": store.root.uri, "dry_run": dry_run, "bytes": size, "removed": removed}
    print_result(document, lines, json)


def _store() -> "Store":
    from bertsmith.store import Store

    store = Store()
    if not store.root.exists():  # a volume that is not mounted must not pass for a sound store
        raise InputError(f"There is no store at {store.root.uri}. Check BERTSMITH_STORE.")
    return store


def _seconds(age: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(|s|m|h|d|w|hours?|days?|weeks?)", age.strip())
    if not found:
        raise InputError(f"--older-than takes an age such as 30d, 12h or 2w, but got {age!r}.")
    return float(found[1]) * _SECONDS[found[2][:1]]


def _size(count: int) -> str:
    unit, scale = ("GB", 1e9) if count >= 1e9 else ("MB", 1e6) if count >= 1e6 else ("kB", 1e3)
    return f"{count / scale:,.1f} {unit}"
