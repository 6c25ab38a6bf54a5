"""The adapter's series and health checks, on one port."""

import threading
import time
from collections.abc import Callable
from http.server import ThreadingHTTPServer

from prometheus_client import Counter, MetricsHandler

from coinfer.transport.addresses import join_address, listen
from coinfer.transport.metrics import Metrics
from coinfer_pacs.routing import REASONS
from coinfer_pacs.spool import Spool


class PacsMetrics(Metrics):
    def __init__(self, spool: Spool) -> None:
        super().__init__("pacs")
        self.passed_over = self._counter("passed_over", "Instances not asked about.", "reason")
        self.reports = self._counter("reports", "Reports that the archive took.", "completion")
        for reason in REASONS:
            self.passed_over.labels(reason)
        # An alert sees no increase in a series that starts at 1.
        self._errors.labels("store", "429")

        def waits() -> list[float]:
            now = time.time()
            return [now - each.waits_since for each in spool.studies() if each.due is not None]

        self.gauge("waiting_studies", "Studies with work left.", lambda: len(waits()))
        self.gauge("longest_wait_seconds", "Since one fell quiet.", lambda: max([0, *waits()]))
        self.gauge("spool_bytes", "Of all images in the spool.", lambda: spool.used)
        self.gauge("spool_limit_bytes", "The room for images.", lambda: spool.limit)

    def _counter(self, name: str, meaning: str, label: str) -> Counter:
        return Counter(f"{self._prefix}_{name}", meaning, [label], registry=self.registry)

    def serve_with(self, checks: dict[str, Callable[[], bool]], host: str, port: int) -> str:
        """As `serve`, and each path in `checks` answers 200 or 503."""

        class Handler(MetricsHandler):
            registry = self.registry
            timeout = 30

            def do_GET(self) -> None:
                if self.path not in checks:
                    return super().do_GET()
                self.send_response(200 if checks[self.path]() else 503)
                self.end_headers()

        server = ThreadingHTTPServer((host, port), Handler, bind_and_activate=False)
        server.socket.close()
        server.socket = listen(host, port, "--metrics-port")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"http://{join_address(host, server.socket.getsockname()[1])}/metrics"
