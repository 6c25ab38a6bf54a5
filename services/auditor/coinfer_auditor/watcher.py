"""The auditor's picture of the network, from every aggregator's `Watch`."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable

import grpc

from coinfer.core.audits import Audit
from coinfer.core.heartbeats import SILENCE_SECONDS
from coinfer.errors import Unavailable
from coinfer.federation.replicas import NetworkStatus
from coinfer.transport.channels import credentials, open_channel
from coinfer.transport.discovery import for_each_replica
from coinfer.transport.status import from_rpc
from coinfer.transport.watch import WatchReader
from coinfer.v1.aggregator_pb2 import WatchRequest, WatchResponse
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from coinfer_auditor.settings import AuditorSettings
from coinfer_auditor.staleness import Judge

log = logging.getLogger(__name__)


class Watcher:
    def __init__(self, settings: AuditorSettings) -> None:
        self.networks: dict[str, NetworkStatus] = {}
        """By the address of the aggregator that describes it."""
        self._settings = settings
        self._trouble = (
            f"the auditor reaches no aggregator at {settings.aggregator}; check its --aggregator"
        )

    async def follow(self) -> None:
        await for_each_replica(self._settings.aggregator, self._watch)

    def best(self) -> tuple[str, NetworkStatus]:
        """The aggregator with the most ready clients, and its network."""
        if not self.networks:
            raise Unavailable(self._trouble)
        # A copy, as a scrape calls this from another thread.
        return max(list(self.networks.items()), key=lambda item: len(item[1].models))

    def marked(self, audits: Iterable[Audit]) -> list[Audit]:
        """With what has changed since each, which is unknown while no aggregator answers."""
        with contextlib.suppress(Unavailable):
            return list(map(Judge(self.best()[1]).marked, audits))
        return list(audits)

    async def _watch(self, address: str) -> None:
        metadata = credentials(self._settings.service_token)
        async with open_channel(address, self._settings.tls) as channel:
            stream = AggregatorStub(channel).Watch(WatchRequest(deltas=True), metadata=metadata)
            reader = WatchReader()
            try:
                while True:
                    message = await asyncio.wait_for(stream.read(), SILENCE_SECONDS)
                    if not isinstance(message, WatchResponse):
                        return
                    if message.HasField("network"):
                        self.networks[address] = reader.network(message)
            except grpc.aio.AioRpcError as error:
                trouble = f"the auditor has no aggregator: {from_rpc(error, address)}"
                if trouble != self._trouble:
                    log.warning("%s", trouble)
                self._trouble = trouble
            except TimeoutError:
                log.warning("the aggregator at %s is silent", address)
            finally:
                self.networks.pop(address, None)
