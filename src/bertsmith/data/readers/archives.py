"""Unpack compressed files, within a limit, and list the files of a folder or an archive."""

import bz2
import errno
import gzip
import lzma
import os
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from bertsmith.data.limits import EXPANDED_BYTES, EXPANSION
from bertsmith.errors import InputError

# Each file's name, with its folders, and a way to open it. Names are never used as paths.
Members = dict[str, Callable[[], Any]]

_COMPRESSED: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_DAMAGE = (EOFError, UnicodeDecodeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_LITTER = re.compile(r"(^|/)(\.[^/.]|__MACOSX/|Thumbs\.db$|desktop\.ini$)")


def start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


@contextmanager
def decompressed(path: Path, title: str) -> Iterator[Path]:
    opener = next((x for mark, x in _COMPRESSED.items() if re.match(mark, start_of(path))), None)
    if opener is None:
        yield path
        return
    with extracted(partial(opener, path), path.stat().st_size, title) as content:
        yield content


@contextmanager
def extracted(open_packed: Callable[[], IO[bytes]], packed: int, title: str) -> Iterator[Path]:
    with tempfile.NamedTemporaryFile(prefix="bertsmith-") as target:
        with _damage_explained(title), open_packed() as source:
            while block := source.read(2**20):
                target.write(block)
                check_expansion(target.tell(), packed, title)
        target.flush()
        yield Path(target.name)


def check_expansion(size: int, packed: int, title: str) -> None:
    if size > max(EXPANDED_BYTES, EXPANSION * packed):
        raise InputError(
            f"{title} expands to more than {EXPANSION} times its size, which is the limit. "
            "If that is real data, unpack it first."
        )


def is_archive(start: bytes) -> bool:
    return start.startswith(b"PK\x03\x04") or start[257:262] == b"ustar"


@contextmanager
def archive_members(path: Path, title: str) -> Iterator[Members]:
    with _damage_explained(title):
        if start_of(path).startswith(b"PK"):
            with zipfile.ZipFile(path) as zipped:
                files = [each for each in zipped.infolist() if not each.is_dir()]
                if any(each.flag_bits & 1 for each in files):
                    raise InputError(f"{title} has a password. Save it without one.")
                check_expansion(sum(each.file_size for each in files), path.stat().st_size, title)
                yield _tidied({each.filename: partial(zipped.open, each) for each in files})
        else:
            with tarfile.open(path, "r:") as tar:
                entries = [each for each in tar if each.isfile()]
                check_expansion(sum(each.size for each in entries), path.stat().st_size, title)
                yield _tidied({each.name: partial(tar.extractfile, each) for each in entries})


def folder_members(folder: Path) -> Members:
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    named = {path.relative_to(folder).as_posix(): path for path in paths if path.is_file()}
    return _tidied({name: partial(path.open, "rb") for name, path in named.items()})


def pack_folder(folder: Path, target: Path, leave_out: Callable[[str], bool]) -> None:
    """As one file that depends only on the names and contents."""
    with zipfile.ZipFile(target, "w") as zipped:
        for name, open_member in folder_members(folder).items():
            if leave_out(str(folder / name)):
                continue
            with open_member() as file:
                zipped.writestr(zipfile.ZipInfo(f"folder/{name}"), file.read())


def _tidied(members: Members) -> Members:
    return {name: members[name] for name in sorted(members) if not _LITTER.search(name)}


@contextmanager
def _damage_explained(title: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, tarfile.TarError, NotImplementedError, OSError) as error:
        # gzip and bz2 give no number, and a zip's bad offset fails a seek. Others are the disk's.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise InputError(f"{title} is damaged or cut short ({error}). Copy it again.") from None
