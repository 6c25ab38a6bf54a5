"""The gateway's Prometheus series of each task: decisions, the calibration, and who is missing."""

from prometheus_client import Counter

from coinfer.core.decisions import DECISIONS
from coinfer.core.results import Result
from coinfer.transport.aggregators import Aggregators
from coinfer.transport.metrics import Metrics, Samples


class GatewayMetrics(Metrics):
    def __init__(self, aggregators: Aggregators, name_classes: bool) -> None:
        """Metrics need no key, so a gateway that asks for keys names no class there."""
        super().__init__("gateway")
        self._aggregators, self._name_classes = aggregators, name_classes
        self.unrecorded = self._counter(
            "unrecorded_requests", "Requests that the access log lacks."
        )
        self.over_quota = self._counter("quota_refusals", "Requests past a user's quota.")
        self.gauge("aggregators", "Aggregators that it follows.", lambda: len(aggregators.links))
        meaning = "1 while the calibration of the default rule is stale."
        self.gauges("calibration_stale", meaning, ["task"], self._stale)
        meaning = "1 for each client that was there at the last calibration, and is not ready."
        self.gauges("missing_clients", meaning, ["task", "client"], self._missing_clients)
        meaning = "Classes that only missing clients hold."
        self.gauges("missing_classes", meaning, ["task", "class"], self._missing_classes)
        self._decisions = self._counter("decisions", "Predictions by decision.", "task", "decision")

    def count_decisions(self, task: str, result: Result) -> None:
        names = result.decision_names()
        for decision in set(names):
            self._decisions.labels(task, decision).inc(names.count(decision))

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"coinfer_gateway_{name}", meaning, labels, registry=self.registry)

    def _stale(self) -> Samples:
        for task in self._aggregators.answering():
            # A rate needs a counter's zero, and the counters are read after this.
            for decision in DECISIONS:
                self._decisions.labels(task.task, decision)
            yield (task.task,), task.rule().calibration.state == "stale"

    def _missing_clients(self) -> Samples:
        for task in self._aggregators.answering():
            yield from (((task.task, name), 1) for name in task.missing.clients)

    def _missing_classes(self) -> Samples:
        for task in self._aggregators.answering():
            if self._name_classes:
                yield from (((task.task, name), 1) for name in task.missing.classes)
            elif task.missing.classes:
                yield (task.task, ""), len(task.missing.classes)
