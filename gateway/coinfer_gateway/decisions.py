"""The Prometheus series of decisions and of the calibration."""

from prometheus_client import CollectorRegistry, Counter, Gauge

from coinfer.core.decisions import DECISIONS
from coinfer.federation.requests import Outcome
from coinfer_gateway.aggregators import Aggregators


class DecisionMetrics:
    def __init__(self, registry: CollectorRegistry, aggregators: Aggregators) -> None:
        name = "coinfer_gateway"
        counter = Counter(
            f"{name}_decisions", "Predictions by their decision.", ["decision"], registry=registry
        )
        self._counters = {decision: counter.labels(decision) for decision in DECISIONS}
        meaning = "1 while the calibration of the default rule is stale."
        Gauge(f"{name}_calibration_stale", meaning, registry=registry).set_function(
            lambda: any(
                rule.name == replica.network.default_rule and rule.calibration.state == "stale"
                for replica in list(aggregators.replicas.all)
                for rule in replica.network.rules
            )
        )

    def count(self, outcome: Outcome) -> None:
        names = outcome.decision_names()
        for decision in set(names):
            self._counters[decision].inc(names.count(decision))
