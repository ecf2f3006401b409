"""The gate's rules. docs/retraining.md gives their reasons and how often they err."""

import math
from typing import NamedTuple

from bertsmith.errors import listed
from bertsmith.objectives import is_error, merit
from bertsmith.recipe.schema import Gate
from bertsmith.results import Comparison, Difference

# With fewer rows, a class's F1 jumps by tenths, so only a loss that is shown counts against it.
_FEWEST_OF_A_CLASS = 10


class Verdict(NamedTuple):
    promote: bool
    reason: str
    # Whether later challengers are held against this one.
    new_benchmark: bool = False


def decide(gate: Gate, found: Comparison) -> Verdict:
    metric, overall = found.metric, found.overall
    scores = f"{metric} {_told(overall)}"
    if fault := _class_fault(gate, found):
        return Verdict(False, f"{fault}; overall, {scores}")
    if not _holds(gate, metric, overall):
        if _gain(metric, overall)[1] < 0:
            return Verdict(False, f"The challenger is worse: {scores}")
        return Verdict(
            False,
            f"These rows cannot rule out a loss of more than gate.margin ({gate.margin:g}): "
            f"{scores}. More validation rows would narrow the interval",
        )
    benchmark = found.benchmark or overall
    if _gain(metric, overall)[0] > 0:
        ahead = _gain(metric, benchmark)[0] > 0
        return Verdict(True, f"The challenger is better: {scores}", ahead)
    if not _holds(gate, metric, benchmark):
        return Verdict(
            False,
            f"Small losses may be adding up. The challenger is close to the champion, but not "
            f"shown to be within gate.margin of version {found.benchmark_version}, the last that "
            f"proved itself: {metric} {_told(benchmark)}",
        )
    reason = f"The challenger is no worse than gate.margin ({gate.margin:g}) allows: {scores}"
    return Verdict(True, reason, _gain(metric, benchmark)[0] > 0)


def below_floor(gate: Gate, metric: str, score: float) -> str | None:
    if gate.floor is None or math.isnan(score) or merit(metric, score) >= merit(metric, gate.floor):
        return None
    return f"The challenger's {metric} of {score:.4f} is worse than gate.floor ({gate.floor:g})"


def about_classes(found: Comparison) -> list[str]:
    """Sentences on the classes that were added, removed, or shown to be worse."""
    notes = []
    if found.added:
        each = [
            f"{name!r} ({'no judged rows' if f1 is None else f'F1 {f1:.2f}'})"
            for name, f1 in found.added.items()
        ]
        more = f" and {len(each) - 5} more" if len(each) > 5 else ""
        notes.append(f"New classes: {', '.join(each[:5])}{more}")
    if found.old_classes:
        notes.append(f"On rows without them, {found.metric} {_told(found.old_classes)}")
    if found.removed:
        notes.append(f"Removed classes, which it can no longer give: {listed(found.removed, 5)}")
    if shown := [name for name, change in found.worse.items() if change.interval[1] < 0]:
        notes.append(f"Shown to be worse: {listed(shown, 5)}")
    return notes


def _class_fault(gate: Gate, found: Comparison) -> str | None:
    limit, metric, old = gate.max_class_drop, found.metric, found.old_classes
    # The champion gets every row of a new class wrong, which could hide a loss on the others.
    if old and _gain(metric, old)[1] < 0 and old.difference < -gate.margin:
        return "The new classes cost the others too much"
    # An export that was cut short looks like this, and fewer classes make an easier test.
    if found.removed and not gate.allow_removed_classes:
        return (
            "A class is gone. If that is meant, promote by hand or set gate.allow_removed_classes"
        )
    if limit is None:
        return None
    for name, change in found.worse.items():
        if -change.difference > limit and (
            change.rows >= _FEWEST_OF_A_CLASS or change.interval[1] < 0
        ):
            return (
                f"The F1 of {name!r} fell from {change.champion:.2f} to {change.challenger:.2f}, "
                f"by more than gate.max_class_drop ({limit:g})"
            )
    return None


def _gain(metric: str, change: Difference) -> list[float]:
    """The interval, turned so that higher is better."""
    return sorted(merit(metric, end) for end in change.interval)


def _holds(gate: Gate, metric: str, change: Difference) -> bool:
    unit = abs(change.champion) if is_error(metric) else 1
    return _gain(metric, change)[0] >= -gate.margin * unit


def _told(change: Difference) -> str:
    low, high = change.interval
    return (
        f"{change.challenger:.4f} against {change.champion:.4f} on {change.rows:,} rows "
        f"({change.difference:+.4f}, 95% interval {low:+.4f} to {high:+.4f})"
    )
