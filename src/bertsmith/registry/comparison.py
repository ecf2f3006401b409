"""Two models' answers to the same rows, side by side."""

from collections.abc import Sequence

import numpy as np

from bertsmith.metrics import intervals
from bertsmith.metrics.jackknife import Floats, tally
from bertsmith.objectives import is_error, metric_range, objective_named
from bertsmith.objectives.base import Row
from bertsmith.results import Difference


def difference(theirs: Floats, ours: Floats, rows: int, metric: str) -> Difference:
    """From each model's scores without each group."""
    interval = intervals.around(ours - theirs, 0 if is_error(metric) else 1 / max(rows, 1))
    least, most = metric_range(metric)
    return Difference(
        champion=theirs[-1],
        challenger=ours[-1],
        difference=ours[-1] - theirs[-1],
        interval=intervals.within(interval, least - most, most - least),
        rows=rows,
    )


def compare(
    objective: str, metric: str, theirs: Sequence[Row], ours: Sequence[Row], units: Sequence[str]
) -> Difference:
    kind, groups = objective_named(objective), intervals.groups_of(units)
    scores = (kind.scores_without(rows, groups)[metric] for rows in (theirs, ours))
    return difference(next(scores), next(scores), len(ours), metric)


def compare_classes(
    objective: str, theirs: Sequence[Row], ours: Sequence[Row], units: Sequence[str]
) -> dict[str, Difference]:
    """The F1 of each class that these rows hold, with the largest loss first."""
    kind, groups = objective_named(objective), intervals.groups_of(units)
    old, new = (tally([kind.marks(row) for row in rows], groups) for rows in (theirs, ours))
    before = dict(zip(old.classes, old.f1.T, strict=True))
    changes = {
        name: difference(before.get(name, np.zeros_like(f1)), f1, int(count), "f1")
        for name, f1, count in zip(new.classes, new.f1.T, new.expected[-1], strict=True)
        if count
    }
    return dict(sorted(changes.items(), key=lambda change: change[1].difference))
