"""The Prometheus series that every service has."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from coinfer.core.task_names import DEFAULT_TASK
from coinfer.transport.addresses import join_address, listen
from coinfer.transport.tls.expiry import ExpiryMonitor

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


class _Registry(CollectorRegistry):
    """The task of a network that has no folder of them needs no label."""

    def collect(self) -> Iterator[Metric]:
        for family in super().collect():
            for sample in family.samples:
                if sample.labels.get("task") == DEFAULT_TASK:
                    del sample.labels["task"]
            yield family


Samples = Iterable[tuple[Sequence[str], float]]
"""Each series' label values, and its value."""


class _Gauge(Collector):
    def __init__(self, name: str, meaning: str, labels: Sequence[str], read: Callable[[], Samples]):
        self._family, self._read = partial(GaugeMetricFamily, name, meaning, labels=labels), read

    def collect(self) -> Iterator[Metric]:
        family = self._family()
        for labels, value in self._read():
            family.add_metric(labels, value)
        yield family


class Metrics:
    """Series named `coinfer_<service>_…`, in a registry that a service adds its own to."""

    def __init__(self, service: str) -> None:
        self.registry = registry = _Registry()
        ProcessCollector(registry=registry)
        self.certificates = ExpiryMonitor()
        registry.register(self.certificates)
        self._prefix = name = f"coinfer_{service}"
        self._requests = Counter(f"{name}_requests", "Requests.", ["route"], registry=registry)
        self._errors = Counter(
            f"{name}_errors", "Failed requests.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            f"{name}_request_seconds", "Latency.", ["route"], buckets=SECONDS, registry=registry
        )
        self.batch_images = Histogram(
            f"{name}_batch_images",
            "Images in one batch.",
            buckets=[2**power for power in range(9)],
            registry=registry,
        )
        self._routes: dict[str, tuple[Counter, Histogram]] = {}

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        self.gauges(name, meaning, (), lambda: [((), read())])

    def gauges(
        self, name: str, meaning: str, labels: Sequence[str], read: Callable[[], Samples]
    ) -> None:
        """Series that are read at each scrape, in its thread, so that what has gone leaves none."""
        self.registry.register(_Gauge(f"{self._prefix}_{name}", meaning, labels, read))

    def record(self, route: str, status: int, seconds: float) -> None:
        """`route` must come from a fixed set, never from a caller's text."""
        if route not in self._routes:
            self._routes[route] = self._requests.labels(route), self._seconds.labels(route)
        requests, latency = self._routes[route]
        requests.inc()
        latency.observe(seconds)
        if status >= 400:
            self._errors.labels(route, str(status)).inc()

    def serve(self, host: str, port: int) -> str:
        """Serve the series from a thread of their own, and return the URL."""
        listen(host, port, "--metrics-port").close()
        server, _ = prometheus_client.start_http_server(port, host, self.registry)
        return f"http://{join_address(host, server.server_port)}/metrics"
