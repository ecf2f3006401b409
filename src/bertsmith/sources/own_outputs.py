"""Keep a glob or a folder from reading what bertsmith wrote for it on an earlier run."""

import os
from contextlib import suppress
from functools import cached_property

from bertsmith.errors import BertsmithError
from bertsmith.sources import source_for
from bertsmith.store import Store
from bertsmith.store.cache import STORE_FOLDERS
from bertsmith.store.folder import Folder, is_remote
from bertsmith.store.output import OUTPUT_MANIFEST_FILE, read_output_manifest

_NOTE_KIND = "outputs"


def canonical_path(location: str) -> str:
    return location if is_remote(location) else os.path.realpath(os.path.expanduser(location))


def is_glob_or_folder(source: str) -> bool:
    return source_for(source).is_glob_or_folder


def record_output(store: Store, source: str, folder: Folder, name: str) -> None:
    """A single output file has no record beside it, and a later run may write another name."""
    if is_glob_or_folder(source):
        with suppress(OSError, BertsmithError):  # the command works without a store
            sizes = store.get_record(_NOTE_KIND, canonical_path(source)).get("sizes", {})
            sizes[canonical_path(f"{folder.uri}/{name}")] = folder.size(name)
            store.put_record(_NOTE_KIND, canonical_path(source), {"sizes": sizes})


class OwnOutputs:
    """An `Exclude` for the run's output folder, the store, and earlier prediction files."""

    def __init__(self, store: Store, source: str, output: str | None) -> None:
        self.store, self.source, self.output = store, source, output
        self._applies = is_glob_or_folder(source)

    def __call__(self, location: str) -> bool:
        """A file that the address names directly is never excluded."""
        if not self._applies:
            return False
        path = canonical_path(location)
        ours = path in self._output_files or path.startswith(self._store_prefixes)
        if not ours and path in self._single_file_sizes:  # unless the user has replaced it
            parent, _, name = path.rpartition("/")
            ours = Folder(parent or "/").size(name) == self._single_file_sizes[path]
        return ours

    @cached_property
    def _single_file_sizes(self) -> dict[str, int]:
        return dict(self.store.get_record(_NOTE_KIND, canonical_path(self.source)).get("sizes", {}))

    @cached_property
    def _output_files(self) -> set[str]:
        record = read_output_manifest(Folder(self.output)) if self.output else None
        names = [OUTPUT_MANIFEST_FILE, *record.files] if record else []
        return {canonical_path(f"{str(self.output).rstrip('/')}/{name}") for name in names}

    @cached_property
    def _store_prefixes(self) -> tuple[str, ...]:
        parts = tuple(f"{canonical_path(self.store.root.uri)}/{part}/" for part in STORE_FOLDERS)
        return () if canonical_path(self.source).startswith(parts) else parts
