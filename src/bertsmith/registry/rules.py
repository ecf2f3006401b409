"""The promotion gate's rules. docs/gate.md gives their reasons and their error rates."""

from typing import NamedTuple

from bertsmith.errors import format_list
from bertsmith.objectives import is_unbounded, signed_score
from bertsmith.recipe.schema import Gate
from bertsmith.results import Comparison, Difference

# With fewer rows, a class's F1 jumps by tenths, so only a significant loss counts against it.
_MIN_CLASS_ROWS = 10


class Verdict(NamedTuple):
    promote: bool
    reason: str
    # Whether later challengers are compared with this one too.
    new_benchmark: bool = False


def decide(gate: Gate, comparison: Comparison) -> Verdict:
    metric, overall = comparison.metric, comparison.overall
    benchmark = comparison.benchmark or overall
    scores, margin = _describe(metric, overall), f"gate.margin ({gate.margin:g})"
    low, high = _gain_interval(metric, overall)
    new_benchmark = _gain_interval(metric, benchmark)[0] > 0
    if problem := _check_classes(gate, comparison):
        return Verdict(False, f"{problem}; overall, {scores}")
    if not _is_within_margin(gate, metric, overall):
        if high < 0:
            return Verdict(False, f"The challenger is worse: {scores}")
        reason = f"These rows cannot rule out a loss of more than {margin}: {scores}"
        return Verdict(False, f"{reason}. More validation rows would narrow the interval")
    if low > 0:
        return Verdict(True, f"The challenger is better: {scores}", new_benchmark)
    if _is_within_margin(gate, metric, benchmark):
        return Verdict(True, f"A loss of more than {margin} is ruled out: {scores}", new_benchmark)
    return Verdict(
        False,
        f"Small losses may be adding up. The challenger is within {margin} of the champion, "
        f"but perhaps not of the benchmark, version {comparison.benchmark_version}: "
        + _describe(metric, benchmark, "benchmark"),
    )


def check_floor(gate: Gate, metric: str, score: float) -> str | None:
    """An undefined score (NaN) passes."""
    if gate.floor is not None and signed_score(metric, score) < signed_score(metric, gate.floor):
        return f"The challenger's {metric} of {score:.4f} is worse than gate.floor ({gate.floor:g})"
    return None


def describe_class_changes(comparison: Comparison) -> list[str]:
    """Sentences on the classes that were added, removed, or got significantly worse."""
    notes = []
    if comparison.added:
        added = [
            f"{name!r} ({'no unseen validation rows' if f1 is None else f'F1 {f1:.2f}'})"
            for name, f1 in comparison.added.items()
        ]
        more = f" and {len(added) - 5} more" if len(added) > 5 else ""
        notes.append(f"New classes: {', '.join(added[:5])}{more}")
    if old_classes := comparison.old_classes:
        notes.append(f"On rows without them, {_describe(comparison.metric, old_classes)}")
    if removed := comparison.removed:
        notes.append(f"Removed classes, which it can no longer predict: {format_list(removed, 5)}")
    if worse := [name for name, change in comparison.worse.items() if change.interval[1] < 0]:
        notes.append(f"Significantly worse: {format_list(worse, 5)}")
    return notes


def describe_slices(gate: Gate, comparison: Comparison) -> list[str]:
    """A sentence on the slices that lost significantly, or by more than the margin."""
    metric, notes = comparison.metric, []
    for column, values in comparison.worse_slices.items():
        for value, change in values.items():
            loss = -signed_score(metric, change.difference)
            margin = gate.margin * (abs(change.champion) if is_unbounded(metric) else 1)
            significant = _gain_interval(metric, change)[1] < 0
            if significant or (loss > margin and change.rows >= _MIN_CLASS_ROWS):
                scores = f"{change.champion:.4f} to {change.challenger:.4f} on {change.rows:,} rows"
                doubt = "" if significant else ", which may be chance"
                name = f"{column}={format_list([value])}"
                notes.append((not significant, -loss, f"{name} ({scores}{doubt})"))
    shown = [text for *_, text in sorted(notes)[:3]]
    more = f" and {len(notes) - 3} more" if len(notes) > 3 else ""
    return [f"Slices that got worse: {', '.join(shown)}{more}"] if notes else []


def _check_classes(gate: Gate, comparison: Comparison) -> str | None:
    limit, metric, old = gate.max_class_drop, comparison.metric, comparison.old_classes
    # The champion gets every row of a new class wrong, which could hide a loss on the others.
    if old and _gain_interval(metric, old)[1] < 0 and old.difference < -gate.margin:
        return f"The new classes cost the others more than gate.margin ({gate.margin:g})"
    # A truncated data file looks like this, and fewer classes make an easier test.
    if comparison.removed and not gate.allow_removed_classes:
        return "A class is gone. If intended, promote manually or set gate.allow_removed_classes"
    for name, change in comparison.worse.items():
        reliable = change.rows >= _MIN_CLASS_ROWS or change.interval[1] < 0
        if limit is not None and -change.difference > limit and reliable:
            return (
                f"The F1 of {name!r} fell from {change.champion:.2f} to {change.challenger:.2f}, "
                f"by more than gate.max_class_drop ({limit:g})"
            )
    return None


def _gain_interval(metric: str, change: Difference) -> list[float]:
    """The interval of the difference, signed so that greater is better."""
    return sorted(signed_score(metric, end) for end in change.interval)


def _is_within_margin(gate: Gate, metric: str, change: Difference) -> bool:
    scale = abs(change.champion) if is_unbounded(metric) else 1
    return _gain_interval(metric, change)[0] >= -gate.margin * scale


def _describe(metric: str, change: Difference, reference: str = "champion") -> str:
    low, high = change.interval
    return (
        f"{metric} {change.challenger:.4f} against the {reference}'s {change.champion:.4f} on "
        f"{change.rows:,} rows ({change.difference:+.4f}, 95% interval {low:+.4f} to {high:+.4f})"
    )
