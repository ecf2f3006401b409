"""A model's history as an append-only log of numbered entries.

A change is the next entry, created only if it does not exist yet. So of two writers one wins, and
the other reads again and retries. That needs no lock and no server, on a folder or a bucket.
"""

import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import ValidationError

from bertsmith.errors import BertsmithError, InputError, did_you_mean, format_list
from bertsmith.registry.entries import FORMAT_VERSION, Action, Entry, State, Version
from bertsmith.store import Artifact, Store
from bertsmith.store.digests import digest_of_values
from bertsmith.store.folder import Folder

MODEL_URI_PREFIX = "models:/"
_HISTORY = "registry/history"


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
        return Artifact(
            step="registry",
            key="",
            uri=folder.uri,
            files=files,
            metadata={},
            warnings=[],
            cached=True,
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


def resolve_model(model: str, store: Store | None = None) -> ResolvedModel:
    """Resolve models:/NAME to the champion, and models:/NAME/VERSION to that version."""
    if not model.startswith(MODEL_URI_PREFIX):
        return ResolvedModel(model, model)
    ledger, version = Ledger.lookup(store or Store(), model)
    version = version or ledger.champion()
    return ResolvedModel(ledger.model_uri(version.number), ledger.checkpoint(version).uri, ledger)


def model_names(store: Store) -> list[str]:
    paths = (path.partition("/") for path in (store.root / _HISTORY).sizes())
    return sorted(read_model_name(store, slug) for slug, _, file in paths if file == "1.json")


def read_model_name(store: Store, slug: str) -> str:
    return _read_entry(store.root / f"{_HISTORY}/{slug}", 1).name


def _read_entry(folder: Folder, number: int) -> Entry:
    try:
        return Entry.model_validate(folder.read_json(f"{number}.json", FORMAT_VERSION))
    except ValidationError:
        # Falling back on an earlier entry could bring back a model that was withdrawn.
        raise BertsmithError(
            f"The registry's record {folder.uri}/{number}.json is missing or damaged. Restore it. "
            "If it is the last one there, deleting it undoes that one change."
        ) from None
