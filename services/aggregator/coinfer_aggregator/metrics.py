"""The aggregator's Prometheus series. A client's own go when it does."""

import collections
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import get_args

from prometheus_client import Counter, Histogram

from coinfer.core.spec import State
from coinfer.core.task_names import frozen_name
from coinfer.federation.fanout import FAILURES
from coinfer.tasks.task import Task
from coinfer.transport.metrics import SECONDS, Metrics, Samples


class AggregatorMetrics(Metrics):
    def __init__(self) -> None:
        super().__init__("aggregator")
        self._tasks: dict[str, ClientSeries] = {}
        self._latency = Histogram(
            "coinfer_aggregator_client_seconds",
            "Latency of each client's valid answers.",
            ["task", "client"],
            buckets=SECONDS,
            registry=self.registry,
        )
        self._failures = Counter(
            "coinfer_aggregator_client_failures",
            "Each client's missing or dropped answers.",
            ["task", "client", "reason"],
            registry=self.registry,
        )

    def count_members(self, tasks: Iterable[Task]) -> None:
        def members() -> Samples:
            for task in tasks:
                states = collections.Counter(client.status.state for client in task.membership)
                yield from (((task.name, state), states[state]) for state in get_args(State))

        def quorums() -> Samples:
            return (((task.name,), task.policy.quorum) for task in tasks)

        self.gauges("members", "Members.", ["task", "state"], members)

        def answering() -> Samples:
            for task in tasks:
                promoted = frozen_name(task.name, task.rules.snapshots.promoted)
                members = (
                    c for t in (task, *task.snapshots) if t.name == promoted for c in t.membership
                )
                yield (task.name,), sum(client.status.state == "ready" for client in members)

        meaning = "Ready members of the promoted snapshot, or else of the task."
        self.gauges("answering_members", meaning, ["task"], answering)
        self.gauges("quorum", "Answers that a query needs.", ["task"], quorums)

    def of_task(self, name: str) -> "ClientSeries":
        return self._tasks.setdefault(name, ClientSeries(name, self._latency, self._failures))


class ClientSeries:
    """The series of one task's clients."""

    def __init__(self, task: str, latency: Histogram, failures: Counter) -> None:
        self._task, self._latency, self._failures = task, latency, failures
        self._latencies: dict[str, Histogram] = {}
        self._holders: collections.Counter[str] = collections.Counter()

    @contextmanager
    def of_member(self, name: str) -> Iterator[None]:
        """A client that comes back may begin its block before the last one has ended."""
        self._holders[name] += 1
        self._latencies[name] = self._latency.labels(self._task, name)
        for reason in FAILURES:
            self._failures.labels(self._task, name, reason)
        try:
            yield
        finally:
            self._holders[name] -= 1
            if not self._holders[name]:
                del self._holders[name], self._latencies[name]
                self._latency.remove(self._task, name)
                for reason in FAILURES:
                    self._failures.remove(self._task, name, reason)

    def answered(self, name: str, seconds: float) -> None:
        if name in self._latencies:
            self._latencies[name].observe(seconds)

    def failed(self, name: str, reason: str) -> None:
        if name in self._latencies:
            self._failures.labels(self._task, name, reason).inc()
