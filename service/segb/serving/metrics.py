"""Prometheus metrics. Several workers share a folder, so that any one of them reports for all."""

import os

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"  # read when prometheus_client is imported
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.0375, 0.05, 0.075, 0.1, 0.25, 1, 2.5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self.request_seconds = Histogram(
            "segb_request_duration_seconds",
            "Time from a request's headers to its response.",
            ["route", "status"],
            buckets=SECONDS,
            registry=registry,
        )
        self.answers = Counter(
            "segb_answers",
            "Bid answers, repeats included.",
            ["source", "reason", "model_version"],
            registry=registry,
        )
        self.history_faults = Counter(
            "segb_history_faults",
            "Failed reads and writes of a history, and corrupt or newer records.",
            ["kind"],
            registry=registry,
        )
        self.model = Gauge(
            "segb_model_info",
            "The model that serves, and its ONNX Runtime provider.",
            ["model_version", "provider"],
            multiprocess_mode="max",
            registry=registry,
        )

    def render(self) -> bytes:
        if SHARED_FOLDER_VARIABLE not in os.environ:
            return generate_latest(self._registry)
        every_worker = CollectorRegistry()
        MultiProcessCollector(every_worker)  # type: ignore[no-untyped-call]
        return generate_latest(every_worker)
