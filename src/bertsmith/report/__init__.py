"""The report, one HTML file that loads nothing from the network, and the model card."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import yaml

from bertsmith.metrics.selective import CoverageCurve
from bertsmith.objectives import get_objective, signed_score
from bertsmith.objectives.scores import MISTAKES_FILE, read_predictions
from bertsmith.report.rendering import render
from bertsmith.results import Result
from bertsmith.store.output import MODEL_CARD_FILE

REPORT_FILE = "report.html"
BASELINE_TITLES = {
    "majority": "always predicting the majority class",
    "mean": "always predicting the mean",
    "tfidf": "TF-IDF with a linear model",
}


class TrainingDetails(TypedDict):
    base: dict[str, str | None]
    # The fine-tune step's metadata.
    history: Mapping[str, object]
    # Whether the selection split was too small to choose a checkpoint.
    kept_last: bool
    cross_validated: bool
    # The validation curve is on the selection split, which need not be the scored split.
    curve_rows: int
    curve_is_sampled: bool
    curve_is_scored: bool


def unbeaten_baseline(result: Result) -> str | None:
    """The baseline that does at least as well as the model. Of two, the less trivial."""
    metric = result.metric
    for name, scores in reversed(result.baselines.items()):
        if signed_score(metric, scores[metric]) >= signed_score(metric, result.metrics[metric]):
            return name
    return None


def _coverage_points(confidences: Sequence[tuple[float, bool]]) -> list[tuple[float, ...]]:
    """Coverage, accuracy and min_score, at each twentieth of the predictions."""
    if not confidences:
        return []
    curve = CoverageCurve.of(*np.array(confidences, np.float64).T)
    indices = np.unique(np.searchsorted(curve.coverage, np.arange(1, 21) / 20))
    return list(
        map(tuple, np.array([curve.coverage, curve.accuracy, curve.scores]).T[indices].tolist())
    )


class Report:
    def __init__(
        self,
        name: str,
        result: Result,
        training: TrainingDetails | None,
        mistake_count: int,
        sources: Sequence[str] = (),
    ) -> None:
        shown = (
            "objective",
            "split",
            "metrics",
            "metric",
            "interval",
            "baselines",
            "warnings",
            "folds",
        )
        exports = result.exports or {}
        # The templates' variables. They are the report's cache key too, so they hold no path,
        # except where a row's number needs its source.
        self.context: dict[str, Any] = {key: getattr(result, key) for key in shown} | {
            "name": name,
            "training": training,
            "mistake_count": mistake_count,
            "sources": list(sources) if len(sources) > 1 else [],
            # As lists, since the cache key ignores a dict's order.
            "slices": {
                column: [{"value": value, **x.model_dump()} for value, x in values.items()]
                for column, values in result.slices.items()
            },
            "scored_model": result._scored_model_label,
            "scored_rows": result._scored_rows,
            "base_model": result.base_model and result.base_model.model_dump(),
            "unbeaten_baseline": unbeaten_baseline(result),
            "abstention": str(result.answered or ""),
            "in_service": str((result.promotion and result.promotion.in_service) or ""),
            "promotion": result.promotion and result.promotion.model_dump(),
            "findings": result.findings and result.findings.model_dump(),
            "data": {split: counts.model_dump() for split, counts in result.data.items()},
            "exports": {k: x.model_dump(exclude={"uri", "triton"}) for k, x in exports.items()},
        }

    def write(self, folder: Path, analysis: Mapping[str, object], evaluation: Path) -> None:
        objective, rows = get_objective(self.context["objective"]), read_predictions(evaluation)
        predicted = {pair.predicted for row in rows for pair in objective.label_pairs(row)}
        mistakes = json.loads((evaluation / MISTAKES_FILE).read_text())
        variables = {"mistakes": mistakes, "predicted": predicted, **analysis}
        variables["coverage"] = _coverage_points(objective.confidences(rows))
        page = self._render("report.html.jinja", **variables, supervised=objective.is_supervised)
        (folder / REPORT_FILE).write_text(page, encoding="utf-8")
        if training := self.context["training"]:
            # The front matter that the Hugging Face hub reads.
            base, task = training["base"], objective.hub_task
            front = {"library_name": "transformers", "pipeline_tag": task, "tags": ["bertsmith"]}
            if base["revision"]:  # a hub id
                front["base_model"] = base["model"].partition("@")[0]
            card = self._render("card.md.jinja", **analysis, front_matter=yaml.safe_dump(front))
            (folder / MODEL_CARD_FILE).write_text(card, encoding="utf-8")

    def _render(self, template: str, /, **variables: object) -> str:
        return render(template, variables | self.context | {"baseline_titles": BASELINE_TITLES})
