"""The aggregator's Prometheus series. A client's own go when it does."""

import collections
from collections.abc import Iterable

from prometheus_client import Counter, Gauge, Histogram

from coinfer.transport.metrics import SECONDS, Metrics
from coinfer.transport.statuses import STATE_NAMES
from coinfer.v1.common_pb2 import State

FAILURES = ("deadline", "error", "refused", "shape", "probabilities", "confidence", "evidence")


class AggregatorMetrics(Metrics):
    def __init__(self, quorum: int) -> None:
        super().__init__("aggregator")
        name, registry = "coinfer_aggregator", self.registry
        Gauge(f"{name}_quorum", "Answers that a query needs.", registry=registry).set(quorum)
        self._members = Gauge(f"{name}_members", "Members.", ["state"], registry=registry)
        self._latency = Histogram(
            f"{name}_client_seconds",
            "Latency of each client's valid answers.",
            ["client"],
            buckets=SECONDS,
            registry=registry,
        )
        self._failures = Counter(
            f"{name}_client_failures",
            "Each client's missing or dropped answers.",
            ["client", "reason"],
            registry=registry,
        )
        self._latencies: dict[str, Histogram] = {}
        self.count_states([])

    def count_states(self, states: Iterable[State.ValueType]) -> None:
        counts = collections.Counter(states)
        for state, name in STATE_NAMES.items():
            self._members.labels(name).set(counts[state])

    def add_client(self, name: str) -> None:
        self._latencies[name] = self._latency.labels(name)
        for reason in FAILURES:
            self._failures.labels(name, reason)

    def remove_client(self, name: str) -> None:
        del self._latencies[name]
        self._latency.remove(name)
        for reason in FAILURES:
            self._failures.remove(name, reason)

    def answered(self, name: str, seconds: float) -> None:
        if name in self._latencies:
            self._latencies[name].observe(seconds)

    def failed(self, name: str, reason: str) -> None:
        if name in self._latencies:
            self._failures.labels(name, reason).inc()
