"""Prometheus metrics. No label holds anything that a client sent."""

import math
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from bertsmith.serving.champion import Champion

_SECONDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self, champion: Champion) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter(
            "bertsmith_requests", "Prediction requests.", ["status"], registry=registry
        )
        self.seconds = Histogram(
            "bertsmith_request_seconds", "Their latency.", buckets=_SECONDS, registry=registry
        )
        self.in_flight = Gauge(
            "bertsmith_requests_in_flight", "Those that are not yet answered.", registry=registry
        )
        self.dropped = Counter(
            "bertsmith_dropped_requests", "Those whose client left early.", registry=registry
        )
        self.rows = Counter("bertsmith_rows", "Predicted rows.", ["outcome"], registry=registry)
        self.batch_size = Histogram(
            "bertsmith_batch_size",
            "Windows in a batch.",
            buckets=(1, 2, 4, 8, 16, 32),
            registry=registry,
        )
        ProcessCollector(registry=registry)
        registry.register(_ModelCollector(champion))


class _ModelCollector(Collector):
    """Computed when they are scraped."""

    def __init__(self, champion: Champion) -> None:
        self.champion = champion

    def collect(self) -> Iterator[GaugeMetricFamily]:
        served = self.champion.current
        labels = {key: str(value or "") for key, value in served.id}
        info = GaugeMetricFamily("bertsmith_model_info", "The model in service.", labels=[*labels])
        info.add_metric([*labels.values()], 1)
        yield info
        failed = self.champion.failure is not None
        yield GaugeMetricFamily("bertsmith_update_failed", "The champion would not load.", failed)
        if not (drift := served.drift()):
            return
        for name, description in {
            "detected": "Whether the latest rows differ from the held-out rows.",
            "rows": "How many rows that is judged on.",
            "class_shift": "The share of predictions that changed class, beyond sampling noise.",
            "confidence": "Their mean score.",
            "outlier_share": "The share of them that are outliers.",
            "estimated_accuracy": "Their accuracy, estimated without labels.",
        }.items():
            value = getattr(drift, name)
            value = math.nan if value is None else float(value)
            yield GaugeMetricFamily(f"bertsmith_drift_{name}", description, value)
