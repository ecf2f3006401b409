"""A file as text: its encoding, and its lines."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TextIO

from bertsmith.data.limits import FIELD_CHARACTERS
from bertsmith.errors import InputError

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_BLOCK = 1_000_000
_BAD_BYTE = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class Text:
    path: Path
    title: str
    encoding: str
    # Whether some lines hold bytes that are not in the encoding.
    flawed: bool = False

    def open(self) -> TextIO:
        # newline="" keeps line ends, and unlike str.splitlines does not break at U+0085 or U+2028.
        return self.path.open(encoding=self.encoding, errors="surrogateescape", newline="")

    def head(self, size: int) -> str:
        with self.open() as file:
            return file.read(size)

    def lines(self) -> Iterator[str]:
        with self.open() as file:
            read = partial(file.readline, FIELD_CHARACTERS + 1)
            for number, line in enumerate(iter(read, ""), start=1):
                if len(line) > FIELD_CHARACTERS:
                    raise InputError(
                        f"{self.title}, line {number}: longer than {FIELD_CHARACTERS:,} "
                        "characters, which is the limit. Put each row on a line of its own."
                    )
                yield line

    def flaw_in(self, text: str) -> str | None:
        if self.flawed and _BAD_BYTE.search(text):
            return "it holds bytes that are not UTF-8, unlike the rest of the file. Mend them."
        return None


def text_of(path: Path, title: str, encoding: str | None) -> Text:
    with path.open("rb") as file:
        start = file.read(4)
    marked = next((name for mark, name in _MARKS if start.startswith(mark)), None)
    # Text in a legacy encoding is almost never valid UTF-8, so one setting serves mixed files.
    for name in [marked] if marked else ["utf-8", *filter(None, [encoding])]:
        if not (problem := _why_not(path, name)):
            return Text(path, title, name)
    if marked in (None, "utf-8-sig") and _mostly_utf8(path):
        return Text(path, title, "utf-8-sig", flawed=True)
    raise InputError(
        f"Cannot read {title} as text: {problem}. Save it as UTF-8, or name its encoding: "
        "--set data.encoding=cp1252 is the usual one on Windows."
    )


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, _BLOCK), b"")


def _why_not(path: Path, encoding: str) -> str | None:
    try:
        "".encode(encoding)  # also refuses codecs that are not for text
    except LookupError:
        raise InputError(f"data.encoding: {encoding!r} is not known. Try cp1252.") from None
    decoder, lines = codecs.getincrementaldecoder(encoding)(), 1
    try:
        for block in _blocks(path):
            if "\x00" in (text := decoder.decode(block)):
                return "it holds zero bytes, as UTF-16 and binary files do"
            lines += text.count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return f"line {lines + error.object.count(10, 0, error.start)} is not {encoding}"
    except UnicodeError:
        return f"it is not {encoding}"
    return None


def _mostly_utf8(path: Path) -> bool:
    decoder, good, bad = codecs.getincrementaldecoder("utf-8")("surrogateescape"), 0, 0
    for block in _blocks(path):
        if b"\0" in block:
            return False
        text = decoder.decode(block)
        wrong = len(_BAD_BYTE.findall(text))
        good, bad = good + len(text) - len(text.encode("ascii", "ignore")) - wrong, bad + wrong
    return good >= max(bad, 1)
