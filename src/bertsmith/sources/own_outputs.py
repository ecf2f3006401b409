"""Keep a glob or a folder from reading what bertsmith wrote for it on an earlier run."""

import os
from contextlib import suppress
from functools import cached_property

from bertsmith.errors import BertsmithError
from bertsmith.sources import source_for
from bertsmith.store import Store
from bertsmith.store.cache import PARTS
from bertsmith.store.folder import Folder, is_remote
from bertsmith.store.output import RECORD_FILE, read_record

_NOTE_KIND = "outputs"


def real(location: str) -> str:
    return location if is_remote(location) else os.path.realpath(os.path.expanduser(location))


def names_several(source: str) -> bool:
    return source_for(source).is_glob_or_folder


def note_output(store: Store, source: str, folder: Folder, name: str) -> None:
    """A single output file has no record beside it, and a later run may write another name."""
    if names_several(source):
        with suppress(OSError, BertsmithError):  # the command works without a store
            sizes = store.read_note(_NOTE_KIND, real(source)).get("sizes", {})
            sizes[real(f"{folder.uri}/{name}")] = folder.size(name)
            store.write_note(_NOTE_KIND, real(source), {"sizes": sizes})


class OwnOutputs:
    """An `Exclude` for the run's output folder, the store, and earlier prediction files."""

    def __init__(self, store: Store, source: str, output: str | None) -> None:
        self.store, self.source, self.output = store, source, output
        self._applies = names_several(source)

    def __call__(self, location: str) -> bool:
        """A file that the address names directly is never excluded."""
        if not self._applies:
            return False
        path = real(location)
        ours = path in self._output_files or path.startswith(self._store_prefixes)
        if not ours and path in self._single_file_sizes:  # unless the user has replaced it
            parent, _, name = path.rpartition("/")
            ours = Folder(parent or "/").size(name) == self._single_file_sizes[path]
        return ours

    @cached_property
    def _single_file_sizes(self) -> dict[str, int]:
        return dict(self.store.read_note(_NOTE_KIND, real(self.source)).get("sizes", {}))

    @cached_property
    def _output_files(self) -> set[str]:
        record = read_record(Folder(self.output)) if self.output else None
        names = [RECORD_FILE, *record["files"]] if record else []
        return {real(f"{str(self.output).rstrip('/')}/{name}") for name in names}

    @cached_property
    def _store_prefixes(self) -> tuple[str, ...]:
        parts = tuple(f"{real(self.store.root.uri)}/{part}/" for part in PARTS)
        return () if real(self.source).startswith(parts) else parts
