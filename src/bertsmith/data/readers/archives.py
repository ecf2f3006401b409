"""Decompress files, within a size limit, and list the files of a folder or an archive."""

import bz2
import errno
import gzip
import lzma
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from bertsmith.data.limits import MAX_EXPANDED_BYTES, MAX_EXPANSION
from bertsmith.errors import InputError
from bertsmith.runtime.files import SYSTEM_FILE, walk_files

# Each file's name, with its folders, and a way to open it. Names are never used as paths.
Members = dict[str, Callable[[], Any]]

DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_CORRUPTION_ERRORS = (EOFError, UnicodeDecodeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def read_magic(path: Path) -> bytes:
    """Enough of the first bytes to tell the format."""
    with path.open("rb") as file:
        return file.read(512)


@contextmanager
def extract(opener: Callable[[], IO[bytes]], compressed_size: int, title: str) -> Iterator[Path]:
    with tempfile.NamedTemporaryFile(prefix="bertsmith-") as target:
        with explain_corruption(title), opener() as source:
            while block := source.read(2**20):
                target.write(block)
                check_expansion(target.tell(), compressed_size, title)
        target.flush()
        yield Path(target.name)


def exceeds_expansion(size: int, compressed_size: int) -> bool:
    return size > max(MAX_EXPANDED_BYTES, MAX_EXPANSION * compressed_size)


def check_expansion(size: int, compressed_size: int, title: str) -> None:
    if exceeds_expansion(size, compressed_size):
        raise InputError(
            f"{title} expands to more than {MAX_EXPANSION} times its size, which is the limit. "
            "If that is real data, unpack it first, or pass it as a DataFrame."
        )


@contextmanager
def open_archive(path: Path, title: str) -> Iterator[Members]:
    with explain_corruption(title):
        if read_magic(path).startswith(b"PK"):
            with zipfile.ZipFile(path) as zipped:
                files = [entry for entry in zipped.infolist() if not entry.is_dir()]
                if any(entry.flag_bits & 1 for entry in files):
                    raise InputError(f"{title} has a password. Save it without one.")
                check_expansion(sum(entry.file_size for entry in files), path.stat().st_size, title)
                yield _drop_system_files({x.filename: partial(zipped.open, x) for x in files})
        else:
            with tarfile.open(path, "r:") as tar:
                entries = [entry for entry in tar if entry.isfile()]
                check_expansion(sum(entry.size for entry in entries), path.stat().st_size, title)
                yield _drop_system_files({x.name: partial(tar.extractfile, x) for x in entries})


def list_folder(folder: Path) -> Members:
    return {name: partial(path.open, "rb") for name, path in walk_files(folder).items()}


def _drop_system_files(members: Members) -> Members:
    return {name: members[name] for name in sorted(members) if not SYSTEM_FILE.search(name)}


@contextmanager
def explain_corruption(title: str, *errors: type[Exception]) -> Iterator[None]:
    """`errors` are those of another library that also mean a corrupt file."""
    errors += (*_CORRUPTION_ERRORS, tarfile.TarError, NotImplementedError, OSError)
    try:
        yield
    except errors as error:
        # gzip and bz2 set no errno, and a zip's bad offset fails a seek. Others are the disk's.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise InputError(f"{title} is damaged or truncated ({error}). Copy it again.") from None
