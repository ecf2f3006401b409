"""Run an export on windows: grouped by length, padded little, and returned in order."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bertsmith.errors import InputError
from bertsmith.objectives.interface import Logits
from bertsmith.objectives.windows import Ints, Window, lengths_of

MOST_ROWS = 32
MOST_SLOTS = 2048

Feed = Mapping[str, NDArray[np.int64]]


class Runner(Protocol):
    def run(self, feed: Feed) -> Mapping[str, Logits]:
        """Outputs by name. The feed may hold inputs that this graph does not take."""


class OnnxRunner:
    def __init__(self, path: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no narrower base
            raise InputError(f"ONNX Runtime cannot load {path}: {error}") from error
        self._inputs = [entry.name for entry in self._session.get_inputs()]
        self._outputs = [entry.name for entry in self._session.get_outputs()]

    def run(self, feed: Feed) -> Mapping[str, Logits]:
        values = self._session.run(self._outputs, {name: feed[name] for name in self._inputs})
        return dict(zip(self._outputs, values, strict=True))


def run_windows(runner: Runner, windows: Sequence[Window]) -> list[Logits]:
    logits: dict[int, Logits] = {}
    for places in _groups(lengths_of(windows)):
        rows = [windows[place] for place in places]
        outputs = runner.run(_padded(rows))
        if "logits" in outputs:
            logits.update(zip(places, outputs["logits"], strict=True))
            continue
        spans = np.stack([outputs["start_logits"], outputs["end_logits"]], axis=-1)
        for place, row, values in zip(places, rows, spans, strict=True):
            logits[place] = values[: len(row.tokens)]
    return [logits[place] for place in range(len(windows))]


def _groups(lengths: Ints) -> Iterator[list[int]]:
    order = np.argsort(-lengths, kind="stable").tolist()
    start = 0
    while start < len(order):
        size = min(MOST_ROWS, max(1, MOST_SLOTS // int(lengths[order[start]])))
        yield order[start : start + size]
        start += size


def _padded(rows: Sequence[Window]) -> Feed:
    # Padding is masked and comes last, so its id changes no real token, in any family.
    tokens, mask, segments = np.zeros((3, len(rows), len(rows[0].tokens)), np.int64)
    for place, row in enumerate(rows):
        real = slice(len(row.tokens))
        tokens[place, real], mask[place, real], segments[place, real] = row.tokens, 1, row.segments
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": segments}
