"""Check the files of every step and checkpoint against their checksums."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from bertsmith.errors import BertsmithError, InputError, InterruptionError
from bertsmith.store import Store
from bertsmith.store.artifact import Artifact, FileRef
from bertsmith.store.checkpoints import Checkpoints
from bertsmith.store.digests import FileDigest
from bertsmith.store.folder import Folder
from bertsmith.store.inventory import Inventory


@dataclass
class Problem:
    path: str
    problem: str
    # The manifest whose removal makes the next run rebuild it. The registry has none.
    record: str | None = None


@dataclass
class IntegrityReport:
    store: Store
    files: int = 0
    problems: list[Problem] = field(default_factory=list)

    @contextmanager
    def collect(self, path: str, manifest: str | None = None) -> Iterator[None]:
        """Record the block's error as a problem of `path`."""
        try:
            yield
        except InterruptionError:
            raise
        except BertsmithError as error:
            if isinstance(error, InputError):  # never offer to remove what a newer bertsmith wrote
                manifest = None
            # A run may have finished with a checkpoint meanwhile, or a step may have been removed.
            if not manifest or self.store.root.stat(manifest):
                self.problems.append(Problem(path, str(error).rstrip("."), manifest))

    def check_files(self, folder: Folder, files: Mapping[str, FileDigest]) -> None:
        self.files += len(files)
        for name, expected in files.items():
            if (actual := folder.hash_file(name)) is None:
                raise BertsmithError(f"{name} is missing")
            if actual.size < expected.size:
                raise BertsmithError(f"{name} is truncated")
            if actual != expected:
                raise BertsmithError(f"{name} does not match its checksum")

    def check_manifest(self, manifest: Artifact | FileRef | None) -> None:
        if not manifest:
            raise BertsmithError("its manifest cannot be read")
        self.check_files(Folder(manifest.uri), manifest.files)


def verify_store(store: Store, inventory: Inventory | None = None) -> IntegrityReport:
    """What a killed run left unfinished is no problem: nothing will ever read it."""
    inventory, report = inventory or Inventory(store), IntegrityReport(store)
    for entry in inventory.entries("step"):
        if f"{entry.name}.json" in entry.files and entry.step not in inventory.in_progress:
            with report.collect(entry.name, f"{entry.name}.json"):
                report.check_manifest(store.load_step(*entry.step)[1])
    for entry in inventory.entries("checkpoints"):
        checkpoints = Checkpoints((store.root / entry.name).uri)
        for _, name in checkpoints.list_saved():
            with report.collect(f"{entry.name}/{name}", f"{entry.name}/{name}.json"):
                report.check_manifest(checkpoints.read_manifest(name))
    return report
