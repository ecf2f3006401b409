"""Garbage collection: remove what no run needs. The registry is never touched."""

import time
from collections.abc import Callable, Iterator

from bertsmith.store import Artifact, Store
from bertsmith.store.cache import FORMAT_VERSION, LAST_USE_RESOLUTION_SECONDS
from bertsmith.store.checkpoints import Checkpoints
from bertsmith.store.inventory import Inventory, StoreEntry
from bertsmith.store.lease import Lease

DAY = 86400
CHECKPOINT_DAYS = 14

# An entry to remove, and the reason.
Removal = tuple[StoreEntry, str]


def plan_removals(
    store: Store, protected_data: Callable[[], set[str]], older_than: float | None = None
) -> list[Removal]:
    """Leftovers and old checkpoints; and, given an age in seconds, all else unused for so long.

    `protected_data` gives the digests of data files and splits to keep at any age. It is called
    after the store is listed, so that it covers whatever was registered meanwhile.
    """
    inventory, now = Inventory(store), time.time()
    running = inventory.in_progress
    # A run reads finished steps and checkpoints from before its current step began.
    in_use = min((x.since - 2 * LAST_USE_RESOLUTION_SECONDS for x in running.values()), default=now)
    cutoff = 0 if older_than is None else min(now - older_than, in_use)
    protected = set() if older_than is None else protected_data()
    plan, kept_logs = list[Removal](), set[str]()
    for entry in inventory.entries("step"):
        manifest, artifact = store.load_step(*entry.step)
        if entry.step in running or (f"{entry.name}.json" not in entry.files and manifest):
            continue  # or finished since the listing
        if not artifact or not _has_all_files(entry, manifest["attempt"], artifact):
            # A release without leases may be working on it.
            if entry.step in inventory.holders or entry.modified < now - DAY:
                plan.append((entry, "never finished, or damaged"))
        elif entry.modified < cutoff and not _is_protected(artifact, protected):
            plan.append((entry, "unused for longer than the given age"))
        else:
            kept_logs.add(artifact.metadata.get("tensorboard", ""))
            plan += _abandoned_attempts(entry, manifest["attempt"])

    checkpoint_cutoff = now - (CHECKPOINT_DAYS * DAY if older_than is None else older_than)
    for entry in inventory.entries("checkpoints"):
        if entry.modified < checkpoint_cutoff and all(step != "fine_tune" for step, _ in running):
            checkpoints = Checkpoints((store.root / entry.name).uri)
            for _, name in checkpoints.list_saved():
                checkpoints.read_manifest(name)  # raises for a newer format
            plan.append((entry, "a run that nobody has resumed"))
    for entry in inventory.entries("tensorboard"):
        if entry.modified < cutoff and entry.name not in kept_logs:
            plan.append((entry, "the step that trained its model is not kept"))
    for entry in inventory.entries("record"):
        if entry.name.endswith(".json"):
            store.root.read_json(entry.name, FORMAT_VERSION)  # raises for a newer format
        # Job specs and heartbeats, whose job may wait in a queue. The other records are tiny, and
        # are written only when they change.
        if entry.name.startswith(("jobs/", "notes/pulses/")) and entry.modified < now - 30 * DAY:
            plan.append((entry, "a job older than 30 days"))
    for entry in inventory.entries("partial"):
        if entry.modified < now - DAY:
            plan.append((entry, "partly written"))
    for entry in inventory.entries("lease"):
        holder = inventory.holders[entry.step]
        if holder.dead if holder else entry.modified < now - DAY:
            plan.append((entry, "its run has died"))
    return plan


def apply_removals(store: Store, plan: list[Removal]) -> list[Removal]:
    """Returns what it removed: not a step that a run has used since the plan was made."""
    removed = []
    for entry, reason in plan:
        if entry.kind in ("step", "lease") and _is_in_use(store, entry):
            continue
        # The manifest first, so that a kill leaves no cache hit on half of the files.
        for name in sorted(entry.files, key=lambda name: name.count("/")):
            store.root.remove(name)
            store.root.remove_empty_parents(name, keep=2 if name.startswith("steps/") else 1)
        removed.append((entry, reason))
    return removed


def _has_all_files(entry: StoreEntry, attempt: str, artifact: Artifact) -> bool:
    return all(
        (stat := entry.files.get(f"{entry.name}/{attempt}/{name}")) and stat.size == file.size
        for name, file in artifact.files.items()
    )


def _is_protected(artifact: Artifact, protected: set[str]) -> bool:
    digests = [artifact.digest, *map(artifact.digest_of, artifact.files)]
    return artifact.step in ("data", "examples") and not protected.isdisjoint(digests)


def _is_in_use(store: Store, entry: StoreEntry) -> bool:
    _, holder = Lease(store.root, *entry.step).holder()
    if holder and not holder.dead:
        return True
    records = (f"{entry.name}.json", f"{entry.name}.used")
    return any(store.root.stat(name) != entry.files.get(name) for name in records)


def _abandoned_attempts(entry: StoreEntry, committed: str) -> Iterator[Removal]:
    attempts = {name.split("/")[3] for name in entry.files if name.count("/") > 3} - {committed}
    for path in sorted(f"{entry.name}/{attempt}" for attempt in attempts):
        files = {name: stat for name, stat in entry.files.items() if name.startswith(f"{path}/")}
        yield StoreEntry("attempt", path, files), "an interrupted or replaced attempt"
