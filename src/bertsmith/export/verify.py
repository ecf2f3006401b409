"""Judge an export's trial against its checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bertsmith.data.examples import Example
from bertsmith.export.trial_run import Trial, spread_out
from bertsmith.models.inference_config import Settings
from bertsmith.objectives import merit, objective_named
from bertsmith.objectives.base import Logits
from bertsmith.objectives.decoding import decode_all, sample_windows, score_windows
from bertsmith.objectives.windows import Window
from bertsmith.results import ExportResult

# About a minute of DistilBERT on two cores. Larger splits are sampled.
MOST_TOKENS = 200_000
# A weak model's score can hide a broken graph, so logits are held to bounds too. Float32 graphs
# differ from the checkpoint by about 1e-5. Rounded ones are measured against the logits' own
# spread: INT8 moves DistilBERT's by 2% of it on average.
_EXACT = 0.01
_ROUNDED_SHARE = 0.2
_LEAST_SPREAD = 0.05


@dataclass
class Reference:
    """Rows, and the checkpoint's own logits for them."""

    examples: Sequence[Example]
    windows: Sequence[Window]
    logits: Sequence[Logits]
    settings: Settings
    # None when the rows have no labels.
    metric: str | None

    def sampled(self) -> "Reference":
        places = sample_windows(self.windows, MOST_TOKENS)
        windows, logits = [self.windows[p] for p in places], [self.logits[p] for p in places]
        return replace(self, windows=windows, logits=logits)


def judge(trial: Trial, reference: Reference, max_drop: float, rounded: bool) -> ExportResult:
    """`rounded` is for INT8 and float16, which cannot match the checkpoint closely."""
    examples, windows, settings = reference.examples, reference.windows, reference.settings
    again = [reference.logits[place] for place in spread_out(windows)] * 2
    batched, reshaped = _errors(trial.batched, reference.logits), _errors(trial.reshaped, again)
    if not (np.isfinite(batched).all() and np.isfinite(reshaped).all()):
        return ExportResult(status="rejected", reason="its outputs are not numbers")

    objective, metric = objective_named(settings.objective), reference.metric
    both = trial.batched, reference.logits
    answers = [decode_all(examples, windows, logits, settings) for logits in both]
    result = ExportResult(
        status="verified" if metric else "compared",
        rows=len(answers[0]),
        agreement=float(
            np.mean([objective.agree(a, b, settings) for a, b in zip(*answers, strict=True)])
        ),
        largest_logit_difference=float(max(batched.max(), reshaped.max())),
        latency_ms=round(trial.latency_ms, 3),
        rows_per_second=round(len(answers[0]) / trial.seconds, 1),
    )
    fault = None
    if metric:
        result.metrics, result.checkpoint_metrics = (
            score_windows(examples, windows, logits, settings)[1] for logits in both
        )
        fault = _lost(metric, result.metrics[metric], result.checkpoint_metrics[metric], max_drop)
    if fault := fault or _strayed(batched, reshaped, reference, rounded):
        result.status, result.reason = "rejected", fault
    elif not metric:
        result.reason = (
            f"only its outputs were compared with the checkpoint's, on {result.rows} bundled "
            "English support tickets; it was not scored, because no labelled rows were given"
        )
    return result


def _errors(ours: Sequence[Logits], theirs: Sequence[Logits]) -> Logits:
    return np.concatenate([np.abs(a - b).ravel() for a, b in zip(ours, theirs, strict=True)])


def _lost(metric: str, ours: float, theirs: float, max_drop: float) -> str | None:
    if merit(metric, theirs) - merit(metric, ours) <= max_drop * abs(theirs):
        return None
    return (
        f"its {metric} is {ours:.4f} against the checkpoint's {theirs:.4f}, a loss of more than "
        f"export.max_drop ({max_drop:g})"
    )


def _strayed(batched: Logits, reshaped: Logits, reference: Reference, rounded: bool) -> str | None:
    mean, spread = reference.settings.scale or (0, 1)
    if not rounded:
        worst = max(batched.max(), reshaped.max())
        fault = f"its logits differ from the checkpoint's by up to {worst:.3g}"
        return fault if worst > _EXACT * spread + 1e-6 * abs(mean) else None
    allowed = _ROUNDED_SHARE * max(float(np.vstack(reference.logits).std()), _LEAST_SPREAD * spread)
    if batched.mean() > allowed:
        return f"its logits differ from the checkpoint's by {batched.mean():.3g} on average"
    if reshaped.max() > max(allowed, 2 * float(batched.max())):
        return f"its logits differ by up to {reshaped.max():.3g} when a row is alone or padded"
    return None
