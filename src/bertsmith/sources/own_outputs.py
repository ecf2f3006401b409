"""Keep a glob or a folder from reading what bertsmith wrote for it on an earlier run."""

import glob
import os
from contextlib import suppress
from functools import cached_property

from bertsmith.errors import BertsmithError
from bertsmith.store import Store
from bertsmith.store.cache import PARTS
from bertsmith.store.folder import Folder, is_remote
from bertsmith.store.output import RECORD_FILE, read_record

_NOTE = "outputs"


def real(location: str) -> str:
    return location if is_remote(location) else os.path.realpath(os.path.expanduser(location))


def names_several(source: str) -> bool:
    path = os.path.expanduser(source)
    if is_remote(source):
        return source.startswith("gs://") and glob.has_magic(source)
    return os.path.isdir(path) or (glob.has_magic(path) and not os.path.exists(path))


def note_output(store: Store, source: str, folder: Folder, name: str) -> None:
    """A lone file has no record beside it, and tomorrow's output may have another name."""
    if names_several(source):
        with suppress(OSError, BertsmithError):  # the command works without a store
            sizes = store.read_note(_NOTE, real(source)).get("sizes", {})
            sizes[real(f"{folder.uri}/{name}")] = folder.size(name)
            store.write_note(_NOTE, real(source), {"sizes": sizes})


class OwnOutputs:
    def __init__(self, store: Store, source: str, output: str | None) -> None:
        self.store, self.source, self.output = store, source, output

    def __call__(self, location: str) -> bool:
        """Whether this match is to be left out. A file that is named by itself never is."""
        if not self._several:
            return False
        found = real(location)
        ours = found in self._recorded or found.startswith(self._store_parts)
        if not ours and found in self._noted:  # unless a file of the user's has taken its place
            parent, _, name = found.rpartition("/")
            ours = Folder(parent or "/").size(name) == self._noted[found]
        return ours

    @cached_property
    def _several(self) -> bool:
        return names_several(self.source)

    @cached_property
    def _noted(self) -> dict[str, int]:
        return dict(self.store.read_note(_NOTE, real(self.source)).get("sizes", {}))

    @cached_property
    def _recorded(self) -> set[str]:
        record = read_record(Folder(self.output)) if self.output else None
        names = [RECORD_FILE, *record["files"]] if record else []
        return {real(f"{str(self.output).rstrip('/')}/{name}") for name in names}

    @cached_property
    def _store_parts(self) -> tuple[str, ...]:
        parts = tuple(f"{real(self.store.root.uri)}/{part}/" for part in PARTS)
        return () if real(self.source).startswith(parts) else parts
