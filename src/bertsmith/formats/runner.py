"""Run an export on windows: grouped by length, padded little, and returned in order."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bertsmith.errors import InputError
from bertsmith.models.families import Head
from bertsmith.objectives.base import Logits
from bertsmith.objectives.masked_lm import condensed, hidden_places
from bertsmith.objectives.windows import Ints, Window, lengths_of
from bertsmith.runtime import hardware

MOST_ROWS = 32
# A row this much shorter than its batch's longest starts the next batch.
_LEAST_FILLED = 0.8
# Each has a whole vocabulary of logits.
_MOST_MASKED_SLOTS = 1024

Feed = Mapping[str, NDArray[np.int64]]
Outputs = Mapping[str, Logits]

# A fork waits for a session that is being opened, or the child would inherit the library's locks.
_opening = threading.RLock()
os.register_at_fork(
    before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_opening.release
)


class Runner:
    # The names that the model takes. A feed may hold others.
    inputs: list[str]
    # Rows times tokens in one batch. On a processor, more only spill out of its caches.
    most_slots = 384

    def run(self, feed: Feed) -> Outputs:
        raise NotImplementedError

    def run_all(self, batches: Sequence[Sequence[Window]], head: Head) -> list[list[Logits]]:
        return [answered(self.run, head, rows) for rows in batches]

    def prepare_for_many(self) -> None:
        """Load now whatever a long run of batches would load first."""


class OnnxRunner(Runner):
    """A few batches each get every core. Many get a core each, so that no core waits."""

    def __init__(self, path: Path) -> None:
        self._path, self._cores = path, hardware.cores()
        self._files = self._look()
        self._session = self._open(self._cores)
        self._one_core_session = self._session if self._cores == 1 else None
        self._loading = threading.Lock()
        self.inputs = [entry.name for entry in self._session.get_inputs()]
        self._outputs = [entry.name for entry in self._session.get_outputs()]

    def run(self, feed: Feed) -> Outputs:
        return self._run(self._session, feed)

    def run_all(self, batches: Sequence[Sequence[Window]], head: Head) -> list[list[Logits]]:
        if len(batches) < 4 * self._cores:
            return super().run_all(batches, head)
        self.prepare_for_many()
        pool = ThreadPoolExecutor(self._cores)
        try:
            run = partial(self._run, self._one_core_session)
            return list(pool.map(partial(answered, run, head), batches))
        finally:
            pool.shutdown(cancel_futures=True)

    def prepare_for_many(self) -> None:
        with self._loading:
            if self._one_core_session is None:
                second = None
                with suppress(InputError):
                    second = self._open(1)
                # A promotion may have put another model there, with other labels.
                same = self._look() == self._files
                self._one_core_session = second if second and same else self._session

    def _look(self) -> list[tuple[int, int]]:
        with suppress(OSError):
            found = (path.stat() for path in sorted(self._path.parent.glob("*.onnx")))
            return [(each.st_ino, each.st_mtime_ns) for each in found]
        return []

    def _run(self, session: Any, feed: Feed) -> Outputs:
        values = session.run(self._outputs, {name: feed[name] for name in self.inputs})
        return dict(zip(self._outputs, values, strict=True))

    def _open(self, threads: int) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 3, threads
        try:
            with _opening:
                return onnxruntime.InferenceSession(self._path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no narrower base
            raise InputError(f"ONNX Runtime cannot load {self._path}: {error}") from error


def run_windows(runner: Runner, windows: Sequence[Window], head: Head) -> list[Logits]:
    slots = min(runner.most_slots, _MOST_MASKED_SLOTS) if head == "masked" else runner.most_slots
    groups = list(_groups(lengths_of(windows), slots))
    outputs = runner.run_all([[windows[place] for place in places] for places in groups], head)
    logits: dict[int, Logits] = {}
    for places, values in zip(groups, outputs, strict=True):
        logits.update(zip(places, values, strict=True))
    return [logits[place] for place in range(len(windows))]


def padded(rows: Sequence[Window]) -> Feed:
    # Padding is masked and comes last, so its id changes no real token, in any family.
    width = max(len(row.tokens) for row in rows)
    tokens, mask, segments = np.zeros((3, len(rows), width), np.int64)
    for place, row in enumerate(rows):
        real = slice(len(row.tokens))
        tokens[place, real], mask[place, real], segments[place, real] = row.tokens, 1, row.segments
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": segments}


def answered(run: Callable[[Feed], Outputs], head: Head, rows: Sequence[Window]) -> list[Logits]:
    """The rows' logits, from one padded batch."""
    outputs = run(padded(rows))
    if head == "span":
        values = np.stack([outputs["start_logits"], outputs["end_logits"]], axis=-1)
    else:
        values = outputs["logits"]
    pairs = zip(values, rows, strict=True)
    if head == "masked":
        return [condensed(row, own[hidden_places(row)]) for own, row in pairs]
    return [own if head == "sequence" else own[: len(row.tokens)] for own, row in pairs]


def _groups(lengths: Ints, most_slots: int) -> Iterator[list[int]]:
    group: list[int] = []
    width = 0
    for place in np.argsort(-lengths, kind="stable").tolist():
        full = len(group) == MOST_ROWS or (len(group) + 1) * width > most_slots
        if group and (full or lengths[place] < _LEAST_FILLED * width):
            yield group
            group = []
        width = width if group else int(lengths[place])
        group.append(place)
    if group:
        yield group
