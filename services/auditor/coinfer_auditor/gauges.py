"""The newest results as Prometheus gauges. `client=""` is a task's combined answer."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from coinfer.transport.aggregators import Aggregators
from coinfer_auditor.staleness import marked
from coinfer_auditor.store import AuditStore

_GAUGES = {
    "leaks": ("1 if the verdict is `leaks`, 0 if `no leak found`.", ["client", "view"]),
    "auc": ("An attack's AUC.", ["client", "view", "attack"]),
    "epsilon": ("The best lower bound on epsilon.", ["client", "view"]),
    "class_auc": ("How well answers tell which classes a client holds.", ["client"]),
    "self_reported": ("1 if the newest report is the site's own word.", ["client"]),
    "failed": ("1 if the newest audit that ended has failed.", ["client"]),
    "finished_timestamp_seconds": ("When the newest report was made.", ["client"]),
}


class Gauges(Collector):
    """Made at each scrape, so that a departed client or a stale verdict leaves no series."""

    def __init__(self, store: AuditStore, aggregators: Aggregators) -> None:
        self._store = store
        self._aggregators = aggregators

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauges = {
            name: GaugeMetricFamily(f"coinfer_audit_{name}", meaning, labels=["task", *labels])
            for name, (meaning, labels) in _GAUGES.items()
        }
        # Copies, as a scrape runs on another thread.
        tasks = self._aggregators.statuses()
        serving = {(t.name, name) for t in tasks for name in (None, *(c.name for c in t.clients))}
        audits = marked(list(self._store.audits.values()), tasks)
        for subject, audit in {(a.task, a.client): a for a in audits if a.ended}.items():
            if subject in serving:
                gauges["failed"].add_metric(
                    [audit.task, audit.client or ""], audit.state == "failed"
                )
        latest = sorted(marked(list(self._store.latest.values()), tasks), key=lambda a: a.created)
        for audit in {(a.task, a.client): a for a in latest if tasks}.values():
            report, name = audit.report, [audit.task, audit.client or ""]
            if not (report and audit.finished) or audit.stale:
                continue
            gauges["finished_timestamp_seconds"].add_metric(name, audit.finished.timestamp())
            gauges["self_reported"].add_metric(name, report.self_reported)
            if report.class_exposure:
                gauges["class_auc"].add_metric(name, report.class_exposure.auc)
            combined = None if audit.network_stale else report.network
            views = {"direct": report, "network": combined} if audit.client else {"network": report}
            for view, findings in views.items():
                if findings and findings.verdict != "too little data":
                    gauges["leaks"].add_metric([*name, view], findings.verdict == "leaks")
                if findings and findings.attacks:
                    gauges["epsilon"].add_metric([*name, view], findings.epsilon)
                    for attack, result in findings.attacks.items():
                        gauges["auc"].add_metric([*name, view, attack], result.auc)
        yield from gauges.values()
