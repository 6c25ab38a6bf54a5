"""Staying a member at every aggregator that accepts this client."""

import asyncio
import contextlib
import logging
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from coinfer.core.heartbeats import SILENCE_SECONDS
from coinfer.core.lifecycle import race
from coinfer.errors import CoinferError, Forbidden, InvalidInput, Unavailable
from coinfer.models.runtime import Model
from coinfer.transport.channels import PIECE_BYTES, credentials, until_silent
from coinfer.transport.dialing import Dialer, Endpoint
from coinfer.transport.discovery import keep_connected
from coinfer.transport.encoders import fetch_offered
from coinfer.transport.status import from_rpc
from coinfer.transport.statuses import pack_model, unpack_encoder
from coinfer.transport.tensors import pack
from coinfer.transport.tls.identity import until_renewed
from coinfer.v1.aggregator_pb2 import GiveMomentRequest, JoinRequest, JoinResponse
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from coinfer_client.encoders import EncoderFollower
from coinfer_client.servicer import Predictor
from coinfer_client.session import Session, warn_of_refused_model
from coinfer_client.settings import ClientSettings
from coinfer_client.state import ClientState
from coinfer_client.work import Auditor, WorkStream

if TYPE_CHECKING:
    from coinfer.v1.aggregator_pb2_grpc import AggregatorAsyncStub

log = logging.getLogger(__name__)

_NAME_PATIENCE = 2 * SILENCE_SECONDS
"""A dead predecessor can hold this client's name until its heartbeats are missed."""
_CONNECT_SECONDS = 2 * SILENCE_SECONDS
_REFUSED_PAUSE = 4.0
_NOTICE_SECONDS = 0.2
"""Time for an aggregator to hear that the client is leaving, or has gone."""


@dataclass
class _Record:
    """How it has gone with one aggregator since the client was last a member there."""

    session: Session | None = None
    complaint: str = ""
    forbidden_since: float | None = None
    refuses: bool = False
    refused_model: Model | None = None


class Joiner:
    def __init__(
        self,
        state: ClientState,
        predictor: Predictor,
        settings: ClientSettings,
        encoders: EncoderFollower,
    ) -> None:
        self._encoders = encoders
        self.auditor: Auditor | None = None
        self._state = state
        self._predictor = predictor
        self._dials_out = settings.dial_out and not settings.advertise
        # An aggregator that calls back would call the proxy.
        self._dialer = Dialer(settings.aggregator, settings, use_proxy=self._dials_out)
        self._metadata = credentials(settings.join_token)
        self._tls = settings.tls
        self._records: dict[Endpoint, _Record] = {}

    @property
    def sessions(self) -> list[Session]:
        return [r.session for r in self._records.values() if r.session and r.session.is_member]

    async def run(self, hello: JoinRequest) -> None:
        """Until cancelled, or until every aggregator refuses this client."""
        while True:
            await race(
                keep_connected(self._find, partial(self._join, hello)), until_renewed(self._tls)
            )
            log.info("joining again, with the renewed certificate")
            await asyncio.sleep(_NOTICE_SECONDS)

    async def leave(self, grace: float) -> None:
        """An aggregator ends a work stream once no query needs it."""
        self._state.leave()
        if any(not session.work for session in self.sessions):
            await asyncio.sleep(_NOTICE_SECONDS)
        ends = time.monotonic() + grace
        while any(session.work for session in self.sessions) and time.monotonic() < ends:
            await asyncio.sleep(0.02)

    async def _find(self) -> set[Endpoint]:
        found = set() if self._state.is_leaving else await self._dialer.endpoints()
        known = found | {endpoint for endpoint, record in self._records.items() if record.session}
        self._records = {each: self._records.get(each) or _Record() for each in known}
        return found

    async def _join(self, hello: JoinRequest, endpoint: Endpoint) -> None:
        record, peer = self._records[endpoint], f"the aggregator at {endpoint}"
        session = Session(endpoint, self._state, self._predictor, record.refused_model)
        record.session, record.refused_model = session, None
        failure: CoinferError = Unavailable(f"{peer} has stopped")
        try:
            await self._hold(endpoint, session, JoinRequest.FromString(hello.SerializeToString()))
        except grpc.aio.AioRpcError as error:
            failure = from_rpc(error, peer, explain=True)
        except TimeoutError:
            failure = Unavailable(f"{peer} is silent")
        except CoinferError as error:
            failure = error
        finally:
            record.session = None
        if session.is_member:
            record.complaint, record.forbidden_since = "", None
        earlier = self._state.accepted.get(endpoint.target)
        if (
            isinstance(failure, InvalidInput)
            and earlier
            and session.unconfirmed not in (None, earlier)
        ):
            record.refused_model, record.refuses = session.unconfirmed, False
            warn_of_refused_model(endpoint, str(failure))
        elif not self._state.is_leaving:
            await self._failed(record, peer, failure)

    async def _failed(self, record: _Record, peer: str, failure: CoinferError) -> None:
        record.refuses = failure.status < 429
        if isinstance(failure, Forbidden):
            record.forbidden_since = record.forbidden_since or time.monotonic()
            record.refuses = time.monotonic() - record.forbidden_since > _NAME_PATIENCE
            if not record.refuses:
                return
        found_all = {each.target for each in self._records} == set(self._dialer.targets)
        if found_all and all(r.refuses for r in self._records.values()) and not self.sessions:
            raise failure
        if str(failure) != record.complaint:
            record.complaint = str(failure)
            if record.refuses:
                log.warning("%s refuses this client: %s", peer, failure)
            else:
                log.warning("%s; trying again every second", failure)
        if record.refuses:
            await asyncio.sleep(_REFUSED_PAUSE)

    async def _hold(self, endpoint: Endpoint, session: Session, hello: JoinRequest) -> None:
        async with contextlib.AsyncExitStack() as channels:
            stub = AggregatorStub(await channels.enter_async_context(self._dialer.open(endpoint)))
            call = stub.Join(metadata=self._metadata)
            # The aggregator speaks first, as a write to a refused stream would hide the reason.
            with self._dialer.attempt(endpoint):
                async with until_silent(_CONNECT_SECONDS):
                    greeting = await call.read()
                if not isinstance(greeting, JoinResponse):
                    return
                if endpoint.proxy and not greeting.offers_work:
                    raise Unavailable(f"the aggregator at {endpoint} is too old for a proxy")
            offered = session.encoder = unpack_encoder(greeting.encoder)
            self._encoders.check(offered)
            if self._dials_out and greeting.offers_work:
                if not greeting.one_connection:
                    second = await channels.enter_async_context(self._dialer.open(endpoint))
                    stub = AggregatorStub(second)
                work = stub.Work(metadata=self._metadata)
                session.work = WorkStream(work, self._predictor, self.auditor)
                async with until_silent(_CONNECT_SECONDS):
                    hello.ticket = await session.work.ticket()
            elif self._dials_out:
                log.info("the aggregator at %s is older, and calls this client back", endpoint)
            introduce = partial(self._give_moment, stub, hello.predict_token)
            await race(
                session.run(call, hello, greeting.patience_seconds, introduce),
                self._encoders.follow(offered, partial(self._fetch_encoder, endpoint)),
            )

    async def _fetch_encoder(self, endpoint: Endpoint, store: Path, digest: str) -> None:
        async with self._dialer.open(endpoint) as channel:
            await fetch_offered(channel, self._metadata, store, digest)

    async def _give_moment(self, stub: "AggregatorAsyncStub", secret: str, model: Model) -> None:
        """On the work stream's connection, so that no heartbeat waits behind it."""
        assert model.moment is not None
        content, info = pack(model.moment).data, pack_model(model.spec)
        pieces = [GiveMomentRequest(name=self._state.name, predict_token=secret, model=info)]
        for start in range(0, len(content), PIECE_BYTES):
            pieces.append(GiveMomentRequest(content=content[start : start + PIECE_BYTES]))
        try:
            await stub.GiveMoment(iter(pieces), metadata=self._metadata)
        except grpc.aio.AioRpcError as error:
            raise from_rpc(error, "the aggregator", explain=True) from error
