"""A local folder or a bucket prefix, behind the same few operations."""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec
from platformdirs import user_cache_path

from bertsmith.errors import BertsmithError, InputError
from bertsmith.store.digests import File, describe, digest_of_files


def is_remote(location: str) -> bool:
    return "://" in location


def bucket_filesystem() -> Any:
    # Listings are never cached: other machines write to the same bucket.
    options: dict[str, Any] = {"use_listings_cache": False}
    if emulator := os.environ.get("STORAGE_EMULATOR_HOST"):
        options |= {"token": "anon", "endpoint_url": emulator}
    return fsspec.filesystem("gs", **options)


class Folder:
    def __init__(self, location: str) -> None:
        self.remote = is_remote(location)
        if not self.remote:
            self.uri = self._root = os.path.abspath(os.path.expanduser(location))
            self._fs = fsspec.filesystem("file", auto_mkdir=True)
        elif location.startswith("gs://"):
            self.uri = location.rstrip("/")
            self._root = self.uri.removeprefix("gs://")
            self._fs = bucket_filesystem()
        else:
            raise InputError(f"{location} is neither a folder nor a gs:// prefix. Name one.")

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.uri}/{_inside(name)}")

    def _path(self, name: str) -> str:
        return f"{self._root}/{_inside(name)}"

    def sizes(self) -> dict[str, int]:
        """The size of every file below this folder."""
        try:
            found = self._fs.find(self._root, detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        prefix = f"{self._root}/"
        return {
            path.removeprefix(prefix): int(details["size"])
            for path, details in found.items()
            if path.startswith(prefix)
        }

    def size(self, name: str) -> int | None:
        try:
            return int(self._fs.info(self._path(name))["size"])
        except (FileNotFoundError, NotADirectoryError):
            return None

    def holds(self, files: Mapping[str, File]) -> bool:
        sizes = self.sizes()
        return all(sizes.get(name) == file.size for name, file in files.items())

    def read_json(self, name: str, newest_format: int) -> dict[str, Any] | None:
        """A versioned record; None when it is absent or damaged."""
        try:
            record = json.loads(self.read(name) or b"")
        except ValueError:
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

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.rm_file(self._path(name))

    def remove_empty_parents(self, name: str) -> None:
        with suppress(OSError):
            for parent in () if self.remote else PurePosixPath(name).parents[:-1]:
                os.rmdir(self._path(str(parent)))

    def remove_all(self) -> None:
        if not self.remote:
            shutil.rmtree(self._root, ignore_errors=True)
        for name in self.sizes():
            self.remove(name)

    def local(self, files: Mapping[str, File]) -> Path:
        """A folder on this machine with these files: this one, or a checked mirror of it."""
        if not self.remote:
            return Path(self._root)
        mirror = mirror_of(files)
        for name, file in files.items():
            if mirror.size(name) == file.size:
                continue
            with tempfile.TemporaryDirectory() as scratch:
                path = Path(scratch, "file")
                self._fs.get_file(self._path(name), str(path))
                if describe(path) != file:
                    raise BertsmithError(
                        f"{self.uri}/{name} does not match its checksum. Run again; if this "
                        "repeats, delete that file and it will be rebuilt."
                    )
                mirror.put(path, name)
        return Path(mirror.uri)

    def check_writable(self, title: str, fix: str) -> None:
        probe = f".{uuid.uuid4().hex}.probe"
        try:
            self._fs.pipe_file(self._path(probe), b"probe")
            self.remove(probe)
        except Exception as error:  # a bucket client has many kinds of its own
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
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
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def mirror_of(files: Mapping[str, File]) -> Folder:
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


def _inside(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise InputError(f"A stored record names {name!r}, outside its folder. Delete the record.")
    return name
