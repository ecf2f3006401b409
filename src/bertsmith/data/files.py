"""Open a file as rows, judging its format by its content."""

import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bertsmith.data.delimited import open_delimited
from bertsmith.data.parquet import open_parquet
from bertsmith.data.records import looks_like_json, open_json
from bertsmith.data.table import Row, Source, Table
from bertsmith.data.text import Text, text_of
from bertsmith.errors import InputError

_OTHER_KINDS = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an old Excel workbook",
    b"%PDF-": "a PDF document",
    b"\xfd7zXZ": "an xz archive",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
    b"version https://git-lfs": "a Git LFS pointer, not the data itself",
}
_FORMATS = "Use CSV, TSV, JSON Lines, Parquet or SQuAD's JSON, gzipped or not."


def read_table(path: Path, title: str, encoding: str | None = None) -> Table:
    with opened(path, title, encoding) as source:
        table = source.whole()
    if not table.numbers:
        raise InputError(f"{title} has no rows. It needs rows of text with their labels.")
    return table


@contextmanager
def opened(path: Path, title: str, encoding: str | None, prose: bool = False) -> Iterator[Source]:
    """With `prose`, a text file holds one text a line, unless it is JSON."""
    with _unpacked(path, title) as content:
        start = _start(content)
        for mark, kind in _OTHER_KINDS.items():
            if start.startswith(mark):
                raise InputError(f"{title} is {kind}. {_FORMATS}")
        if start.startswith(b"PAR1"):
            yield open_parquet(content, title)
        else:
            yield _open_text(text_of(content, title, encoding), prose)


def _open_text(text: Text, prose: bool) -> Source:
    start, title = text.head(100_000), text.title
    if not start.strip():
        raise InputError(f"{title} is empty. It needs rows of text.")
    if looks_like_json(start):
        return open_json(text)
    if prose:
        return _open_lines(text)
    if start.lstrip()[:14].lower().startswith(("<!doctype html", "<html")):
        raise InputError(f"{title} is a web page. Use the address of the raw file.")
    if re.match(r'\s*(```|#|//).*\n\s*\{\s*"', start):
        raise InputError(f"{title} has a line before its JSON that is not JSON. Remove it.")
    return open_delimited(text)


def _open_lines(text: Text) -> Source:
    def rows() -> Iterator[Row]:
        for number, line in enumerate(text.lines(), start=1):
            flaw = text.flaw_in(line)
            yield Row(
                number, [] if flaw else [line.rstrip("\r\n")], flaw and f"row {number}: {flaw}"
            )

    return Source(text.title, ["one text a line"], ["text"], rows, has_header=False)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(64)


@contextmanager
def _unpacked(path: Path, title: str) -> Iterator[Path]:
    if not _start(path).startswith(b"\x1f\x8b"):
        yield path
        return
    with tempfile.NamedTemporaryFile(prefix="bertsmith-") as target:
        try:
            with gzip.open(path) as packed:
                shutil.copyfileobj(packed, target)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{title} is damaged or cut short ({error}). Copy it again.") from None
        target.flush()
        yield Path(target.name)
