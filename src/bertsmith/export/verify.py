"""Compare an export's logits, predictions and score with its checkpoint's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bertsmith.export.measure import Measurement, sample_by_length
from bertsmith.formats.base import Tolerance
from bertsmith.models.inference_config import InferenceConfig
from bertsmith.objectives import get_objective, signed_score
from bertsmith.objectives.base import Logits
from bertsmith.objectives.decoding import decode_all, sample_windows, score_windows
from bertsmith.objectives.examples import Example
from bertsmith.objectives.windows import Window
from bertsmith.results import ExportResult

# About a minute of DistilBERT on two cores. Larger splits are sampled.
MAX_TOKENS = 200_000
# The least standard deviation of the logits that a relative tolerance is taken of.
_MIN_STD = 0.05


@dataclass
class Reference:
    """Rows, and the checkpoint's own logits for them."""

    examples: Sequence[Example]
    windows: Sequence[Window]
    logits: Sequence[Logits]
    settings: InferenceConfig
    # None when the rows have no labels.
    metric: str | None

    def sample(self) -> "Reference":
        indices = sample_windows(self.windows, MAX_TOKENS)
        windows, logits = [self.windows[i] for i in indices], [self.logits[i] for i in indices]
        return replace(self, windows=windows, logits=logits)


def verify(
    run: Measurement, reference: Reference, max_drop: float, tolerance: Tolerance
) -> ExportResult:
    examples, windows, settings = reference.examples, reference.windows, reference.settings
    expected = [reference.logits[index] for index in sample_by_length(windows)] * 2
    batched = _absolute_errors(run.batched, reference.logits)
    reshaped = _absolute_errors(run.reshaped, expected)
    if not (np.isfinite(batched).all() and np.isfinite(reshaped).all()):
        return ExportResult(status="rejected", reason="its logits are NaN or infinite")

    objective, metric = get_objective(settings.objective), reference.metric
    both = run.batched, reference.logits
    predictions = [decode_all(examples, windows, logits, settings) for logits in both]
    result = ExportResult(
        status="verified" if metric else "compared",
        rows=len(predictions[0]),
        agreement=float(
            np.mean(
                [
                    objective.predictions_agree(a, b, settings)
                    for a, b in zip(*predictions, strict=True)
                ]
            )
        ),
        largest_logit_difference=float(max(batched.max(), reshaped.max())),
        latency_ms=round(run.latency_ms, 3),
        rows_per_second=round(len(predictions[0]) / run.seconds, 1),
    )
    reason = None
    if metric:
        result.metrics, result.checkpoint_metrics = (
            score_windows(examples, windows, logits, settings)[1] for logits in both
        )
        scores = result.metrics[metric], result.checkpoint_metrics[metric]
        reason = _check_score(metric, *scores, max_drop)
    if reason := reason or _check_logits(batched, reshaped, reference, tolerance):
        result.status, result.reason = "rejected", reason
    elif not metric:
        result.reason = (
            f"only its outputs were compared with the checkpoint's, on {result.rows} bundled "
            "English support tickets; it was not scored, because no labelled rows were given"
        )
    return result


def _absolute_errors(actual: Sequence[Logits], expected: Sequence[Logits]) -> Logits:
    return np.concatenate([np.abs(a - b).ravel() for a, b in zip(actual, expected, strict=True)])


def _check_score(metric: str, actual: float, expected: float, max_drop: float) -> str | None:
    if signed_score(metric, expected) - signed_score(metric, actual) <= max_drop * abs(expected):
        return None
    return (
        f"its {metric} is {actual:.4f} against the checkpoint's {expected:.4f}, a loss of more "
        f"than export.max_drop ({max_drop:g})"
    )


def _check_logits(
    batched: Logits, reshaped: Logits, reference: Reference, tolerance: Tolerance
) -> str | None:
    mean, std = reference.settings.scale or (0, 1)
    if not tolerance.relative:
        worst = max(batched.max(), reshaped.max())
        reason = f"its logits differ from the checkpoint's by up to {worst:.3g}"
        return reason if worst > tolerance.limit * std + 1e-6 * abs(mean) else None
    allowed = tolerance.limit * max(float(np.vstack(reference.logits).std()), _MIN_STD * std)
    if batched.mean() > allowed:
        return f"its logits differ from the checkpoint's by {batched.mean():.3g} on average"
    if reshaped.max() > max(allowed, 2 * float(batched.max())):
        return f"its logits differ by up to {reshaped.max():.3g} when a row is alone or padded"
    return None
