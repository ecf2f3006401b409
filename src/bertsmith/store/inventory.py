"""Everything in a store, grouped into entries. Files that bertsmith did not write are left out."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from bertsmith.store import Store
from bertsmith.store.cache import STORE_FOLDERS
from bertsmith.store.folder import FileStat
from bertsmith.store.lease import Lease

_KEY = "[0-9a-f]{32}"
# Each kind of entry, and the paths of its files. The group captures the entry's name.
_LAYOUT = {
    "step": rf"(steps/[^/]+/{_KEY})(?:\.json|\.used|/[0-9a-f]{{12}}/.+)",
    "checkpoints": rf"(checkpoints/{_KEY})/.+",
    "lease": rf"(claims/[^/]+-{_KEY})/[^/]+",
    "tensorboard": r"(tensorboard/[^/]+-[0-9a-f]{12})/.+",
    "partial": rf"((?:steps/[^/]+|notes/[^/]+|jobs|timings)/\.{_KEY}\.partial)",
    "record": rf"((?:notes/[^/]+|jobs)/{_KEY}\.json|timings/{_KEY}\.cache)",
    "registry": r"registry/(?:history|models|pages)/([^/.]+)(?:/.+|\.html)",
}


@dataclass
class StoreEntry:
    kind: str
    name: str
    files: dict[str, FileStat] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())

    @property
    def modified(self) -> float:
        return max(file.modified for file in self.files.values())

    @property
    def step(self) -> tuple[str, str]:
        """The name and key of a step, or of a lease's step."""
        return self.name.partition("/")[2][:-33], self.name[-32:]


class Inventory:
    def __init__(self, store: Store) -> None:
        self._entries: dict[str, dict[str, StoreEntry]] = defaultdict(dict)
        for folder in STORE_FOLDERS:
            for name, stat in (store.root / folder).list_files().items():
                self._add(f"{folder}/{name}", stat)
        # After the listing, so that every attempt in it is either leased or over.
        leased = (entry.step for entry in self.entries("lease"))
        self.holders = {step: Lease(store.root, *step).holder()[1] for step in leased}
        self.in_progress = {step: x for step, x in self.holders.items() if x and not x.dead}

    def entries(self, kind: str) -> list[StoreEntry]:
        return [entry for _, entry in sorted(self._entries[kind].items())]

    def sizes_by_part(self) -> dict[str, list[int]]:
        """Each entry's bytes, for the disk usage table. Hard-linked files count each time."""
        sizes = defaultdict[str, list[int]](list)
        for kind in ("step", "checkpoints", "registry", "tensorboard", "record", "partial"):
            for entry in self.entries(kind):
                part = entry.name.rpartition("/")[0] if kind == "step" else kind
                sizes["records" if kind in ("record", "partial") else part].append(entry.size)
        return sizes

    def _add(self, path: str, stat: FileStat) -> None:
        for kind, pattern in _LAYOUT.items():
            if match := re.fullmatch(pattern, path, re.DOTALL):
                entry = self._entries[kind].setdefault(match[1], StoreEntry(kind, match[1]))
                entry.files[path] = stat
                return
