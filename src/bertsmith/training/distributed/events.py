"""What a worker process sends to its parent."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict


class StageEvent(TypedDict):
    kind: Literal["joining", "joined", "training"]


class StepEvent(TypedDict):
    kind: Literal["step"]
    step: int
    steps: int
    loss: float
    # Rows a second: in total, and for each rank.
    speed: float
    speeds: list[float]


class ValidationEvent(TypedDict):
    kind: Literal["validation"]
    step: int
    metrics: dict[str, float]


class ScoringEvent(TypedDict):
    kind: Literal["scored"]
    tokens: int
    total: int


class LogEvent(TypedDict):
    kind: Literal["note"]
    text: str


class DoneEvent(TypedDict):
    kind: Literal["done"]
    history: Mapping[str, Any]


WorkerEvent = StageEvent | StepEvent | ValidationEvent | ScoringEvent | LogEvent | DoneEvent
SendWorkerEvent = Callable[[WorkerEvent], None]
