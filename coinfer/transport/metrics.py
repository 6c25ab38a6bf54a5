"""The Prometheus series that every service has."""

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

from coinfer.transport.addresses import join_address, listen
from coinfer.transport.tls.expiry import ExpiryMonitor

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


class Metrics:
    """Series named `coinfer_<service>_…`, in a registry that a service adds its own to."""

    def __init__(self, service: str) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.certificates = ExpiryMonitor()
        registry.register(self.certificates)
        name = f"coinfer_{service}"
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
