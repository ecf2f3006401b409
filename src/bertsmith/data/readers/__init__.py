"""Open a file as rows, detecting its format from its content."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from bertsmith.data.column_names import sheet_columns
from bertsmith.data.readers import archives, delimited
from bertsmith.data.readers.conll import has_token_lines, looks_like_conll, open_conll
from bertsmith.data.readers.folders import open_folder
from bertsmith.data.readers.json_records import looks_like_json, open_json
from bertsmith.data.readers.parquet import open_parquet
from bertsmith.data.readers.text import ENCODING_HINT, TextFile, choose_encoding
from bertsmith.data.readers.workbook import check_sheet_size, is_workbook, open_workbook
from bertsmith.data.table import KNOWN_SHAPES, Table, TableReader, unknown_shape_error
from bertsmith.data.writers import unescape_formula
from bertsmith.errors import InputError
from bertsmith.recipe import Data

_UNSUPPORTED_FORMATS = {
    b"%PDF-": "a PDF document",
    b"{\\rtf": "an RTF document",
    b"<?xml": "XML",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
    b"7z\xbc\xaf": "a 7z archive",
    b"SQLite format": "a database, which is read as sqlite:///PATH with data.query",
    b"ARROW1": "an Arrow file",
    b"\xff\xff\xff\xff": "an Arrow stream, which datasets.Dataset.from_file opens",
    b"Obj\x01": "an Avro file",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"\x80\x04\x95": "a pickle, which could run code",
    b"\x80\x05\x95": "a pickle, which could run code",
    b"version https://git-lfs": "a Git LFS pointer, not the data itself",
}
_ZIP = b"PK\x03\x04"
# Text formats that would otherwise pass for a table, by how they begin.
_UNSUPPORTED_TEXT = {
    r"(?is)(\s*%[^\n]*\n)*\s*@relation\s.*@attribute\s": "Weka's ARFF",
    r"(?s)\s*<([\w:-]+)[^<>\n]*>\s*<[\w:-]+[ >].*</[\w:-]+>": "XML",
    r"(?i)(\s*--[^\n]*\n)*\s*(create table \S+ ?\(|insert into \S+ (\(|values))": "a SQL dump",
}


def read_table(path: Path, title: str, data: Data, prose: bool = False) -> Table:
    with open_table(path, title, data, prose) as reader:
        table = reader.read_all()
    if not table.row_numbers:
        raise InputError(f"{title} has no rows. It needs rows of text with their labels.")
    if sheet_columns(table.columns):
        table.columns = {name: list(map(unescape_formula, x)) for name, x in table.columns.items()}
    return table


@contextmanager
def open_table(path: Path, title: str, data: Data, prose: bool = False) -> Iterator[TableReader]:
    """With `prose`, a text file that is not clearly a table holds one text a line."""
    if path.is_dir():
        yield open_folder(archives.list_folder(path), title, data.encoding)
        return
    with ExitStack() as stack:
        content, head, size = path, archives.read_magic(path), path.stat().st_size
        for magic, opener in archives.DECOMPRESSORS.items():
            if re.match(magic, head):
                content = stack.enter_context(archives.extract(partial(opener, path), size, title))
        head = archives.read_magic(content)
        if head.startswith(_ZIP) or head[257:262] == b"ustar":
            members = stack.enter_context(archives.open_archive(content, title))
            if "word/document.xml" in members:
                raise InputError(f"{title} is a Word document. {KNOWN_SHAPES}")
            if not is_workbook(members):
                if len(members) != 1:
                    yield open_folder(members, title, data.encoding)
                    return
                [member] = members.values()
                content = stack.enter_context(archives.extract(member, size, title))
        yield _open_file(content, title, data, prose)


def _open_file(path: Path, title: str, data: Data, prose: bool) -> TableReader:
    head = archives.read_magic(path)
    for magic, kind in _UNSUPPORTED_FORMATS.items():
        if head.startswith(magic):
            raise InputError(f"{title} is {kind}. {KNOWN_SHAPES}")
    if head.startswith(b"PAR1"):
        return open_parquet(path, title)
    if head.startswith(_ZIP):
        with archives.open_archive(path, title) as members:
            check_sheet_size(members, title)
    if head.startswith((_ZIP, b"\xd0\xcf\x11\xe0")):
        return open_workbook(path, title, data)
    with path.open("rb") as file:
        encoding, warning = choose_encoding(file, title, data.encoding)
    reader = _open_text(TextFile(path, title, encoding), data, prose)
    reader.read_as.append(encoding.upper().removesuffix("-SIG"))
    reader.warnings += filter(None, [warning])
    return reader


def _open_text(text: TextFile, data: Data, prose: bool) -> TableReader:
    head = text.head(100_000)
    if 100 * head.count("\0") > len(head):
        raise InputError(f"Cannot read {text.title} as text: it holds zero bytes. {ENCODING_HINT}")
    if "\x1b$" in head:  # valid ASCII, but they switch to another character set
        raise InputError(
            f"{text.title} has ISO 2022's escapes. Try --set data.encoding=iso2022_jp."
        )
    if not head.strip():
        raise InputError(f"{text.title} is empty. It needs rows of text.")
    match data.format or _detect_format(text, head, data, prose):
        case "json":
            return open_json(text)
        case "conll":
            return open_conll(text, data)
        case "fasttext":
            return delimited.open_fasttext(text)
        case "lines":
            return delimited.open_lines(text)
    return delimited.open_delimited(text, data)


def _detect_format(text: TextFile, head: str, data: Data, prose: bool) -> str:
    if data.separator or data.header is not None or data.skip_rows:
        return "delimited"
    if looks_like_json(head):
        return "json"
    if head.lstrip()[:14].lower().startswith(("<!doctype html", "<html")):
        raise InputError(f"{text.title} is a web page. Use the address of the raw file.")
    if re.match(r'\s*(```|#|//).*\n\s*(\[\s*)?\{\s*"', head):
        raise InputError(f"{text.title} has a line before its JSON that is not JSON. Remove it.")
    for pattern, kind in _UNSUPPORTED_TEXT.items():
        if not prose and re.match(pattern, head[:10_000]):
            raise unknown_shape_error(text.title, f"it is {kind}")
    if head.lstrip().startswith(delimited.FASTTEXT_PREFIX):
        return "fasttext"
    if looks_like_conll(head):
        return "conll"
    if not prose and has_token_lines(head):
        hint = "Part-of-speech tags are no entities. For a table, set data.format=delimited."
        raise unknown_shape_error(text.title, "it has a token a line, but no IOB tags", hint)
    return "lines" if prose and delimited.is_prose(text) else "delimited"
