"""Continuous batching: a free core takes what is queued, so there is no timer.

The unit is a window, and requests take turns. So a long request delays a short one by one batch,
and not by its whole length.
"""

import logging
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from bertsmith.errors import BertsmithError, InputError
from bertsmith.formats.runner import MAX_BATCH_SIZE, WindowOutput, max_batch_tokens
from bertsmith.objectives.base import PredictOptions
from bertsmith.objectives.examples import Example, Prediction
from bertsmith.objectives.windows import Window
from bertsmith.serving.champion import ServedModel
from bertsmith.serving.metrics import Metrics

# A window joins a batch if it adds at most this share of the token budget as padding. That is two
# tokens on a CPU, where a batch's fixed cost equals about ten.
_MAX_PADDING = 1 / 192

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Row:
    index: int
    example: Example
    windows: list[Window]
    outputs: dict[int, WindowOutput | Exception] = field(default_factory=dict)


class _Work(NamedTuple):
    request: "_Request"
    row: _Row
    position: int

    @property
    def window(self) -> Window:
        return self.row.windows[self.position]


@dataclass(eq=False)
class _Request:
    served: ServedModel
    inputs: Sequence[object]
    question: str | None
    options: PredictOptions
    future: Future[list[Prediction]] = field(default_factory=Future)
    # The shortest first.
    waiting: deque[_Work] = field(default_factory=deque)
    predictions: dict[int, Prediction] = field(default_factory=dict)


class Batcher:
    def __init__(self, threads: int, max_characters: int, metrics: Metrics) -> None:
        self._max_characters, self._metrics = max_characters, metrics
        self._changed = threading.Condition()
        self._arrived: deque[_Request] = deque()
        self._tokenized: deque[_Request] = deque()
        self._running, self._stopped, self._model_failed = 0, False, False
        self._threads = [
            threading.Thread(target=self._work, name="batcher", daemon=True) for _ in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def healthy(self) -> bool:
        return not self._model_failed and all(thread.is_alive() for thread in self._threads)

    def submit(
        self,
        served: ServedModel,
        inputs: Sequence[object],
        question: str | None,
        options: PredictOptions,
    ) -> Future[list[Prediction]]:
        """A bad row gets `{"error": ...}`. Cancelling the future drops the rows that still wait."""
        request = _Request(served, inputs, question, options)
        with self._changed:
            self._arrived.append(request)
            self._changed.notify()
        return request.future

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while self._step():  # a call, so that no local keeps a replaced model in memory
            pass

    def _step(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._arrived or self._tokenized or self._stopped)
            if self._stopped:
                return False
            count = len(self._arrived)
        for _ in range(count):  # one at a time, so that none waits behind a large one
            with self._changed:
                if not self._arrived:
                    break
                request = self._arrived.popleft()
            self._tokenize(request)
        with self._changed:
            batch = self._take_batch()
            # A lone request gets every core, for its latency. Under load one core each is faster.
            one_core = bool(self._running or self._tokenized or self._arrived)
            self._running += 1
            if self._tokenized:
                self._changed.notify()
        outputs = self._run(batch, one_core) if batch else []
        with self._changed:
            self._running -= 1
            finished = []
            for (request, row, position), output in zip(batch, outputs, strict=True):
                row.outputs[position] = output
                finished += [(request, row)] * (len(row.outputs) == len(row.windows))
        for request, row in finished:
            self._answer(request, row.index, self._decode(request, row))
        return True

    def _tokenize(self, request: _Request) -> None:
        model, work = request.served.model, list[_Work]()
        for index, item in enumerate(request.inputs):
            if request.future.cancelled():
                self._metrics.dropped.inc()
                return
            try:
                example = model.to_example(item, request.question, self._max_characters)
                row = _Row(index, example, model.encode([example]))
                work += (_Work(request, row, position) for position in range(len(row.windows)))
            except Exception as error:  # one row's fault stays its own
                self._answer(request, index, _as_prediction(error))
        if work:
            request.waiting.extend(sorted(work, key=lambda each: len(each.window.tokens)))
            with self._changed:
                self._tokenized.append(request)

    def _take_batch(self) -> list[_Work]:
        """A window of the request whose turn it is, and others that need little padding."""
        for gone in [each for each in self._tokenized if each.future.cancelled()]:
            self._tokenized.remove(gone)
            gone.waiting.clear()
            self._metrics.dropped.inc()
        if not self._tokenized:
            return []
        served = self._tokenized[0].served
        queues = (each.waiting for each in self._tokenized if each.served is served)
        waiting = [work for queue in queues for work in islice(queue, MAX_BATCH_SIZE)]
        max_tokens = max_batch_tokens(served.model.runner, served.model.objective.head)
        chosen = choose_batch([len(work.window.tokens) for work in waiting], max_tokens)
        for work in (batch := [waiting[index] for index in chosen]):
            work.request.waiting.remove(work)
        self._tokenized.rotate(-1)
        self._tokenized = deque(each for each in self._tokenized if each.waiting)
        return batch

    def _run(self, batch: list[_Work], one_core: bool) -> Sequence[WindowOutput | Exception]:
        served, windows = batch[0].request.served, [work.window for work in batch]
        try:
            outputs = served.model.runner.run_all([windows], served.model.objective.head, one_core)
        except Exception as error:
            if len(batch) > 1:  # find the window that is at fault
                return [output for work in batch for output in self._run([work], one_core)]
            self._check(served)
            return [error]
        self._metrics.batch_size.observe(len(batch))
        self._model_failed = False
        return outputs

    def _check(self, served: ServedModel) -> None:
        try:
            served.self_test()
        except Exception as error:
            if not self._model_failed:
                log.error("The model no longer runs: %r", error)
            self._model_failed = True

    def _decode(self, request: _Request, row: _Row) -> Prediction:
        outputs = []
        for _, output in sorted(row.outputs.items()):
            if isinstance(output, Exception):
                return _as_prediction(output)
            outputs.append(output)
        model, observe = request.served.model, request.served.recent.append
        try:
            return model.decode(row.example, row.windows, outputs, request.options, observe)
        except Exception as error:
            return _as_prediction(error)

    def _answer(self, request: _Request, index: int, prediction: Prediction) -> None:
        request.predictions[index] = prediction
        if len(request.predictions) == len(request.inputs):
            with suppress(InvalidStateError):  # cancelled, or just set by another thread
                request.future.set_result([x for _, x in sorted(request.predictions.items())])


def choose_batch(lengths: Sequence[int], max_tokens: int) -> list[int]:
    """The indices of the first window, and of those that are nearest to it in length."""
    batch, width = [0], lengths[0]
    for index in sorted(range(1, len(lengths)), key=lambda each: abs(lengths[each] - lengths[0])):
        length = lengths[index]
        tokens = max(width, length) * (len(batch) + 1)
        padding = tokens - width * len(batch) - length
        if tokens <= max_tokens and padding <= round(_MAX_PADDING * max_tokens):
            batch.append(index)
            width = max(width, length)
            if len(batch) == MAX_BATCH_SIZE:
                break
    return batch


def _as_prediction(error: Exception) -> Prediction:
    if not isinstance(error, InputError):  # by its type alone, since a message may quote the text
        log.error("A row failed with %s.", type(error).__name__)
    known = isinstance(error, BertsmithError)
    return {"error": str(error) if known else f"the model failed on this input: {error!r}"}
