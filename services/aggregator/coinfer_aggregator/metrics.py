"""The aggregator's Prometheus series. A client's own go when it does."""

import collections
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from prometheus_client import Counter, Gauge, Histogram

from coinfer.federation.fanout import FAILURES
from coinfer.federation.membership import Membership
from coinfer.transport.metrics import SECONDS, Metrics
from coinfer.transport.statuses import STATE_NAMES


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
        self._holders: collections.Counter[str] = collections.Counter()

    def count_members(self, membership: Membership) -> None:
        """At each scrape, and not at each change, which would cost a look at every client."""

        def count(state: str) -> int:
            return sum(client.status.state == state for client in membership)

        for state in STATE_NAMES.values():
            self._members.labels(state).set_function(partial(count, state))

    @contextmanager
    def client_series(self, name: str) -> Iterator[None]:
        """A client that comes back may begin its block before the last one has ended."""
        self._holders[name] += 1
        self._latencies[name] = self._latency.labels(name)
        for reason in FAILURES:
            self._failures.labels(name, reason)
        try:
            yield
        finally:
            self._holders[name] -= 1
            if not self._holders[name]:
                del self._holders[name], self._latencies[name]
                self._latency.remove(name)
                for reason in FAILURES:
                    self._failures.remove(name, reason)

    def answered(self, name: str, seconds: float) -> None:
        if name in self._latencies:
            self._latencies[name].observe(seconds)

    def failed(self, name: str, reason: str) -> None:
        if name in self._latencies:
            self._failures.labels(name, reason).inc()
