"""Warning, in the log and to Prometheus, before a certificate expires."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from coinfer.transport.tls.identity import Identity, identity_of, read_bundle

log = logging.getLogger(__name__)

NOTICE = timedelta(days=30)
_LOOK_SECONDS = 600


class ExpiryMonitor(Collector):
    def __init__(self) -> None:
        self._sources: dict[Callable[[], Identity], None] = {}
        self._warned: dict[Identity, date] = {}

    def add(self, source: Callable[[], Identity]) -> None:
        """`source()` is the certificate that is in use now."""
        self._sources[source] = None

    def add_folder(self, folder: Path) -> None:
        self.add(lambda: read_bundle(folder).identity)
        self.add(lambda: identity_of(read_bundle(folder).authority))

    @contextmanager
    def peer(self, identity: Identity | None) -> Iterator[None]:
        """Watch a client's certificate too, as the operator cannot see that site's log."""
        if not identity:
            yield
            return
        self.add(source := lambda: identity)
        self._warn(identity)
        try:
            yield
        finally:
            del self._sources[source]

    async def run(self) -> None:
        while self._sources:
            for source in list(self._sources):
                self._warn(source())
            await asyncio.sleep(_LOOK_SECONDS)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        latest_first = sorted((s() for s in list(self._sources)), key=lambda c: c.expires)[::-1]
        name = "coinfer_certificate_expiry_timestamp_seconds"
        family = GaugeMetricFamily(name, "When a certificate in use expires.", labels=["holder"])
        for holder, expires in {each.name: each.expires for each in latest_first}.items():
            family.add_metric([holder], expires.timestamp())
        yield family

    def _warn(self, identity: Identity) -> None:
        now = datetime.now(UTC)
        if identity.expires - now < NOTICE and self._warned.get(identity) != now.date():
            self._warned[identity] = now.date()
            log.warning(
                "the certificate of %r expires at %s; have it renewed, as by `coinfer certs renew`",
                identity.name,
                f"{identity.expires:%Y-%m-%d %H:%M} UTC",
            )
