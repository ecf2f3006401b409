"""A model's history as numbered entries, each written once.

A change is the next entry, created only if it does not exist yet. So of two writers one wins, and
the other reads again and decides anew. That needs no lock and no server, on a folder or a bucket.
"""

import re
import shlex
from typing import Any

from pydantic import ValidationError

from bertsmith.errors import BertsmithError, InputError, did_you_mean, listed
from bertsmith.registry.entries import FORMAT_VERSION, Entry, State, Version
from bertsmith.store import Artifact, Store
from bertsmith.store.digests import digest_of_values
from bertsmith.store.folder import Folder

PREFIX = "models:/"
_HISTORY = "registry/history"


class Ledger:
    """The history as it stood when this was made."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower())[:60]
        self.slug = plain if plain == name else f"{plain}-{digest_of_values(name)[:8]}"
        self._folder = store.root / f"{_HISTORY}/{self.slug}"
        numbers = (re.fullmatch(r"(\d+)\.json", file) for file in self._folder.sizes())
        self.length = max((int(found[1]) for found in numbers if found), default=0)
        self.state = self.entry(self.length).state if self.length else State()

    @classmethod
    def of_known(cls, store: Store, name: str) -> "Ledger":
        if name and (ledger := cls(store, name)).length:
            return ledger
        names = model_names(store)
        advice = f"{did_you_mean(name, names)} It has {listed(names, 30)}."
        raise InputError(
            f"There is no model {name!r} in the registry of {store.root.uri}."
            + (advice if names else " It is empty: `bertsmith retrain` adds models.")
        )

    @classmethod
    def named(cls, store: Store, model: str) -> "tuple[Ledger, int | None]":
        """For NAME or NAME/VERSION, with or without models:/ before it."""
        path = model.removeprefix(PREFIX).strip("/")
        name, _, number = path.rpartition("/")
        if not name or cls(store, path).length:
            return cls.of_known(store, path), None
        ledger = cls.of_known(store, name)
        return ledger, ledger.version(number).number

    def entry(self, number: int) -> Entry:
        return _read(self._folder, f"{number}.json")

    def version(self, number: int | str) -> Version:
        count = len(self.state.entries)
        if not (str(number).isdecimal() and 1 <= int(number) <= count):
            known = "only version 1" if count == 1 else f"versions 1 to {count}"
            raise InputError(f"{self.name} has no version {number}. It has {known}.")
        version = self.entry(self.state.entries[int(number) - 1]).added
        assert version
        return version

    def champion(self) -> Version:
        if not self.state.champion:
            raise InputError(
                f"{self.name} has no champion yet. `bertsmith models show "
                f"{shlex.quote(self.name)}` says why; "
                f"a version can be named as {PREFIX}{self.name}/{len(self.state.entries)}."
            )
        return self.version(self.state.champion)

    def files_of(self, version: Version) -> Folder:
        return self.store.root / version.folder

    def checkpoint_of(self, version: Version) -> Artifact:
        folder = self.files_of(version)
        if not folder.holds(version.checkpoint):
            raise BertsmithError(
                f"Files of {self.name}'s version {version.number} are missing from {folder.uri}. "
                "Restore them, or promote another version."
            )
        known: dict[str, Any] = {"facts": {}, "warnings": [], "cached": True}
        return Artifact(step="registry", key="", uri=folder.uri, files=version.checkpoint, **known)

    def next_entry(self, **fields: Any) -> Entry:
        return Entry(name=self.name, number=self.length + 1, **fields)

    def append(self, entry: Entry) -> bool:
        """False if someone else has added to the history since this was read."""
        return self._folder.create(f"{entry.number}.json", entry.model_dump_json(indent=1).encode())


def model_names(store: Store) -> list[str]:
    paths = (path.partition("/") for path in (store.root / _HISTORY).sizes())
    return sorted(name_in(store, slug) for slug, _, file in paths if file == "1.json")


def name_in(store: Store, slug: str) -> str:
    return _read(store.root / f"{_HISTORY}/{slug}", "1.json").name


def pinned(model: str, store: Store) -> str:
    """models:/NAME with the number of today's champion. Any other name is given back as it is."""
    if not model.startswith(PREFIX):
        return model
    ledger, number = Ledger.named(store, model)
    return f"{PREFIX}{ledger.name}/{number or ledger.champion().number}"


def located(model: str, store: Store | None = None) -> str:
    """The folder that models:/NAME stands for. Any other name is given back as it is."""
    if not model.startswith(PREFIX):
        return model
    ledger, number = Ledger.named(store or Store(), model)
    return ledger.checkpoint_of(ledger.version(number) if number else ledger.champion()).uri


def _read(folder: Folder, name: str) -> Entry:
    try:
        return Entry.model_validate(folder.read_json(name, FORMAT_VERSION))
    except ValidationError:
        # Falling back on an earlier entry could bring back a model that was withdrawn.
        raise BertsmithError(
            f"The registry's record {folder.uri}/{name} is missing or damaged. Restore it. If it "
            "is the last one there, deleting it undoes that one change."
        ) from None
