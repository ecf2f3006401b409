"""Everything in a store, sorted into what it belongs to. Other people's files are left out."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from bertsmith.store import Artifact, Store
from bertsmith.store.cache import PARTS
from bertsmith.store.folder import Listed
from bertsmith.store.lease import Claim, Holder

_KEY = "[0-9a-f]{32}"
_DRAFT = r"\.[0-9a-f]{32}\.partial"
# Each kind of thing, and the paths of its files. The group is the thing's name.
_LAYOUT = {
    "step": rf"(steps/[^/]+/{_KEY})(?:\.json|\.used|/[0-9a-f]{{12}}/.+)",
    "checkpoints": rf"(checkpoints/{_KEY})/.+",
    "claim": rf"(claims/[^/]+-{_KEY})/[^/]+",
    "tensorboard": r"(tensorboard/[^/]+-[0-9a-f]{12})/.+",
    "draft": rf"((?:steps/[^/]+|notes/[^/]+|jobs|timings)/{_DRAFT})",
    "record": rf"((?:notes/[^/]+|jobs)/{_KEY}\.json|timings/{_KEY}\.cache)",
    "registry": r"registry/(?:history|models)/([^/]+)/.+",
}


@dataclass
class Thing:
    kind: str
    name: str
    files: dict[str, Listed] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())

    @property
    def touched(self) -> float:
        return max(file.modified for file in self.files.values())

    @property
    def step(self) -> tuple[str, str]:
        """The name and key of a step, or of a claim's step."""
        return self.name.partition("/")[2][:-33], self.name[-32:]

    def only(self, prefix: str) -> "Thing":
        own = {name: file for name, file in self.files.items() if name.startswith(f"{prefix}/")}
        return Thing(self.kind, prefix, own)


class Inventory:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._things: dict[str, dict[str, Thing]] = defaultdict(dict)
        for part in PARTS:
            for name, listed in (store.root / part).listing().items():
                self._add(f"{part}/{name}", listed)
        # After the listing, so that every attempt in it is either claimed or over.
        self.holders: dict[tuple[str, str], Holder | None] = {
            claim.step: Claim(store.root, *claim.step).holder()[1] for claim in self.of("claim")
        }

    def of(self, kind: str) -> list[Thing]:
        return [thing for _, thing in sorted(self._things[kind].items())]

    @property
    def in_progress(self) -> dict[tuple[str, str], Holder]:
        return {step: holder for step, holder in self.holders.items() if holder and not holder.dead}

    def steps(self) -> Iterator[tuple[Thing, dict[str, Any], Artifact | None]]:
        """Each step's files, its manifest, and what that describes if it can be read."""
        for thing in self.of("step"):
            manifest = self.store.manifest(*thing.step) or {}
            yield thing, manifest, self.store.described(*thing.step, manifest)

    def _add(self, path: str, listed: Listed) -> None:
        for kind, pattern in _LAYOUT.items():
            if found := re.fullmatch(pattern, path, re.DOTALL):
                thing = self._things[kind].setdefault(found[1], Thing(kind, found[1]))
                thing.files[path] = listed
                return


def usage(store: Store) -> dict[str, Any]:
    """Files that share their space count each time."""
    inventory, parts = Inventory(store), defaultdict[str, list[Thing]](list)
    for kind in ("step", "checkpoints", "registry", "tensorboard", "record", "draft"):
        for thing in inventory.of(kind):
            part = thing.name.rpartition("/")[0] if kind == "step" else kind
            parts["records" if kind in ("record", "draft") else part].append(thing)
    rows = [
        {"part": part, "count": len(things), "bytes": sum(thing.size for thing in things)}
        for part, things in parts.items()
    ]
    return {
        "store": store.root.uri,
        "bytes": sum(thing.size for things in parts.values() for thing in things),
        "parts": rows,
        "in_progress": [
            {"step": step, "key": key, "by": str(holder)}
            for (step, key), holder in inventory.in_progress.items()
        ],
    }
