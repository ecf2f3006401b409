"""Check an export against its checkpoint, on real rows, short and long, alone and in batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bertsmith.checkpoint.settings import Settings
from bertsmith.data.examples import Example
from bertsmith.export.running import Runner, run_windows
from bertsmith.objectives import objective_named
from bertsmith.objectives.decoding import decode_all, sample_windows, score_windows
from bertsmith.objectives.interface import Logits
from bertsmith.objectives.windows import Window, lengths_of
from bertsmith.results import ExportResult

# About a minute of DistilBERT on two cores. Larger splits are sampled.
MOST_TOKENS = 200_000


@dataclass
class Reference:
    """Rows, and the checkpoint's own logits for them."""

    examples: Sequence[Example]
    windows: Sequence[Window]
    logits: Sequence[Logits]
    settings: Settings
    # None when the rows have no labels.
    metric: str | None


def judge(runner: Runner, reference: Reference, max_drop: float, tolerance: float) -> ExportResult:
    """`tolerance` bounds any logit's error: a weak model's score can hide a broken graph."""
    places = sample_windows(reference.windows, MOST_TOKENS)
    windows = [reference.windows[place] for place in places]
    expected = [reference.logits[place] for place in places]
    logits = run_windows(runner, windows)

    lengths = lengths_of(windows)
    ends = [int(lengths.argmin()), int(lengths.argmax())]
    alone = [run_windows(runner, [windows[place]])[0] for place in ends]
    together = run_windows(runner, [windows[place] for place in ends])
    pairs = zip(logits + alone + together, expected + [expected[p] for p in ends] * 2, strict=True)
    difference = float(np.max([np.abs(ours - theirs).max() for ours, theirs in pairs]))
    if not np.isfinite(difference):
        return ExportResult(status="rejected", reason="its outputs are not numbers")

    examples, settings, metric = reference.examples, reference.settings, reference.metric
    key = objective_named(settings.objective).answer
    answers = [decode_all(examples, windows, values, settings) for values in (logits, expected)]
    result = ExportResult(
        status="verified" if metric else "compared",
        rows=len(answers[0]),
        agreement=float(np.mean([a[key] == b[key] for a, b in zip(*answers, strict=True)])),
        largest_logit_difference=difference,
    )
    if metric:
        result.metrics = score_windows(examples, windows, logits, settings)[1]
        result.checkpoint_metrics = score_windows(examples, windows, expected, settings)[1]
        ours, theirs = result.metrics[metric], result.checkpoint_metrics[metric]
        if theirs - ours > max_drop * abs(theirs):
            result.reason = (
                f"its {metric} is {ours:.4f} against the checkpoint's {theirs:.4f}, a loss of more "
                f"than export.max_drop ({max_drop:g})"
            )
    if difference > tolerance and not result.reason:
        result.reason = f"its logits differ from the checkpoint's by up to {difference:.3g}"
    if result.reason:
        result.status = "rejected"
    return result
