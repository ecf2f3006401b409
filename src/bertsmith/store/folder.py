"""A local folder or a bucket prefix, behind the same few operations."""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import fsspec
from platformdirs import user_cache_path

from bertsmith.errors import (
    BertsmithError,
    InputError,
    InterruptionError,
    full_disk,
    is_out_of_space,
)
from bertsmith.redaction import shown
from bertsmith.store.bucket import Bucket
from bertsmith.store.digests import File, describe, digest_of_files, still_matches, vouch_for


def is_remote(location: str) -> bool:
    return "://" in location


class Listed(NamedTuple):
    size: int
    modified: float


class Folder:
    def __init__(self, location: str) -> None:
        self.remote = is_remote(location)
        if not self.remote:
            self.uri = self._root = os.path.abspath(os.path.expanduser(location))
            self._fs = fsspec.filesystem("file", auto_mkdir=True)
        elif location.startswith("gs://"):
            self.uri = location.rstrip("/")
            self._root = self.uri.removeprefix("gs://")
            self._fs = Bucket(location)
        else:
            raise InputError(f"{shown(location)} is neither a folder nor a gs:// prefix. Name one.")

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.uri}/{_inside(name)}")

    def _path(self, name: str) -> str:
        return f"{self._root}/{_inside(name)}"

    def exists(self) -> bool:
        return bool(self._fs.exists(self._root))

    def listing(self) -> dict[str, Listed]:
        """Every file below this folder. Links to folders are not followed."""
        if self.remote:
            try:
                found = self._fs.find(self._root, detail=True)
            except FileNotFoundError:
                return {}
            inside = (path for path in found if path.startswith(f"{self._root}/"))
            return {path[len(self._root) + 1 :]: _listed(found[path]) for path in inside}
        # Not fsspec's walk, which gives up on a folder if one of its files has just been renamed.
        files = {}
        for parent, _, names in os.walk(self._root):
            for path in (f"{parent}/{name}" for name in names):
                with suppress(FileNotFoundError):
                    about = os.stat(path)
                    files[path[len(self._root) + 1 :]] = Listed(about.st_size, about.st_mtime)
        return files

    def listed(self, name: str) -> Listed | None:
        try:
            return _listed(self._fs.info(self._path(name)))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def sizes(self) -> dict[str, int]:
        return {name: file.size for name, file in self.listing().items()}

    def size(self, name: str) -> int | None:
        return None if (file := self.listed(name)) is None else file.size

    def describe(self, name: str) -> File | None:
        """Reads the file itself, and never a mirror."""
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            if not self.remote:
                return describe(Path(self._path(name)))
            with tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
                self._fs.get_file(self._path(name), f"{scratch}/file")
                return describe(Path(scratch, "file"))
        return None

    def holds(self, files: Mapping[str, File]) -> bool:
        sizes = self.sizes()
        return all(sizes.get(name) == file.size for name, file in files.items())

    def read_json(self, name: str, newest_format: int) -> dict[str, Any] | None:
        """A versioned record; None when it is absent or damaged."""
        try:
            record = json.loads(self.read(name) or b"")
        except (ValueError, RecursionError):
            return None
        if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
            return None
        if record["format_version"] > newest_format:
            raise InputError(
                f"{self.uri}/{name} was written by a newer bertsmith. Upgrade bertsmith to use it."
            )
        return record

    def write_json(self, name: str, record: Mapping[str, Any]) -> None:
        self.write(name, (json.dumps(record, indent=1) + "\n").encode())

    def read(self, name: str) -> bytes | None:
        try:
            return bytes(self._fs.cat_file(self._path(name)))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, content: bytes) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "content")
            path.write_bytes(content)
            self.put(path, name)

    def create(self, name: str, content: bytes) -> bool:
        """Write a file unless it exists. Of several writers, exactly one gets True."""
        path, draft = self._path(name), f".{uuid.uuid4().hex}.partial"
        try:
            if self.remote:
                self._fs.pipe_file(path, content, mode="create")
                return True
            self.write(draft, content)
            _link_or_create(self._path(draft), path, content)
            return True
        except FileExistsError:
            # A request that is sent again, after its answer was lost, meets its own file.
            return self.remote and self.read(name) == content
        finally:
            if not self.remote:
                self.remove(draft)

    def put(self, source: Path, name: str, twin: str | Path | None = None) -> None:
        """Copy a file in. Readers see the old file or the new one, never a part.

        `twin` is the path of a file with the same content, whose space it may share.
        """
        if self.remote:
            self._fs.put_file(str(source), self._path(name))
            return
        target = Path(self._path(name))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with suppress(OSError):
                if twin:
                    os.link(twin, partial)
            if not partial.exists():
                shutil.copyfile(source, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def copy(self, name: str, new_name: str) -> None:
        if self.remote:
            self._fs.cp_file(self._path(name), self._path(new_name))
        else:
            self.put(Path(self._path(name)), new_name)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.rm_file(self._path(name))

    def remove_empty_parents(self, name: str, keep: int = 0) -> None:
        """The top `keep` levels stay, since another run may be about to write there."""
        for parent in PurePosixPath(name).parents[: -1 - keep]:
            (self / str(parent)).remove_if_empty()

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            if not self.remote:
                os.rmdir(self._root)

    def remove_all(self) -> None:
        if not self.remote:
            shutil.rmtree(self._root, ignore_errors=True)
        for name in self.sizes():
            self.remove(name)

    def local(self, files: Mapping[str, File]) -> Path:
        """A folder on this machine with these files: this one, or a checked mirror of it."""
        if not self.remote:
            return Path(self._root)
        mirror = _mirror_of(files)
        for name, file in files.items():
            if still_matches(Path(mirror._path(name)), file):
                continue
            with tempfile.TemporaryDirectory() as scratch:
                path = Path(scratch, "file")
                self._fs.get_file(self._path(name), str(path))
                if describe(path) != file:
                    raise BertsmithError(
                        f"{self.uri}/{name} does not match its checksum. Run again. If this "
                        "repeats, run `bertsmith store verify --repair`, and then the command "
                        "that wrote the file."
                    )
                keep_in_mirror(files, name, path)
        return Path(mirror.uri)

    def check_writable(self, title: str, fix: str) -> None:
        probe = f".{uuid.uuid4().hex}.probe"
        try:
            self._fs.pipe_file(self._path(probe), b"probe")
            self.remove(probe)
        except InterruptionError:
            raise
        except (OSError, BertsmithError) as error:
            if is_out_of_space(error):
                self.remove(probe)
                raise full_disk(f"{title} {self.uri}") from error
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            if isinstance(error, FileExistsError):
                cause = "it is not a folder"
            if self.remote and isinstance(error, FileNotFoundError):
                cause = "there is no such bucket"
            raise InputError(f"Cannot write to {title} {self.uri}: {cause}. {fix}") from error


@contextmanager
def workplace(target: Folder) -> Iterator[Path]:
    """An empty folder on this machine for the files of `target`: that folder itself, if local."""
    if target.remote:
        with tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
            folder = Path(scratch, "attempt")
            folder.mkdir()
            yield folder
        return
    folder = Path(target.uri)
    folder.mkdir(parents=True)
    try:
        yield folder
    except BaseException as error:
        full = _ran_out_of_space(error, folder)
        shutil.rmtree(folder, ignore_errors=True)
        if full:
            raise full_disk(folder) from error
        raise


def _ran_out_of_space(error: BaseException, folder: Path) -> bool:
    """NumPy, among others, reports only that a write fell short."""
    with suppress(OSError):
        explained = isinstance(error, InputError) or not isinstance(error, Exception)
        disk = shutil.disk_usage(folder)
        return not explained and disk.free < 2**16 < disk.total
    return False


def keep_in_mirror(files: Mapping[str, File], name: str, checked: Path) -> None:
    mirror = _mirror_of(files)
    mirror.put(checked, name)
    vouch_for(Path(mirror.uri, name), files[name])


def _mirror_of(files: Mapping[str, File]) -> Folder:
    """Where this machine keeps its copy of files from a bucket."""
    return Folder(str(user_cache_path("bertsmith") / "mirror" / digest_of_files(files)))


def _link_or_create(draft: str, path: str, content: bytes) -> None:
    try:
        os.link(draft, path)  # whole from its first moment
    except FileExistsError:
        raise
    except OSError:  # a volume without hard links
        with open(path, "xb") as file:
            file.write(content)


def _listed(details: Mapping[str, Any]) -> Listed:
    modified = details.get("mtime") or 0.0
    seconds = modified.timestamp() if isinstance(modified, datetime) else modified
    return Listed(int(details["size"]), seconds)


def _inside(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        raise InputError(f"A stored record names {name!r}, outside its folder. Delete the record.")
    return name
