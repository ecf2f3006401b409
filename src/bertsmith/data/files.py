"""Read a file as a table, judging its format by its content."""

import codecs
import gzip
import io
import re
import zlib
from pathlib import Path

from bertsmith.data.delimited import read_delimited
from bertsmith.data.records import looks_like_json, read_json
from bertsmith.data.table import Table
from bertsmith.errors import InputError

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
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
    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        try:
            content = gzip.decompress(content)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(
                f"{title} is damaged or cut short ({error}). Copy it again."
            ) from error
    for start, kind in _OTHER_KINDS.items():
        if content.startswith(start):
            raise InputError(f"{title} is {kind}. {_FORMATS}")

    if content.startswith(b"PAR1"):
        table = _read_parquet(content, title)
    else:
        text = decode(content, title, encoding)
        if not text.strip():
            raise InputError(f"{title} is empty. It needs rows of text with their labels.")
        if text.lstrip()[:14].lower().startswith(("<!doctype html", "<html")):
            raise InputError(f"{title} is a web page. Use the address of the raw file.")
        if re.match(r'\s*(```|#|//).*\n\s*\{\s*"', text):
            raise InputError(f"{title} has a line before its JSON that is not JSON. Remove it.")
        table = read_json(text, title) if looks_like_json(text) else read_delimited(text, title)
    if not table.numbers:
        raise InputError(f"{title} has no rows. It needs rows of text with their labels.")
    return table


def decode(content: bytes, title: str, encoding: str | None) -> str:
    marked = next((name for mark, name in _MARKS if content.startswith(mark)), None)
    # Text in a legacy encoding is almost never valid UTF-8, so one setting serves mixed files.
    for name in [marked] if marked else ["utf-8", *filter(None, [encoding])]:
        try:
            text = content.decode(name)
        except LookupError:
            raise InputError(f"data.encoding: {name!r} is not known. Try cp1252.") from None
        except UnicodeError as error:
            problem = f"line {content.count(10, 0, getattr(error, 'start', 0)) + 1} is not {name}"
            continue
        if "\x00" not in text:
            return text
        problem = "it holds zero bytes, as UTF-16 and binary files do"
    raise InputError(
        f"Cannot read {title} as text: {problem}. Save it as UTF-8, or name its encoding: "
        "--set data.encoding=cp1252 is the usual one on Windows."
    )


def _read_parquet(content: bytes, title: str) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        rows = pyarrow.parquet.read_table(io.BytesIO(content))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{title} is damaged or cut short ({error}). Copy it again.") from error
    table = Table(title, rows.to_pydict(), list(range(1, rows.num_rows + 1)))
    if b"huggingface" in (rows.schema.metadata or {}):
        from datasets import ClassLabel, Features

        for name, feature in Features.from_arrow_schema(rows.schema).items():
            if isinstance(feature, ClassLabel):
                table.class_names[name] = list(feature.names)
    return table
