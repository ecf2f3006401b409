"""Where the points and ticks of a chart go. The template draws them as SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 400, 260
LEFT, RIGHT, TOP, BOTTOM = 56, 375, 12, 215


@dataclass
class Axis:
    ticks: list[float]
    start: float
    end: float

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def labels(self) -> list[tuple[float, str]]:
        def short(value: float) -> str:
            return f"{value:,.6g}" if abs(value) < 1e5 else f"{value:.3g}"

        return [(self.at(tick), short(tick)) for tick in self.ticks]


class Frame:
    """Axes that hold these points. `square` gives both the same range, for a diagonal."""

    def __init__(
        self, points: Iterable[Sequence[float]], square: bool = False, steps: bool = False
    ) -> None:
        across, up = ([*values] for values in zip(*points, strict=True))
        if square:
            across = up = across + up
        self.x = Axis(_ticks([0, *across] if steps else across, steps), LEFT, RIGHT)
        self.y = Axis(_ticks(up, False), BOTTOM, TOP)

    def line(self, points: Iterable[Sequence[float]]) -> str:
        return " ".join(f"{self.x.at(x)},{self.y.at(y)}" for x, y in points)


def _ticks(values: Sequence[float], whole: bool) -> list[float]:
    """A few round numbers that reach past the values on both sides."""
    low, high = min(values), max(values)
    if low == high:
        low, high = min(low, 0), max(high, 0) or 1
    span = max(high - low, 1e-3 * abs(high), 1e-9)
    power = 10.0 ** math.floor(math.log10(span / 5))
    gap = max(whole, next(size * power for size in (1, 2, 5, 10, 20) if span <= 5 * size * power))
    first = math.floor(round(low / gap, 9))
    return [gap * n for n in range(first, max(math.ceil(round(high / gap, 9)), first + 1) + 1)]
