"""Remove what no run needs. The registry, and the data of its versions, are never touched."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from bertsmith.registry import Ledger, model_names
from bertsmith.store import Artifact, Store
from bertsmith.store.cache import FORMAT_VERSION, USE_NOTED_SECONDS
from bertsmith.store.checkpoints import Checkpoints
from bertsmith.store.inventory import Inventory, Thing
from bertsmith.store.lease import Claim

DAY = 86400
CHECKPOINT_DAYS = 14


@dataclass
class Removal:
    thing: Thing
    why: str


def removals(store: Store, older_than: float | None = None) -> list[Removal]:
    """Leftovers and old checkpoints; and, given an age in seconds, all else unused for so long."""
    inventory, now = Inventory(store), time.time()
    busy = inventory.in_progress
    # A run reads finished steps and checkpoints from before its present step began.
    in_use = min((x.since - 2 * USE_NOTED_SECONDS for x in busy.values()), default=now)
    unused = 0 if older_than is None else min(now - older_than, in_use)
    registered = set() if older_than is None else _registered_data(store)
    found, boards = list[Removal](), set[str]()
    for thing, manifest, artifact in inventory.steps():
        whole = artifact and all(
            (listed := thing.files.get(f"{thing.name}/{manifest['attempt']}/{name}"))
            and listed.size == file.size
            for name, file in artifact.files.items()
        )
        if thing.step in busy or (f"{thing.name}.json" not in thing.files and manifest):
            continue  # or finished since the listing
        if whole and thing.touched < unused and not _is_registered_data(artifact, registered):
            found.append(Removal(thing, "not used since the stated age"))
        elif whole and artifact:
            boards.add(artifact.facts.get("tensorboard", ""))
            found += _other_attempts(thing, manifest["attempt"])
        # A release without claims may be at work on it.
        elif thing.step in inventory.holders or thing.touched < now - DAY:
            found.append(Removal(thing, "never finished, or damaged"))

    stale = now - CHECKPOINT_DAYS * DAY if older_than is None else now - older_than
    for thing in inventory.of("checkpoints"):
        if thing.touched < stale and not any(step == "fine_tune" for step, _ in busy):
            checkpoints = Checkpoints((store.root / thing.name).uri)
            for _, name in checkpoints.finished():
                checkpoints.described(name)  # refuses a newer one
            found.append(Removal(thing, "a run that nobody has resumed"))
    for thing in inventory.of("tensorboard"):
        if thing.touched < unused and thing.name not in boards:
            found.append(Removal(thing, "the step that trained its model is not kept"))
    for thing in inventory.of("record"):
        if thing.name.endswith(".json"):
            store.root.read_json(thing.name, FORMAT_VERSION)  # refuses a newer one
        # A job may wait in a queue. Other notes are tiny, and are written only when they change.
        if thing.name.startswith(("jobs/", "notes/pulses/")) and thing.touched < now - 30 * DAY:
            found.append(Removal(thing, "a job of long ago"))
    found += [Removal(x, "half written") for x in inventory.of("draft") if x.touched < now - DAY]
    for thing in inventory.of("claim"):
        holder = inventory.holders[thing.step]
        if holder.dead if holder else thing.touched < now - DAY:
            found.append(Removal(thing, "its run has died"))
    return found


def _registered_data(store: Store) -> set[str]:
    """Digests of every version's files and splits. Any version may become the champion."""
    return {
        digest
        for ledger in (Ledger(store, name) for name in model_names(store))
        for number in range(len(ledger.state.entries))
        for digest in ledger.version(number + 1).data.values()
    }


def _is_registered_data(artifact: Artifact | None, registered: set[str]) -> bool:
    if not artifact or artifact.step not in ("data", "examples"):
        return False
    return not registered.isdisjoint([artifact.digest, *map(artifact.digest_of, artifact.files)])


def remove(store: Store, planned: list[Removal]) -> list[Removal]:
    """Passes over any step that a run has turned to since the plan was made."""
    done = []
    for removal in planned:
        thing = removal.thing
        if thing.kind in ("step", "claim") and _wanted_again(store, thing):
            continue
        # A manifest first, so that a kill leaves no hit on half of the files.
        for name in sorted(thing.files, key=lambda name: name.count("/")):
            store.root.remove(name)
            store.root.remove_empty_parents(name, keep=2 if name.startswith("steps/") else 1)
        done.append(removal)
    return done


def _wanted_again(store: Store, thing: Thing) -> bool:
    _, holder = Claim(store.root, *thing.step).holder()
    if holder and not holder.dead:
        return True
    records = (f"{thing.name}.json", f"{thing.name}.used")
    return any(store.root.listed(name) != thing.files.get(name) for name in records)


def _other_attempts(thing: Thing, kept: str) -> Iterator[Removal]:
    attempts = {name.split("/")[3] for name in thing.files if name.count("/") > 3} - {kept}
    for attempt in sorted(attempts):
        files = thing.only(f"{thing.name}/{attempt}")
        yield Removal(
            Thing("attempt", files.name, files.files), "an attempt that was cut short or replaced"
        )
