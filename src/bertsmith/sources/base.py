"""The places that files come from: this machine, a web server, a bucket and the hub."""

import base64
import glob
import hashlib
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bertsmith.errors import InputError, did_you_mean
from bertsmith.redaction import shown
from bertsmith.runtime import environment
from bertsmith.sources.retry import CutOffError
from bertsmith.store.bucket import bucket_filesystem

TIMEOUT_SECONDS = 30
# The hub's own branches, whose slashes start no path.
SPECIAL_REVISION = re.compile(r"@refs/(convert/\w+|pr/\d+)")


@dataclass(frozen=True)
class SourceFile:
    name: str
    # Changes whenever the content does. None when the source cannot promise that.
    version: str | None
    save: Callable[[Path], object]


def local_paths(pattern: str, leave_out: Callable[[str], bool] = lambda _: False) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.is_dir():
        return [path]
    # A file that exists wins over reading its name as a glob: `export [1].csv`.
    matches = [str(path)] if path.exists() else glob.glob(_globbed(path), recursive=True)
    paths = sorted(
        Path(match) for match in matches if not (os.path.isdir(match) or leave_out(match))
    )
    if not paths:
        beside = os.listdir(path.parent) if path.parent.is_dir() else []
        advice = did_you_mean(path.name, beside) or " Check the path."
        raise InputError(f"There is no file at {pattern}.{advice}")
    for found in paths:
        if not found.is_file() or not os.access(found, os.R_OK):
            raise InputError(f"{found} is not a file that you may read. Check its permissions.")
    return paths


def _globbed(path: Path) -> str:
    """Folders that exist are taken literally, whatever brackets their names hold."""
    folder = next(parent for parent in path.parents if parent.is_dir())
    return os.path.join(glob.escape(str(folder)), path.relative_to(folder))


def web_file(url: str) -> SourceFile:
    with _get(url) as response:
        response.raise_for_status()
        # A weak tag or a date can stay the same over an edit.
        tag = response.headers.get("ETag", "W/")
    return SourceFile(shown(url), None if tag.startswith("W/") else tag, partial(_save_web, url))


def _get(url: str) -> Any:
    import httpx

    headers = {"Accept-Encoding": "identity"}
    try:
        httpx.URL(url)
    except httpx.InvalidURL as error:
        raise InputError(f"{shown(url)} is not a valid address: {error}.") from None
    scheme = url.partition(":")[0]
    proxy = environment.secret(f"{scheme}_proxy", f"{scheme.upper()}_PROXY")
    return httpx.stream(
        "GET", url, headers=headers, proxy=proxy, follow_redirects=True, timeout=TIMEOUT_SECONDS
    )


def _save_web(url: str, target: Path) -> None:
    def fetch() -> tuple[bool, bytes]:
        digest = hashlib.sha256()
        with _get(url) as response, target.open("wb") as file:
            response.raise_for_status()
            for chunk in response.iter_bytes():
                file.write(chunk)
                digest.update(chunk)
        framed = "Content-Length" in response.headers or "Transfer-Encoding" in response.headers
        return framed, digest.digest()

    # httpx raises when a framed body ends early. With no framing, only a second copy can tell.
    framed, digest = fetch()
    if not framed and fetch()[1] != digest:
        raise CutOffError("two downloads differed, and the server gives no length")


def bucket_files(
    pattern: str, leave_out: Callable[[str], bool] = lambda _: False
) -> list[SourceFile]:
    filesystem = bucket_filesystem()
    if glob.has_magic(pattern):
        found = filesystem.glob(pattern, detail=True)
    else:
        found = {pattern.removeprefix("gs://"): filesystem.info(pattern)}
    files = [
        SourceFile(f"gs://{path}", _object_version(info), partial(_save_object, path, info))
        for path, info in sorted(found.items())
        if info["type"] == "file" and not leave_out(f"gs://{path}")
    ]
    if not files:
        raise InputError(f"There is no file at {pattern}. Name an object, or a glob of objects.")
    return files


def _object_version(info: dict[str, Any]) -> str:
    return f"{info['size']} {info.get('md5Hash') or info.get('generation')}"


def _save_object(path: str, info: dict[str, Any], target: Path) -> None:
    bucket_filesystem().get_file(path, str(target))
    if info.get("contentEncoding") == "gzip":
        return  # unpacked on the way, which checks it; the listing describes the packed bytes
    with target.open("rb") as file:
        md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).digest()
    expected = info.get("md5Hash")  # composite objects have none
    if target.stat().st_size != int(info["size"]) or (
        expected and base64.b64decode(expected) != md5
    ):
        raise CutOffError(f"gs://{path} did not arrive whole")


def hub_files(repository: str, kind: str) -> list[SourceFile]:
    """A hub repository's files at one commit. `repository` is OWNER/NAME[@REVISION]."""
    from huggingface_hub import HfApi

    name, _, revision = repository.partition("@")
    if not re.fullmatch(r"(\w([\w.-]*\w)?/)?\w([\w.-]*\w)?", name) or re.search(r"--|\.\.", name):
        raise InputError(f"{repository} is neither a folder nor a hub id. Check its spelling.")
    revision = revision.replace("%2F", "/")
    token = environment.secret("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
    api = HfApi(endpoint=environment.get("HF_ENDPOINT") or None, token=token)
    info = api.repo_info(name, repo_type=kind, revision=revision or None, timeout=TIMEOUT_SECONDS)

    def save(file: str, target: Path) -> None:
        fetched = api.hf_hub_download(name, file, repo_type=kind, revision=info.sha)
        shutil.copyfile(str(fetched), target)

    names = sorted(sibling.rfilename for sibling in getattr(info, "siblings", None) or [])
    return [SourceFile(file, info.sha, partial(save, file)) for file in names]
