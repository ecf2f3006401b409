"""The report: one HTML file that loads nothing from the network."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

TEMPLATE = Path(__file__).with_name("report.html.jinja")

_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 620, 10, 200


def render(context: Mapping[str, Any]) -> str:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(TEMPLATE.read_text(encoding="utf-8"))
    history = context["history"]
    return template.render(**context, curve=history and _curve(history["losses"]))


def _curve(points: Sequence[Sequence[float]]) -> dict[str, Any]:
    last = points[-1][0]
    highest = max(max(loss for _, loss in points), 1e-6)

    def x(step: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * step / last, 1)

    def y(loss: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * loss / highest, 1)

    return {
        "points": " ".join(f"{x(step)},{y(loss)}" for step, loss in points),
        "x_ticks": [(x(step), f"{step:,.0f}") for step in _ticks(last, 1)],
        "y_ticks": [(y(loss), f"{loss:g}") for loss in _ticks(highest, 0)],
        "left": _LEFT,
        "right": _RIGHT,
        "bottom": _BOTTOM,
    }


def _ticks(highest: float, finest: float) -> list[float]:
    """About five round numbers from 0."""
    power = 10.0 ** math.floor(math.log10(highest / 5))
    gap = max(finest, next(size * power for size in (1, 2, 5, 10) if highest / (size * power) <= 6))
    return [gap * number for number in range(int(highest / gap) + 1)]
