"""What the server tells Prometheus."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from jctr.data.batch import Batch
from jctr.data.features.schema import Schema
from jctr.data.io.block import Block, Distinct
from jctr.serving import context, drift

_SECONDS = 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10
_SIZES = [1 << power for power in range(11)]


class Metrics:
    """One server's, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = prometheus.CollectorRegistry()
        self.drift: Drift | None = None
        own: dict[str, Any] = {"namespace": "jctr", "registry": self.registry}
        self.requests = prometheus.Counter(
            "requests", "Requests for scores.", ["route", "status"], **own
        )
        self.seconds = prometheus.Histogram(
            "request_seconds", "The time to answer with scores.", ["route"], buckets=_SECONDS, **own
        )
        self.queue = prometheus.Gauge("queue_requests", "Requests that wait to be scored.", **own)
        self.batch_requests = prometheus.Histogram(
            "batch_requests", "The requests that were scored together.", buckets=_SIZES, **own
        )
        self.rows = prometheus.Counter("rows", "Rows that were scored.", **own)
        self.predictions = prometheus.Gauge(
            "prediction_sum", "The sum of their scores, by the label's place.", ["label"], **own
        )
        self.loads = prometheus.Counter("loads", "Exports that were read.", ["result"], **own)
        self.loaded = prometheus.Gauge(
            "loaded_timestamp_seconds", "When the export in use was taken up.", **own
        )
        for result in "ok", "failed":
            self.loads.labels(result)
        prometheus.ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def scored(self, requests: int, scores: np.ndarray) -> None:
        self.batch_requests.observe(requests)
        self.rows.inc(len(scores))
        for label, total in enumerate(np.atleast_1d(scores.sum(axis=0))):
            self.predictions.labels(label).inc(total)

    def collect(self) -> Iterator[Metric]:
        return self.drift.collect() if self.drift else iter(())


class Drift(drift.Monitor):
    """The usual monitor, which also keeps totals for as long as its export is in use."""

    def __init__(self, schema: Schema, valid: Mapping[str, Any] | None) -> None:
        super().__init__(schema, valid)
        self._checks = self._meter.checks if self._meter else []
        self._counts = np.zeros((2, len(self._checks)))
        self._unseen, self._rows = np.zeros(len(schema.fields)), 0

    def observe(self, block: Block, numbers: Distinct, batch: Batch) -> None:
        if self._meter:
            counts = np.stack(self._meter.count(block, numbers, batch), dtype=float)
            self._counts += counts
            self._window.counts += counts * context.row_weight(block)

    def report(self, unseen: np.ndarray, rows: int, *, shared: bool = False) -> None:
        self._unseen, self._rows = self._unseen + unseen, self._rows + rows
        super().report(*(unseen / rows, 1) if shared else (unseen, rows))

    def collect(self) -> Iterator[Metric]:
        labels, schema, valid = ["check", "column"], self._schema, self._valid
        hits = CounterMetricFamily("jctr_drift_hits", "How often a check held.", labels=labels)
        tries = CounterMetricFamily("jctr_drift_tries", "How often it could have.", labels=labels)
        usual = GaugeMetricFamily("jctr_drift_usual", "Their ratio in training.", labels=labels)
        warned = GaugeMetricFamily("jctr_drift_warning", "1 for an hour after one.", labels=labels)
        shares = schema.profile.shares if schema.profile else ()
        for check, held, tried, share in zip(self._checks, *self._counts, shares, strict=True):
            hits.add_metric(check, held)
            tries.add_metric(check, tried)
            usual.add_metric(check, share)
        for field, count in zip(schema.fields, self._unseen, strict=True):
            if field.rare_row is not None:
                hits.add_metric(check := ("unseen", field.name), count)
                tries.add_metric(check, self._rows)
                if valid and valid["rows"]:
                    usual.add_metric(check, valid["unseen"].get(field.name, 0) / valid["rows"])
        for check, said in self._said.copy().items():
            warned.add_metric(check, time.monotonic() < said + drift._QUIET_SECONDS)
        return iter((hits, tries, usual, warned))
