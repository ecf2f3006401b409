"""Drift: whether new rows differ from the held-out ones, beyond chance and enough to matter."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from pydantic import BaseModel, Field

from bertsmith.errors import format_list
from bertsmith.inference.held_out import HeldOut, Observation
from bertsmith.metrics.jackknife import Floats
from bertsmith.results import Drift

MIN_ROWS = 50
# Of ordinary rows, the share that count as outliers.
OUTLIER_SHARE = 0.05
# Each test has a false alarm rate near 0.1%: by this many standard errors, or these draws.
_Z, _DRAWS = 3.1, 999
# The smallest changes that are worth an alarm, however many rows there are.
_MIN_CLASS_SHIFT, _MIN_NEW_CLASSES, _MIN_DROP, _MIN_MORE_OUTLIERS = 0.1, 0.02, 0.05, 0.07


class Traffic(BaseModel):
    """Sums over new rows, so that shards can be added up and memory does not grow."""

    rows: int = 0
    classes: Counter[str] = Field(default_factory=Counter)
    # Predictions with a score, the sum of those, and how many of them are probably correct.
    scored: int = 0
    score_sum: float = 0
    confident: int = 0
    # Rows with an outlier score, and those of them that are outliers.
    embedded: int = 0
    outliers: int = 0

    @classmethod
    def of(cls, observations: Iterable[Observation], held_out: HeldOut) -> "Traffic":
        rows, threshold = list(observations), held_out.outlier_threshold(OUTLIER_SHARE)
        scores = np.array([score for row in rows for score in row.scores])
        distances = [x.outlier_score for x in rows if x.outlier_score is not None]
        distances = [] if threshold is None else distances
        return cls(
            rows=len(rows),
            classes=Counter(name for row in rows for name in row.classes),
            scored=len(scores),
            score_sum=scores.sum(),
            confident=np.count_nonzero(scores >= held_out.confidence_threshold),
            embedded=len(distances),
            outliers=np.count_nonzero(np.greater(distances, threshold or 0)),
        )

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(**{name: value + getattr(other, name) for name, value in self})


def detect_drift(held_out: HeldOut, new: Traffic) -> Drift:
    has_scores = new.scored and len(held_out.scores)
    drift = Drift(
        rows=new.rows,
        confidence=new.score_sum / new.scored if new.scored else None,
        estimated_accuracy=new.confident / new.scored if has_scores else None,
        outlier_share=new.outliers / new.embedded if new.embedded else None,
    )
    if new.rows >= MIN_ROWS:
        drift.class_shift, reasons = _compare_classes(held_out, new)
        drift.reasons = [*reasons, *_compare_scores(held_out, new, drift)]
        drift.detected = bool(drift.reasons)
    return drift


def drift_warnings(drift: Drift | None) -> list[str]:
    reasons = " ".join(drift.reasons) if drift else ""
    return [f"These rows have drifted from the model's held-out rows. {reasons}"] if reasons else []


def _compare_classes(held_out: HeldOut, new: Traffic) -> tuple[float | None, list[str]]:
    """By simulation: with many classes and few rows, most of any distance is sampling noise."""
    names = sorted(held_out.class_counts.keys() | new.classes.keys())
    if not names:
        return None, []
    counts = np.array([[x.get(n, 0) for n in names] for x in (held_out.class_counts, new.classes)])
    sizes, rng = counts.sum(axis=1), np.random.default_rng(0)
    # The first row is what was observed. The others are drawn as if nothing had changed.
    before, after = (
        np.vstack([own, rng.multinomial(size, counts.sum(axis=0) / sizes.sum(), _DRAWS)])
        / max(size, 1)
        for own, size in zip(counts, sizes, strict=True)
    )
    shift, shifted = _excess(np.abs(after - before).sum(axis=1) / 2, _MIN_CLASS_SHIFT)
    reasons = []
    if shifted:
        most = int(np.abs(after[0] - before[0]).argmax())
        change = f"{names[most]!r} went from {before[0, most]:.1%} to {after[0, most]:.1%}"
        reasons.append(f"The mix of predictions has changed: {change}.")
    if _excess((after * (before == 0)).sum(axis=1), _MIN_NEW_CLASSES)[1]:
        unseen = [x for x, _ in new.classes.most_common() if x not in held_out.class_counts]
        share = after[0, before[0] == 0].sum()
        reasons.append(
            f"{share:.1%} of the predictions are {format_list(unseen, 3)}, and none of the "
            "held-out rows' were."
        )
    return shift, reasons


def _excess(statistic: Floats, minimum: float) -> tuple[float, bool]:
    """How far the observed value is above the simulated ones, and whether that is drift."""
    excess = max(float(statistic[0] - statistic[1:].mean()), 0.0)
    return excess, excess >= minimum and bool(statistic[0] > statistic[1:].max())


def _compare_scores(held_out: HeldOut, new: Traffic, drift: Drift) -> Iterator[str]:
    sizes = len(held_out.scores), new.scored
    if drift.confidence is not None and drift.estimated_accuracy is not None:
        before, after = float(held_out.scores.mean()), drift.confidence
        if _exceeds(before, after, sizes, _MIN_DROP):
            yield f"The mean confidence fell from {before:.3f} to {after:.3f}."
        before, after = float(held_out.correct.mean()), drift.estimated_accuracy
        if _exceeds(before, after, sizes, _MIN_DROP):
            yield f"The estimated accuracy is {after:.3f}, against {before:.3f} on held-out rows."
    sizes, share = (new.embedded, len(held_out.outlier_scores)), drift.outlier_share
    if share and _exceeds(share, OUTLIER_SHARE, sizes, _MIN_MORE_OUTLIERS):
        yield f"{share:.1%} of the rows are outliers, against {OUTLIER_SHARE:.0%} of held-out rows."


def _exceeds(high: float, low: float, sizes: tuple[int, int], minimum: float) -> bool:
    """A two-proportion z-test. No mean of scores from 0 to 1 varies more than a proportion."""
    pooled = float(np.average([high, low], weights=sizes))
    error = math.sqrt(max(pooled * (1 - pooled), 0) * (1 / sizes[0] + 1 / sizes[1]))
    return high - low >= max(minimum, _Z * error)
