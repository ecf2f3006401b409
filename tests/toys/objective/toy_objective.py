"""A toy objective: a count for a text, learned on a log scale."""

import math

import numpy as np

from bertsmith.data.table import UnusableRowError, cell_text
from bertsmith.metrics.jackknife import means
from bertsmith.metrics.metric import Metric
from bertsmith.objectives.sequence import SequenceObjective
from bertsmith.objectives.windows import float_targets


class Count(SequenceObjective):
    name = "count"
    loss = "squared"
    metrics = (Metric("mae", greater_is_better=False, range=(0, math.inf)), Metric("exact"))
    target_key = prediction_key = "count"

    def parse_targets(self, table, columns, data):
        for cell in map(cell_text, table.columns[columns.label]):
            yield {"count": int(cell)} if cell.isdecimal() else UnusableRowError("no count")

    def output_labels(self, classes):
        return ("log_count",)

    def target_encoder(self, config):
        return lambda example: float_targets([math.log1p(example.get("count", 0))])

    def decode(self, example, windows, logits, config, options):
        return {"count": max(0, round(math.expm1(np.mean(logits))))}

    def prediction_fields(self, config, options):
        self.refuse_options(top_k=options.top_k, min_score=options.min_score)
        return {"count": int}

    def compute_metrics(self, targets, predictions, groups):
        errors = np.abs(np.subtract(targets, [each["count"] for each in predictions]))
        return means(groups, errors), means(groups, errors == 0)
