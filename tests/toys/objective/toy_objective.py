"""A toy objective: a count for a text, learned on a log scale."""

import math
from typing import ClassVar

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
    prediction_types: ClassVar = {"count": int}
    refused_options = ("top_k", "min_score")

    def parse_targets(self, table, columns, data):
        for cell in map(cell_text, table.columns[columns.label]):
            yield {"count": int(cell)} if cell.isdecimal() else UnusableRowError("no count")

    def output_labels(self, classes):
        return ("log_count",)

    def target_encoder(self, config):
        return lambda example: float_targets([math.log1p(example.get("count", 0))])

    def decode(self, output, options):
        return {"count": max(0, round(math.expm1(np.mean(output.logits))))}

    def compute_metrics(self, pairs, groups):
        errors = np.abs([target - prediction["count"] for target, prediction in pairs])
        return means(groups, errors), means(groups, errors == 0)
