"""Write a trace as an XSpace, the only format that TensorBoard's profile viewer opens.

PyTorch exports only Chrome traces. XSpace's protobuf classes are in neither tensorboard nor xprof,
only in TensorFlow, which a Gaudi image lacks and which takes 5.5 s and 730 MB to import. Few fields
are needed, so they are written by their numbers in xplane.proto.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from torch.autograd.profiler_util import FunctionEvent


def write_xplane(path: Path, trace: Iterable[FunctionEvent]) -> None:
    names: dict[str, int] = {}
    threads: dict[str, list[bytes]] = defaultdict(list)
    for event in trace:
        name_id = names.setdefault(event.name, len(names) + 1)
        span = event.time_range  # in microseconds, where an XSpace has picoseconds
        start, duration = (max(0, round(x * 1e6)) for x in (span.start, span.end - span.start))
        thread = f"{event.device_type.name} {event.thread}"
        threads[thread].append(_field(4, _message(name_id, start, duration)))
    lines = [
        _field(3, _message(number, thread) + b"".join(events))
        for number, (thread, events) in enumerate(threads.items(), 1)
    ]
    metadata = [_field(4, _message(key, _message(key, name))) for name, key in names.items()]
    path.write_bytes(_field(1, _message(1, "/host:CPU") + b"".join(lines + metadata)))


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
