"""A model's history as an append-only log of numbered entries.

A change is the next entry, created only if it does not exist yet. So of two writers one wins, and
the other reads again and retries. That needs no lock and no server, on a folder or a bucket.
The records' field names are stored: see docs/formats.md.
"""

import re
import shlex
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from bertsmith.errors import BertsmithError, InputError, did_you_mean, format_list
from bertsmith.store import Artifact, Store
from bertsmith.store.digests import FileDigest, digest_of_values
from bertsmith.store.folder import Folder
from bertsmith.store.lease import current_user

MODEL_URI_PREFIX = "models:/"
_HISTORY = "registry/history"
FORMAT_VERSION = 1
# The stored name, in a version's scores, of the validation rows that it has never seen.
UNSEEN_SPLIT = "judged"

Action = Literal["promoted", "kept", "unchanged", "rolled_back"]
# A dump by whichever release wrote the record, so it is not validated against today's schema.
StoredJson = dict[str, Any]


class Version(BaseModel):
    number: int
    # Below the store's root. It is laid out like an `output` folder, and never changes.
    folder: str
    objective: str
    metric: str
    checkpoint: dict[str, FileDigest]
    recipe: StoredJson
    # Digests of each source file's content, and of the rows of each split.
    data: dict[str, str]
    base_model: dict[str, str | None]
    libraries: dict[str, str]
    # By split.
    scores: dict[str, dict[str, float]]
    exports: dict[str, StoredJson]
    # Why it cannot be promoted, even manually.
    unfit: str | None = None
    # Older versions lack the fields below. The number of rows behind each of `scores`:
    rows: dict[str, int] = {}
    # data.train and `output` in full, which tell one project's default name from another's.
    source: str | None = None
    output: str | None = None
    default_name: str | None = None


class State(BaseModel):
    champion: int | None = None
    # The last version that was significantly better. Challengers are compared with it too.
    benchmark: int | None = None
    # Earlier champions, each with the benchmark of its time, for rolling back.
    earlier: list[tuple[int, int]] = []
    # For each version, the number of the entry that holds it.
    entries: list[int] = []
    # Digests of checkpoints that were replaced manually. The gate never promotes them again.
    withdrawn: list[str] = []
    # A digest of the inputs of the gate's last decision.
    last_case: str | None = None
    output: str | None = None

    def promote(self, version: int, new_benchmark: bool) -> "State":
        """The state in which this version is the champion."""
        earlier = [(self.champion, self.benchmark)] if self.champion else []
        changes = {"champion": version, "earlier": [*self.earlier, *earlier]}
        return self.model_copy(update=changes | ({"benchmark": version} if new_benchmark else {}))


class Entry(BaseModel):
    """One event in a model's history, and the state after it."""

    format_version: int = FORMAT_VERSION
    name: str
    number: int
    time: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    action: Action
    version: int
    reason: str
    by: str = Field(default_factory=current_user)
    added: Version | None = None
    state: State


class Ledger:
    """A snapshot of one model's history."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        safe = re.sub(r"[^a-z0-9_-]+", "-", name.lower())[:60]
        self.slug = safe if safe == name else f"{safe}-{digest_of_values(name)[:8]}"
        self._folder = store.root / f"{_HISTORY}/{self.slug}"
        matches = (re.fullmatch(r"(\d+)\.json", file) for file in self._folder.sizes())
        self.length = max((int(match[1]) for match in matches if match), default=0)
        self.state = self.entry(self.length).state if self.length else State()
        self.latest_number = len(self.state.entries)

    @classmethod
    def lookup(cls, store: Store, model: str) -> "tuple[Ledger, Version | None]":
        """For NAME or NAME/VERSION, with or without models:/ before it."""
        path = model.removeprefix(MODEL_URI_PREFIX).strip("/")
        name, _, number = path.rpartition("/")
        if not name or cls(store, path).length:
            name, number = path, ""
        if name and (ledger := cls(store, name)).length:
            return ledger, ledger.version(number) if number else None
        names = model_names(store)
        advice = f"{did_you_mean(name, names)} It has {format_list(names, 30)}."
        raise InputError(
            f"There is no model {name!r} in the registry of {store.root.uri}."
            + (advice if names else " It is empty: `bertsmith retrain` adds models.")
        )

    def entry(self, number: int) -> Entry:
        return _read_entry(self._folder, number)

    def version(self, number: int | str) -> Version:
        latest = self.latest_number
        if not (str(number).isdecimal() and 1 <= int(number) <= latest):
            known = "only version 1" if latest == 1 else f"versions 1 to {latest}"
            raise InputError(f"{self.name} has no version {number}. It has {known}.")
        version = self.entry(self.state.entries[int(number) - 1]).added
        assert version
        return version

    def versions_newest_first(self) -> Iterator[Version]:
        return map(self.version, range(self.latest_number, 0, -1))

    def champion(self) -> Version:
        if not self.state.champion:
            raise InputError(
                f"{self.name} has no champion yet. `bertsmith models show {shlex.quote(self.name)}`"
                f" says why; a version can be named as {self.model_uri(self.latest_number)}."
            )
        return self.version(self.state.champion)

    def champion_or_latest(self) -> Version:
        return self.version(self.state.champion or self.latest_number)

    def model_uri(self, number: int | None) -> str:
        return f"{MODEL_URI_PREFIX}{self.name}/{number}"

    def version_folder(self, version: Version) -> Folder:
        return self.store.root / version.folder

    def checkpoint(self, version: Version) -> Artifact:
        folder, files = self.version_folder(version), version.checkpoint
        if not folder.has_files(files):
            raise BertsmithError(
                f"Files of {self.name}'s version {version.number} are missing from {folder.uri}. "
                "Restore them, or promote another version."
            )
        uri = folder.uri
        return Artifact(
            step="registry", key="", uri=uri, files=files, metadata={}, warnings=[], cached=True
        )

    def next_entry(self, action: Action, version: int, reason: str, state: State) -> Entry:
        name, number = self.name, self.length + 1
        return Entry(
            name=name, number=number, action=action, version=version, reason=reason, state=state
        )

    def append(self, entry: Entry) -> bool:
        """False if someone else has added to the history since this snapshot."""
        return self._folder.create(f"{entry.number}.json", entry.model_dump_json(indent=1).encode())


class ResolvedModel(NamedTuple):
    # Pinned to a version, and that version's folder. Both are as given for any other model.
    name: str
    location: str
    ledger: Ledger | None = None
    version: Version | None = None


def resolve_model(model: str, store: Store | None = None) -> ResolvedModel:
    """Resolve models:/NAME to the champion, and models:/NAME/VERSION to that version."""
    if not model.startswith(MODEL_URI_PREFIX):
        return ResolvedModel(model, model)
    ledger, version = Ledger.lookup(store or Store(), model)
    version = version or ledger.champion()
    location = ledger.checkpoint(version).uri
    return ResolvedModel(ledger.model_uri(version.number), location, ledger, version)


def model_names(store: Store) -> list[str]:
    paths = (path.partition("/") for path in (store.root / _HISTORY).sizes())
    return sorted(read_model_name(store, slug) for slug, _, file in paths if file == "1.json")


def all_ledgers(store: Store) -> Iterator[Ledger]:
    return (Ledger(store, name) for name in model_names(store))


def read_model_name(store: Store, slug: str) -> str:
    return _read_entry(store.root / f"{_HISTORY}/{slug}", 1).name


def model_name_of(store: Store, slug: str) -> str | None:
    """None if the registry has no such model."""
    return read_model_name(store, slug) if store.root.stat(f"{_HISTORY}/{slug}/1.json") else None


def _read_entry(folder: Folder, number: int) -> Entry:
    try:
        return Entry.model_validate(folder.read_json(f"{number}.json", FORMAT_VERSION))
    except ValidationError:
        # Falling back on an earlier entry could bring back a model that was withdrawn.
        raise BertsmithError(
            f"The registry's record {folder.uri}/{number}.json is missing or damaged. Restore it. "
            "If it is the last one there, deleting it undoes that one change."
        ) from None
