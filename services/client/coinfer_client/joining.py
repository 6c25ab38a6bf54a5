"""Holding a `Join` stream to an aggregator."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator

import grpc

from coinfer.errors import CoinferError, Forbidden, Unavailable
from coinfer.transport.channels import (
    HEARTBEAT_SECONDS,
    SILENCE_SECONDS,
    credentials,
    open_channel,
    until_silent,
)
from coinfer.transport.status import from_rpc
from coinfer.v1.aggregator_pb2 import JoinRequest, JoinResponse
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from coinfer_client.settings import ClientSettings
from coinfer_client.standing import Standing

log = logging.getLogger(__name__)

_REFUSAL_PATIENCE = 2 * SILENCE_SECONDS
"""A dead predecessor can hold this client's name until its heartbeats are missed."""


class Joiner:
    def __init__(self, standing: Standing, hello: JoinRequest, settings: ClientSettings) -> None:
        self.joined: set[str] = set()
        self._standing = standing
        self._hello = hello
        self._settings = settings
        self._refused_since: float | None = None
        self._complaint = ""

    async def join(self, address: str) -> None:
        """Stay a member until the link breaks. Raise only what trying again cannot mend."""
        peer = f"the aggregator at {address}"
        failure: CoinferError = Unavailable(f"{peer} has stopped")
        try:
            async with open_channel(address, self._settings.tls) as channel:
                await self._hold(channel, address)
        except grpc.aio.AioRpcError as error:
            failure = from_rpc(error, peer)
        except TimeoutError:
            failure = Unavailable(f"{peer} is silent")
        finally:
            self.joined.discard(address)
        if isinstance(failure, Forbidden):
            self._refused_since = self._refused_since or time.monotonic()
            if time.monotonic() - self._refused_since > _REFUSAL_PATIENCE:
                raise failure
        elif failure.status < 429:
            raise failure
        elif str(failure) != self._complaint and not self.joined:
            self._complaint = str(failure)
            log.warning("%s; trying again every second", failure)

    async def _hold(self, channel: grpc.aio.Channel, address: str) -> None:
        call = AggregatorStub(channel).Join(metadata=credentials(self._settings.join_token))
        # The aggregator speaks first, as a write to a refused stream would hide the reason.
        async with until_silent():
            await call.read()
        async for request in self._requests():
            async with until_silent():
                with contextlib.suppress(asyncio.InvalidStateError):
                    await call.write(request)
                if not isinstance(await call.read(), JoinResponse):
                    return
            if address not in self.joined:
                self.joined.add(address)
                self._refused_since, self._complaint = None, ""
                log.info("joined the aggregator at %s as %r", address, self._standing.info.name)

    async def _requests(self) -> AsyncIterator[JoinRequest]:
        standing, seen, model_id = self._standing, -1, ""
        request = JoinRequest()
        request.CopyFrom(self._hello)
        while True:
            if seen != standing.changes.count:
                seen = standing.changes.count
                request.client.CopyFrom(standing.info)
                if standing.info.model.model_id == model_id:
                    request.client.ClearField("model")
                model_id = standing.info.model.model_id
            yield request
            request = JoinRequest()
            await standing.changes.wait(seen, HEARTBEAT_SECONDS)
