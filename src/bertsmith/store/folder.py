"""A local folder or a bucket prefix, behind the same few operations."""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

import fsspec
from platformdirs import user_cache_path

from bertsmith.errors import (
    BertsmithError,
    InputError,
    InterruptionError,
    disk_full_error,
    is_out_of_space,
)
from bertsmith.redaction import has_secret, redact_url
from bertsmith.store.bucket import Bucket, is_bucket
from bertsmith.store.digests import FileDigest, digest_of_files, hash_file, hash_folder

# A stored JSON object, not validated beyond its `format_version`.
JsonRecord = dict[str, Any]
Value = TypeVar("Value")

# For each mirrored file, its inode and modification time when it was last hashed, and that digest.
_mirror_digests: dict[Path, tuple[tuple[int, int], FileDigest]] = {}


def is_remote(location: str) -> bool:
    """A whole address may come from a variable, as in ${DATABASE_URL}."""
    return "://" in location or location.startswith("${")


class FileStat(NamedTuple):
    size: int
    modified: float


class Folder:
    def __init__(self, location: str) -> None:
        self.remote = is_remote(location)
        if not self.remote:
            self.uri = self._root = os.path.abspath(os.path.expanduser(location))
            self._fs = fsspec.filesystem("file", auto_mkdir=True)
        elif is_bucket(location) and not has_secret(location):
            self.uri = location.rstrip("/")
            self._root = self.uri.partition("://")[2]
            self._fs = Bucket(location)
        else:
            shown = redact_url(location)
            raise InputError(
                f"{shown} is neither a folder nor a gs:// or s3:// prefix with no password in it. "
                "Name one."
            )

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.uri}/{_check_relative(name)}")

    def _path(self, name: str) -> str:
        return f"{self._root}/{_check_relative(name)}"

    def exists(self) -> bool:
        return bool(self._fs.exists(self._root))

    def list_files(self) -> dict[str, FileStat]:
        """Every file below this folder. Links to folders are not followed."""
        files, prefix = {}, f"{self._root}/"
        if self.remote:
            with suppress(FileNotFoundError):
                for path, info in self._fs.find(self._root, detail=True).items():
                    if path.startswith(prefix):
                        files[path.removeprefix(prefix)] = _parse_stat(info)
            return files
        # Not fsspec's walk, which gives up on a folder if one of its files has just been renamed.
        for parent, _, names in os.walk(self._root):
            for path in (f"{parent}/{name}" for name in names):
                with suppress(FileNotFoundError):
                    stat = os.stat(path)
                    files[path.removeprefix(prefix)] = FileStat(stat.st_size, stat.st_mtime)
        return files

    def stat(self, name: str) -> FileStat | None:
        try:
            return _parse_stat(self._fs.info(self._path(name)))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def sizes(self) -> dict[str, int]:
        return {name: file.size for name, file in self.list_files().items()}

    def size(self, name: str) -> int | None:
        return file.size if (file := self.stat(name)) else None

    def hash_file(self, name: str) -> FileDigest | None:
        """Hashes the file itself, never its mirror."""
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            if not self.remote:
                return hash_file(Path(self._path(name)))
            with tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
                self._fs.get_file(self._path(name), f"{scratch}/file")
                return hash_file(Path(scratch, "file"))
        return None

    def has_files(self, files: Mapping[str, FileDigest]) -> bool:
        sizes = self.sizes()
        return all(sizes.get(name) == file.size for name, file in files.items())

    def read_json(self, name: str, max_version: int) -> JsonRecord | None:
        """A versioned record; None when it is absent or corrupt."""
        try:
            record = json.loads(self.read(name) or b"")
        except (ValueError, RecursionError):
            return None
        if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
            return None
        if record["format_version"] > max_version:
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
        path, partial = self._path(name), f".{uuid.uuid4().hex}.partial"
        try:
            if self.remote:
                self._fs.pipe_file(path, content, mode="create")
                return True
            self.write(partial, content)
            _link_or_create(self._path(partial), path, content)
            return True
        except FileExistsError:
            # A request that is retried, after its response was lost, finds its own file.
            return self.remote and self.read(name) == content
        finally:
            if not self.remote:
                self.remove(partial)

    def put(self, source: Path, name: str, link_from: str | Path | None = None) -> None:
        """Copy a file in. Readers see the old file or the new one, never a part.

        `link_from` is a file with the same content, which is hard-linked if possible.
        """
        if self.remote:
            self._fs.put_file(str(source), self._path(name))
            return
        target = Path(self._path(name))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with suppress(OSError):
                if link_from:
                    os.link(link_from, partial)
            if not partial.exists():
                shutil.copyfile(source, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def fill(
        self, write: Callable[[Path], Value], mirror: bool = False
    ) -> tuple[Value, dict[str, FileDigest]]:
        """Have `write` fill this new folder: in place, or locally and then by upload."""
        if self.remote:
            with tempfile.TemporaryDirectory(prefix="bertsmith-") as scratch:
                folder = Path(scratch, "attempt")
                folder.mkdir()
                result, files = write(folder), hash_folder(folder)
                for name in files:
                    self.put(folder / name, name)
                    if mirror:
                        _add_to_mirror(files, name, folder / name)
            return result, files
        folder = Path(self.uri)
        folder.mkdir(parents=True)
        try:
            return write(folder), hash_folder(folder)
        except BaseException as error:
            disk_full = _ran_out_of_space(error, folder)
            shutil.rmtree(folder, ignore_errors=True)
            if disk_full:
                raise disk_full_error(folder) from error
            raise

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

    def local_path(self, files: Mapping[str, FileDigest]) -> Path:
        """A folder on this machine with these files: this one, or a verified mirror of it."""
        if not self.remote:
            return Path(self._root)
        mirror = _mirror_folder(files)
        for name, file in files.items():
            if _is_mirrored(Path(mirror._path(name)), file):
                continue
            with tempfile.TemporaryDirectory() as scratch:
                path = Path(scratch, "file")
                self._fs.get_file(self._path(name), str(path))
                if hash_file(path) != file:
                    raise BertsmithError(
                        f"{self.uri}/{name} does not match its checksum. Run again. If this "
                        "repeats, run `bertsmith store verify --repair`, and then the command "
                        "that wrote the file."
                    )
                _add_to_mirror(files, name, path)
        return Path(mirror.uri)

    def check_writable(self, title: str, fix: str) -> None:
        probe = f".{uuid.uuid4().hex}.probe"
        try:
            self._fs.pipe_file(self._path(probe), b"probe")
            overwrites = self.uri.startswith("s3://") and self.create(probe, b"again")
            self.remove(probe)
        except InterruptionError:
            raise
        except (OSError, BertsmithError) as error:
            if is_out_of_space(error):
                self.remove(probe)
                raise disk_full_error(f"{title} {self.uri}") from error
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            if isinstance(error, FileExistsError):
                cause = "it is not a folder"
            if self.remote and isinstance(error, FileNotFoundError):
                cause = "there is no such bucket"
            raise InputError(f"Cannot write to {title} {self.uri}: {cause}. {fix}") from error
        if overwrites:  # two promotions at once would then lose one
            raise InputError(
                f"The server of {title} {self.uri} ignores If-None-Match, so one run could "
                f"overwrite another's files. Upgrade it. Or else: {fix}"
            )


def _ran_out_of_space(error: BaseException, folder: Path) -> bool:
    """NumPy, among others, reports only that a write fell short."""
    with suppress(OSError):
        other_cause = isinstance(error, InputError) or not isinstance(error, Exception)
        disk = shutil.disk_usage(folder)
        return not other_cause and disk.free < 2**16 < disk.total
    return False


def _is_mirrored(path: Path, file: FileDigest) -> bool:
    """A process hashes a file once, and again only if it has been written to or replaced."""
    try:
        stat = path.stat()
    except FileNotFoundError:
        return False
    if stat.st_size != file.size:
        return False
    state, cached = (stat.st_ino, stat.st_mtime_ns), _mirror_digests.get(path)
    if not cached or cached[0] != state:
        cached = _mirror_digests[path] = state, hash_file(path)
    return cached[1] == file


def _add_to_mirror(files: Mapping[str, FileDigest], name: str, source: Path) -> None:
    """`source` was just hashed, so its copy need not be."""
    mirror = _mirror_folder(files)
    mirror.put(source, name)
    path = Path(mirror.uri, name)
    stat = path.stat()
    _mirror_digests[path] = (stat.st_ino, stat.st_mtime_ns), files[name]


def _mirror_folder(files: Mapping[str, FileDigest]) -> Folder:
    """Where this machine keeps its copy of files from a bucket."""
    return Folder(str(user_cache_path("bertsmith") / "mirror" / digest_of_files(files)))


def _link_or_create(partial: str, path: str, content: bytes) -> None:
    try:
        os.link(partial, path)  # atomic: no reader sees a partial file
    except FileExistsError:
        raise
    except OSError:  # a volume without hard links
        with open(path, "xb") as file:
            file.write(content)


def _parse_stat(info: Mapping[str, Any]) -> FileStat:
    modified = info.get("mtime") or 0.0
    if s3_time := info.get("LastModified"):
        # HEAD gives whole seconds, where a listing may give more. One file must have one stat.
        modified = s3_time.replace(microsecond=0)
    seconds = modified.timestamp() if isinstance(modified, datetime) else modified
    return FileStat(int(info["size"]), seconds)


def _check_relative(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        raise InputError(f"A stored record names {name!r}, outside its folder. Delete the record.")
    return name
