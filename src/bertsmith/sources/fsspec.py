"""Objects in a Cloud Storage bucket, fingerprinted by their size and MD5."""

import base64
import glob
import hashlib
from functools import partial
from pathlib import Path
from typing import Any

from bertsmith.errors import InputError
from bertsmith.sources.base import Exclude, Source, exclude_nothing
from bertsmith.sources.retry import IncompleteDownloadError
from bertsmith.sources.snapshot import SourceFile
from bertsmith.store.bucket import bucket_filesystem


class BucketSource(Source):
    prefixes = ("gs://",)
    syntax = "gs://"

    @property
    def is_glob_or_folder(self) -> bool:
        return glob.has_magic(self.address)

    def list_files(self, split: str, exclude: Exclude = exclude_nothing) -> list[SourceFile]:
        return bucket_files(self.address, exclude)


def bucket_files(pattern: str, exclude: Exclude = exclude_nothing) -> list[SourceFile]:
    filesystem = bucket_filesystem()
    if glob.has_magic(pattern):
        objects = filesystem.glob(pattern, detail=True)
    else:
        objects = {pattern.removeprefix("gs://"): filesystem.info(pattern)}
    files = []
    for path, info in sorted(objects.items()):
        if info["type"] == "file" and not exclude(f"gs://{path}"):
            fingerprint = f"{info['size']} {info.get('md5Hash') or info.get('generation')}"
            files.append(SourceFile(f"gs://{path}", fingerprint, partial(_download, path, info)))
    if not files:
        raise InputError(f"There is no file at {pattern}. Name an object, or a glob of objects.")
    return files


def _download(path: str, info: dict[str, Any], target: Path) -> None:
    bucket_filesystem().get_file(path, str(target))
    if info.get("contentEncoding") == "gzip":
        return  # decompressed in transit, which checks it; `info` describes the compressed bytes
    with target.open("rb") as file:
        md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).digest()
    expected = info.get("md5Hash")  # composite objects have none
    wrong_md5 = expected and base64.b64decode(expected) != md5
    if wrong_md5 or target.stat().st_size != int(info["size"]):
        raise IncompleteDownloadError(f"gs://{path} arrived with the wrong size or checksum")
