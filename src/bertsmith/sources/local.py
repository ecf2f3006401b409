"""Data on this machine: a file, a glob, or a folder of text files."""

import glob
import os
import shutil
import tempfile
import zipfile
from functools import partial
from pathlib import Path

from bertsmith.errors import InputError, did_you_mean
from bertsmith.runtime.files import walk_files
from bertsmith.sources.base import Exclude, Source, exclude_nothing, number_files
from bertsmith.sources.snapshot import Snapshot, SourceFile
from bertsmith.store import Artifact
from bertsmith.store.folder import is_remote


class LocalSource(Source):
    syntax = "a path or a glob"

    @classmethod
    def recognises(cls, address: str) -> bool:
        return not is_remote(address)

    @property
    def is_glob_or_folder(self) -> bool:
        path = os.path.expanduser(self.address)
        return os.path.isdir(path) or (glob.has_magic(path) and not os.path.exists(path))

    def list_files(self, split: str, exclude: Exclude = exclude_nothing) -> list[SourceFile]:
        # No fingerprint: an edit can keep both the size and the modification time.
        paths = local_paths(self.address, exclude)
        save = partial(_zip_folder, exclude) if paths[0].is_dir() else shutil.copyfile
        return [SourceFile(str(path), None, partial(save, path)) for path in paths]

    def fetch(
        self, snapshot: Snapshot, split: str, exclude: Exclude, allow_stale: bool
    ) -> tuple[Artifact, list[str]]:
        """Files are hashed in place, so a cache hit copies nothing."""
        files = self.list_files(split, exclude)
        paths = [Path(file.name) for file in files]
        with tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
            if paths[0].is_dir():
                paths = [Path(scratch, "folder")]
                files[0].download(paths[0])
            return snapshot.from_local(number_files(paths)), [file.name for file in files]


def local_paths(pattern: str, exclude: Exclude = exclude_nothing) -> list[Path]:
    """The files that match, or the folder itself."""
    path = Path(pattern).expanduser()
    if path.is_dir():
        return [path]
    # A file that exists wins over reading its name as a glob: `export [1].csv`.
    matches = [str(path)] if path.exists() else glob.glob(_escape_folders(path), recursive=True)
    paths = sorted(Path(match) for match in matches if not (os.path.isdir(match) or exclude(match)))
    if not paths:
        siblings = os.listdir(path.parent) if path.parent.is_dir() else []
        hint = did_you_mean(path.name, siblings) or " Check the path."
        raise InputError(f"There is no file at {pattern}.{hint}")
    for file in paths:
        if not file.is_file() or not os.access(file, os.R_OK):
            raise InputError(f"{file} is not a file that you may read. Check its permissions.")
    return paths


def _escape_folders(path: Path) -> str:
    """Folders that exist are taken literally, whatever brackets their names hold."""
    folder = next(parent for parent in path.parents if parent.is_dir())
    return os.path.join(glob.escape(str(folder)), path.relative_to(folder))


def _zip_folder(exclude: Exclude, folder: Path, target: Path) -> None:
    """The archive's bytes depend only on the files' names and contents."""
    with zipfile.ZipFile(target, "w") as archive:
        for name, path in walk_files(folder).items():
            if not exclude(str(path)):
                archive.writestr(zipfile.ZipInfo(f"folder/{name}"), path.read_bytes())
