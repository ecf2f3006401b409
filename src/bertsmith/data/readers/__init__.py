"""Open a file as rows, judging its format by its content."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bertsmith.data.readers import archives
from bertsmith.data.readers.conll import looks_like_conll, open_conll
from bertsmith.data.readers.delimited import open_delimited
from bertsmith.data.readers.folders import open_folder
from bertsmith.data.readers.json_records import looks_like_json, open_json
from bertsmith.data.readers.lines import FASTTEXT_MARK, is_prose, open_fasttext, open_lines
from bertsmith.data.readers.parquet import open_parquet
from bertsmith.data.readers.text import Text, text_of
from bertsmith.data.readers.workbook import check_extent, is_workbook, open_workbook
from bertsmith.data.table import Source, Table
from bertsmith.errors import InputError
from bertsmith.recipe import Data

_OTHER_KINDS = {
    b"%PDF-": "a PDF document",
    b"{\\rtf": "an RTF document",
    b"<?xml": "XML",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
    b"7z\xbc\xaf": "a 7z archive",
    b"SQLite format": "a database",
    b"\x80\x04\x95": "a pickle, which could run code",
    b"\x80\x05\x95": "a pickle, which could run code",
    b"version https://git-lfs": "a Git LFS pointer, not the data itself",
}
_FORMATS = "Use CSV, TSV, Excel, JSON, Parquet, CoNLL or a folder of text files."


def read_table(path: Path, title: str, data: Data, prose: bool = False) -> Table:
    with opened(path, title, data, prose) as source:
        table = source.whole()
    if not table.numbers:
        raise InputError(f"{title} has no rows. It needs rows of text with their labels.")
    return table


@contextmanager
def opened(path: Path, title: str, data: Data, prose: bool = False) -> Iterator[Source]:
    """With `prose`, a text file that is not plainly a table holds one text a line."""
    if path.is_dir():
        yield open_folder(archives.folder_members(path), title, data.encoding)
        return
    with ExitStack() as stack:
        content = stack.enter_context(archives.decompressed(path, title))
        if archives.is_archive(archives.start_of(content)):
            members = stack.enter_context(archives.archive_members(content, title))
            if "word/document.xml" in members:
                raise InputError(f"{title} is a Word document. {_FORMATS}")
            if not is_workbook(members) and len(members) != 1:
                yield open_folder(members, title, data.encoding)
                return
            if not is_workbook(members):
                [only] = members.values()
                content = stack.enter_context(archives.extracted(only, path.stat().st_size, title))
        yield _open_file(content, title, data, prose)


def _open_file(path: Path, title: str, data: Data, prose: bool) -> Source:
    start = archives.start_of(path)
    for mark, kind in _OTHER_KINDS.items():
        if start.startswith(mark):
            raise InputError(f"{title} is {kind}. {_FORMATS}")
    if start.startswith(b"PAR1"):
        return open_parquet(path, title)
    if start.startswith(b"PK\x03\x04"):
        with archives.archive_members(path, title) as members:
            check_extent(members, title)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return open_workbook(path, title, data)
    text = text_of(path, title, data.encoding)
    source = _open_text(text, data, prose)
    source.manner.append(text.encoding.upper().removesuffix("-SIG"))
    source.warnings += filter(None, [text.doubt])
    return source


def _open_text(text: Text, data: Data, prose: bool) -> Source:
    start = text.head(100_000)
    if not start.strip():
        raise InputError(f"{text.title} is empty. It needs rows of text.")
    match data.format or _layout(text, start, data, prose):
        case "json":
            return open_json(text)
        case "conll":
            return open_conll(text, data)
        case "fasttext":
            return open_fasttext(text)
        case "lines":
            return open_lines(text)
    return open_delimited(text, data)


def _layout(text: Text, start: str, data: Data, prose: bool) -> str:
    if data.separator or data.header is not None or data.skip_rows:
        return "delimited"
    if looks_like_json(start):
        return "json"
    if start.lstrip()[:14].lower().startswith(("<!doctype html", "<html")):
        raise InputError(f"{text.title} is a web page. Use the address of the raw file.")
    if re.match(r'\s*(```|#|//).*\n\s*(\[\s*)?\{\s*"', start):
        raise InputError(f"{text.title} has a line before its JSON that is not JSON. Remove it.")
    if start.lstrip().startswith(FASTTEXT_MARK):
        return "fasttext"
    if looks_like_conll(start):
        return "conll"
    return "lines" if prose and is_prose(text) else "delimited"
