"""Decode a file's bytes and read its lines."""

import codecs
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, TextIO

from charset_normalizer import from_bytes

from bertsmith.data.limits import MAX_FIELD_CHARS
from bertsmith.errors import InputError

_SAMPLE_BYTES = 2**18
# charset-normalizer's own default for a text that is too messy to be one.
_MAX_CHAOS = 0.2
ENCODING_HINT = "Save it as UTF-8, or name its encoding, as in --set data.encoding=cp1252."


@dataclass(frozen=True)
class TextFile:
    path: Path
    title: str
    encoding: str

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        # newline="" keeps line ends, and unlike str.splitlines does not break at U+0085 or U+2028.
        with self.path.open(encoding=self.encoding, errors="surrogateescape", newline="") as file:
            try:
                if file.read(1) != "\ufeff":
                    file.seek(0)
                yield file
            except UnicodeError:  # surrogateescape does not cover UTF-16 and UTF-32
                raise InputError(f"{self.title} is not {self.encoding}. {ENCODING_HINT}") from None

    def head(self, size: int) -> str:
        with self.open() as file:
            return file.read(size)

    def lines(self) -> Iterator[str]:
        with self.open() as file:
            read = partial(file.readline, MAX_FIELD_CHARS + 1)
            for number, line in enumerate(iter(read, ""), start=1):
                if len(line) > MAX_FIELD_CHARS:
                    raise InputError(
                        f"{self.title}, line {number}: longer than {MAX_FIELD_CHARS:,} "
                        "characters, which is the limit. Put each row on a line of its own."
                    )
                # Concatenated files keep their byte-order marks, and DOS ends a file with Ctrl-Z.
                yield line.lstrip("\ufeff").rstrip("\x1a") or "\n"

    def decoding_error(self, text: str) -> str | None:
        """Why a part of this file is unusable, if it holds bytes outside the encoding."""
        try:
            text.encode()  # fails on the surrogates that stand for those bytes
        except UnicodeEncodeError:
            return f"it holds bytes that are not {self.encoding}. Fix them, or set data.encoding."
        return None


def choose_encoding(file: IO[bytes], title: str, encoding: str | None) -> tuple[str, str | None]:
    """`data.encoding` if it is set, else the detected one. A guess comes with a warning."""
    if encoding:
        try:
            "a".encode(encoding)  # also refuses codecs that are not for text
        except LookupError:
            raise InputError(f"data.encoding: {encoding!r} is not known. Try cp1252.") from None
        return encoding, None
    # The library's ranking alone takes valid UTF-8 with mojibake or emoji for a code page, such as
    # STS-B's dev.tsv for mac_iceland. With no threshold, UTF-8 is a match whenever it is valid.
    matches = from_bytes(_sample(file), threshold=math.inf, preemptive_behaviour=False)
    match = next((match for match in matches if match.encoding == "utf_8"), matches.best())
    if match and match.encoding in ("ascii", "utf_8"):
        return "utf-8", None
    if not match or (match.chaos >= _MAX_CHAOS and not match.bom):
        raise InputError(f"Cannot tell the encoding of {title}. {ENCODING_HINT}")
    name = codecs.lookup(match.encoding).name
    if match.bom:
        return name, None
    text = str(match)
    start = max(0, next((at for at, char in enumerate(text) if not char.isascii()), 0) - 20)
    return name, (
        f"the file is not UTF-8. Its encoding is guessed to be {name}, which gives "
        f"{text[start : start + 60]!r}. If that is wrong, set data.encoding; "
        "Excel in western Europe and the Americas writes cp1252."
    )


def _sample(file: IO[bytes]) -> bytes:
    """From the first block that is not plain ASCII, ending between two characters."""
    blocks = iter(partial(file.read, _SAMPLE_BYTES), b"")
    block = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    wide = b"\0" in block  # UTF-16 or UTF-32, whose bytes cannot be split into lines
    boundary = rb"(?s)(?:.{4})*..[\0-\x7f]{2}" if wide else rb"(?s).*[\0-\x2f]"
    if len(block) == _SAMPLE_BYTES and (complete := re.match(boundary, block)):
        block = complete[0]
    # The library examines a few hundred bytes, so ASCII lines would crowd out the evidence.
    return block if wide else b"".join(x for x in block.splitlines(True) if not x.isascii())
