"""Content digests, which stand for files in every cache key."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel


class FileDigest(BaseModel, frozen=True):
    size: int
    sha256: str


def hash_file(path: Path) -> FileDigest:
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        return FileDigest(size=file.tell(), sha256=sha256)


def hash_folder(folder: Path) -> dict[str, FileDigest]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): hash_file(path) for path in paths}


def digest_of_values(values: object) -> str:
    text = json.dumps(values, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def digest_of_files(files: Mapping[str, FileDigest]) -> str:
    return digest_of_values({name: file.sha256 for name, file in files.items()})
