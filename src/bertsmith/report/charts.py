"""The coordinates of a chart's points and ticks. The template draws them as SVG."""

import math
from collections.abc import Iterable, Sequence

WIDTH, HEIGHT = 400, 260
LEFT, RIGHT, TOP, BOTTOM = 56, 375, 12, 215


class Axis:
    """Its ticks are a few round numbers that reach past the values on both sides."""

    def __init__(self, values: Sequence[float], start: int, end: int, integers: bool) -> None:
        low, high = min(values), max(values)
        if low == high:
            low, high = min(low, 0), max(high, 0) or 1
        span = max(high - low, 1e-3 * abs(high), 1e-9)
        power = 10.0 ** math.floor(math.log10(span / 5))
        gap = next(size * power for size in (1, 2, 5, 10, 20) if span <= 5 * size * power)
        gap = max(gap, 1) if integers else gap
        first, last = math.floor(round(low / gap, 9)), math.ceil(round(high / gap, 9))
        self.ticks = [gap * n for n in range(first, max(last, first + 1) + 1)]
        self.start, self.end = start, end

    def position(self, value: float) -> float:
        fraction = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + fraction * (self.end - self.start), 1)


class Axes:
    """Axes that fit these points. `square` gives both one range; the other options are for x."""

    def __init__(
        self,
        points: Iterable[Sequence[float]],
        square: bool = False,
        counts: bool = False,
        from_zero: bool = False,
    ) -> None:
        xs, ys = ([*values] for values in zip(*points, strict=True))
        if square:
            xs = ys = xs + ys
        self.x = Axis([0, *xs] if from_zero else xs, LEFT, RIGHT, integers=counts)
        self.y = Axis(ys, BOTTOM, TOP, integers=False)

    def line(self, points: Iterable[Sequence[float]]) -> str:
        return " ".join(f"{self.x.position(x)},{self.y.position(y)}" for x, y in points)
