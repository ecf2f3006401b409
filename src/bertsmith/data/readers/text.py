"""A file as text: its encoding, and its lines."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

from bertsmith.data.limits import FIELD_CHARACTERS
from bertsmith.data.readers.encodings import likely_encodings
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
    # A warning, when the encoding is a guess.
    doubt: str | None = None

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
                # Joined files bring their marks along, and DOS ends a file with Ctrl-Z.
                yield line.lstrip("\ufeff").rstrip("\x1a") or "\n"

    def flaw_in(self, text: str) -> str | None:
        if self.flawed and _BAD_BYTE.search(text):
            return "it holds bytes that are not UTF-8, unlike the rest of the file. Mend them."
        return None


def text_of(path: Path, title: str, encoding: str | None) -> Text:
    with path.open("rb") as file:
        marked = _marked(file.read(4000))
    # Text in a legacy encoding is almost never valid UTF-8, so one setting serves mixed files.
    for name in [marked] if marked else ["utf-8", *filter(None, [encoding])]:
        if not (problem := _why_not(path, name)):
            return Text(path, title, name)
    if marked in (None, "utf-8-sig") and not encoding:
        if _mostly_utf8(path):
            return Text(path, title, "utf-8-sig", flawed=True)
        if "zero bytes" not in str(problem):
            guess, doubt = _guess(_blocks(path), title)
            if not (problem := _why_not(path, guess)):
                return Text(path, title, guess, doubt=doubt)
    raise InputError(
        f"Cannot read {title} as text: {problem}. Save it as UTF-8, or name its encoding: "
        "--set data.encoding=cp1252 is the usual one on Windows."
    )


def decoded_together(
    contents: Callable[[], Iterator[bytes]], title: str, encoding: str | None, warnings: list[str]
) -> Iterator[str | None]:
    """Many small files, of which those that are not Unicode share an encoding. None: not text."""

    def decode(content: bytes, name: str) -> str | None:
        try:
            text = content.decode(_marked(content[:4000]) or name)
        except UnicodeError:
            return None
        return None if "\0" in text or len(content) > FIELD_CHARACTERS else text

    for content in contents():
        if (text := decode(content, "utf-8")) is None and b"\0" not in content:
            if not encoding:
                legacy = (x for x in contents() if decode(x, "utf-8") is None and b"\0" not in x)
                encoding, doubt = _guess(legacy, title)
                warnings.append(doubt)
            text = decode(content, _known(encoding))
        yield text


def _marked(start: bytes) -> str | None:
    """By a byte-order mark, or by the zero beside each space and digit of UTF-16."""
    even, odd = start[::2].count(0), start[1::2].count(0)
    unmarked = None
    if max(even, odd) > max(len(start) / 40, 10 * min(even, odd)):
        unmarked = "utf-16-le" if odd > even else "utf-16-be"
    return next((name for mark, name in _MARKS if start.startswith(mark)), unmarked)


def _guess(blocks: Iterable[bytes], title: str) -> tuple[str, str]:
    """A legacy encoding, and a warning that shows what it makes of the text."""
    lines = (line for block in blocks for line in block.splitlines() if not line.isascii())
    sample = b"\n".join(line for line in islice(lines, 500) if len(line) < 100_000)
    first = re.search(rb"[^\s,;]{0,12}[\x80-\xff][^\s,;]{0,12}", sample)
    likely = likely_encodings(sample) if first else []
    if not first or len(likely) != 1:
        word = first[0] if first else b""
        rivals = likely or ["cp1252", "cp1251"]
        readings = " or ".join(f"{x} ({word.decode(x, 'replace')!r})" for x in rivals)
        raise InputError(
            f"{title} is not UTF-8, and could be {readings}. Save it as UTF-8, or name its "
            "encoding with --set data.encoding=NAME."
        )
    return likely[0], (
        f"the file is not UTF-8, and is read as {likely[0]}, which gives "
        f"{first[0].decode(likely[0], 'ignore')!r}. If that is wrong, set data.encoding."
    )


def _known(encoding: str) -> str:
    try:
        "a".encode(encoding)  # also refuses codecs that are not for text
    except LookupError:
        raise InputError(f"data.encoding: {encoding!r} is not known. Try cp1252.") from None
    return encoding


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, _BLOCK), b"")


def _why_not(path: Path, encoding: str) -> str | None:
    decoder, lines = codecs.getincrementaldecoder(_known(encoding))(), 1
    try:
        for block in _blocks(path):
            if 100 * (text := decoder.decode(block)).count("\0") > len(text):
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
