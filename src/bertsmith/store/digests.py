"""Content digests, which stand for files in every cache key."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel


class FileDigest(BaseModel, frozen=True):
    size: int
    sha256: str


# For each path, its inode and modification time when it was last hashed, and that digest.
_digest_cache: dict[Path, tuple[tuple[int, int], FileDigest]] = {}


def hash_file(path: Path) -> FileDigest:
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        return FileDigest(size=file.tell(), sha256=sha256)


def matches_digest(path: Path, file: FileDigest) -> bool:
    """A process hashes a file once, and again only if it has been written to or replaced."""
    try:
        stat = path.stat()
    except FileNotFoundError:
        return False
    if stat.st_size != file.size:
        return False
    state, cached = (stat.st_ino, stat.st_mtime_ns), _digest_cache.get(path)
    if not cached or cached[0] != state:
        cached = _digest_cache[path] = state, hash_file(path)
    return cached[1] == file


def cache_digest(path: Path, file: FileDigest) -> None:
    """For a fresh copy of a file that was just hashed, so that it is not read again."""
    stat = path.stat()
    _digest_cache[path] = (stat.st_ino, stat.st_mtime_ns), file


def hash_folder(folder: Path) -> dict[str, FileDigest]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): hash_file(path) for path in paths}


def digest_of_values(values: object) -> str:
    text = json.dumps(values, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def digest_of_files(files: Mapping[str, FileDigest]) -> str:
    return digest_of_values({name: file.sha256 for name, file in files.items()})
