"""Files in a bucket or on any other file system that fsspec knows."""

import base64
import glob
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import fsspec

from bertsmith.errors import BertsmithError, InputError, is_out_of_space
from bertsmith.redaction import redact_url, remove_password
from bertsmith.sources.base import Exclude, Source, exclude_nothing
from bertsmith.sources.retry import IncompleteDownloadError, is_transient
from bertsmith.sources.snapshot import SourceFile
from bertsmith.store.bucket import CREDENTIALS_HINTS, address_protocols, open_filesystem

# What changes with an object's content: in Cloud Storage, in S3 and in Azure. A file with none of
# these is downloaded on each run, since an edit can keep its size and its time.
_VERSION_KEYS = ("md5Hash", "generation", "ETag", "etag")


class FsspecSource(Source):
    prefixes = ("gs://", "s3://", "az://")
    syntax = "gs://, s3://, az:// or another fsspec address"

    @classmethod
    def recognises(cls, address: str) -> bool:
        protocols = address_protocols(address)
        is_ours = protocols[:1] in (["http"], ["https"], ["hf"])  # those have their own sources
        return bool(protocols) and not is_ours and {*protocols} <= {*fsspec.available_protocols()}

    @property
    def is_glob_or_folder(self) -> bool:
        return glob.has_magic(self.address)

    def list_files(self, split: str, exclude: Exclude = exclude_nothing) -> list[SourceFile]:
        return remote_files(self.address, exclude)


def remote_files(pattern: str, exclude: Exclude = exclude_nothing) -> list[SourceFile]:
    with _explain_errors(pattern):
        filesystem, path = open_filesystem(pattern)
        if glob.has_magic(path):
            objects = filesystem.glob(path, detail=True)
        else:
            objects = {path: filesystem.info(path)}
    files, protocol = [], pattern.partition("://")[0]
    for path, info in sorted(objects.items()):
        if info["type"] == "file" and not exclude(name := f"{protocol}://{path}"):
            version = next(filter(None, map(info.get, _VERSION_KEYS)), None)
            download = partial(_download, filesystem, pattern, path, info)
            files.append(SourceFile(name, version and f"{info['size']} {version}", download))
    if not files:
        raise InputError(
            f"There is no file at {redact_url(pattern)}. Name an object, or a glob of objects "
            "such as FOLDER/*."
        )
    return files


def _download(filesystem: Any, address: str, path: str, info: dict[str, Any], target: Path) -> None:
    with _explain_errors(address):
        filesystem.get_file(path, str(target))
    if info.get("contentEncoding") == "gzip":
        return  # decompressed in transit, which checks it; `info` describes the compressed bytes
    intact = info["size"] is None or target.stat().st_size == int(info["size"])
    if intact and (expected := info.get("md5Hash")):  # only Cloud Storage has it, and not always
        with target.open("rb") as file:
            md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).digest()
        intact = base64.b64decode(expected) == md5
    if not intact:
        raise IncompleteDownloadError(f"{path} arrived with the wrong size or checksum")


@contextmanager
def _explain_errors(address: str) -> Iterator[None]:
    """Each file system has its own error types. Those that `with_retries` knows pass through."""
    try:
        yield
    except (BertsmithError, FileNotFoundError):
        raise
    except Exception as error:
        if address.startswith("gs://") or is_transient(error) or is_out_of_space(error):
            raise
        cause = (str(error).splitlines() or [type(error).__name__])[0].rstrip(".")
        fix = CREDENTIALS_HINTS.get(address_protocols(address)[-1], "Check the address.")
        message = f"Cannot get {redact_url(address)}: {remove_password(cause, address)}. {fix}"
        raise InputError(message) from None
