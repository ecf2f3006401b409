"""Read every stored file against its checksum."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from bertsmith.errors import BertsmithError, InputError, InterruptionError
from bertsmith.registry import Ledger, Version
from bertsmith.registry.ledger import name_in
from bertsmith.registry.row_hashes import Seen
from bertsmith.store import Store
from bertsmith.store.checkpoints import Checkpoints
from bertsmith.store.digests import File
from bertsmith.store.folder import Folder
from bertsmith.store.inventory import Inventory
from bertsmith.store.output import contents


@dataclass
class Problem:
    path: str
    problem: str
    # The record whose removal makes the next run build it again. The registry has none.
    record: str | None = None


@dataclass
class Verified:
    files: int = 0
    problems: list[Problem] = field(default_factory=list)

    def compare(self, folder: Folder, files: Mapping[str, File]) -> str | None:
        self.files += len(files)
        for name, expected in files.items():
            if (found := folder.describe(name)) is None:
                return f"{name} is missing"
            if found != expected:
                short = found.size < expected.size
                return f"{name} {'is cut short' if short else 'does not match its checksum'}"
        return None


def verify(store: Store) -> Verified:
    """What a killed run left unfinished is no problem: nothing will ever read it."""
    inventory, verified = Inventory(store), Verified()

    def check(path: str, record: str | None, look: Callable[[], str | None]) -> None:
        try:
            problem = look()
        except InterruptionError:
            raise
        except BertsmithError as error:
            # Never offer to remove what a newer bertsmith wrote.
            problem, record = str(error), None if isinstance(error, InputError) else record
        # A run may have finished with a checkpoint meanwhile, or a step may have been cleaned.
        if problem and (not record or store.root.size(record) is not None):
            verified.problems.append(Problem(path, problem.rstrip("."), record))

    def step(name: str, key: str) -> str | None:
        artifact = store.described(name, key, store.manifest(name, key) or {})
        return verified.compare(Folder(artifact.uri), artifact.files) if artifact else _UNREADABLE

    def checkpoint(checkpoints: Checkpoints, name: str) -> str | None:
        place = checkpoints.described(name)
        return verified.compare(Folder(place.uri), place.files) if place else _UNREADABLE

    def model(slug: str) -> str | None:
        ledger = Ledger(store, name_in(store, slug))
        for version in _versions(ledger):
            check(version.folder, None, partial(registered, ledger.files_of(version), version))
        return None

    def registered(folder: Folder, version: Version) -> str | None:
        Seen.read(folder)
        files = {name: place.file for name, place in contents(folder).items()}
        return verified.compare(folder, files | version.checkpoint)

    for thing in inventory.of("step"):
        if f"{thing.name}.json" in thing.files and thing.step not in inventory.in_progress:
            check(thing.name, f"{thing.name}.json", partial(step, *thing.step))
    for thing in inventory.of("checkpoints"):
        checkpoints = Checkpoints((store.root / thing.name).uri)
        for _, name in checkpoints.finished():
            path = f"{thing.name}/{name}"
            check(path, f"{path}.json", partial(checkpoint, checkpoints, name))
    for thing in inventory.of("registry"):
        if any(
            name.startswith("registry/history/") and name.endswith(".json") for name in thing.files
        ):
            check(f"registry/history/{thing.name}", None, partial(model, thing.name))
    return verified


_UNREADABLE = "its manifest cannot be read"


def _versions(ledger: Ledger) -> Iterator[Version]:
    entries = (ledger.entry(number + 1) for number in range(ledger.length))
    return (entry.added for entry in entries if entry.added)
