"""Write a trace as an XSpace, the only format that TensorBoard's profile viewer opens.

Its protobuf classes come with TensorFlow, which a Gaudi image lacks. Few fields are needed, so
they are written by their numbers in xplane.proto.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_PICOSECONDS = 1e6


class Span(NamedTuple):
    thread: str
    name: str
    # Both in microseconds.
    start: float
    length: float


def write_xplane(path: Path, spans: Iterable[Span]) -> None:
    names: dict[str, int] = {}
    threads: dict[str, list[bytes]] = defaultdict(list)
    for span in spans:
        name = names.setdefault(span.name, len(names) + 1)
        start, length = (max(0, round(x * _PICOSECONDS)) for x in (span.start, span.length))
        threads[span.thread].append(_field(4, _message(name, start, length)))
    lines = [
        _field(3, _message(number, thread) + b"".join(events))
        for number, (thread, events) in enumerate(threads.items(), 1)
    ]
    legend = [_field(4, _message(number, _message(number, name))) for name, number in names.items()]
    path.write_bytes(_field(1, _message(1, "/host:CPU") + b"".join(lines + legend)))


def _message(*values: int | str | bytes) -> bytes:
    """Fields 1, 2 and so on."""
    return b"".join(_field(number, value) for number, value in enumerate(values, 1))


def _field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    low, rest = number & 127, number >> 7
    return bytes([low | 128]) + _varint(rest) if rest else bytes([low])
