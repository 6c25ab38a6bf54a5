"""Staying a member at every aggregator that accepts this client."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import grpc

from coinfer.core.heartbeats import SILENCE_SECONDS
from coinfer.core.lifecycle import race
from coinfer.core.spec import EncoderSpec
from coinfer.core.task_names import DEFAULT_TASK
from coinfer.core.tasks import Artifact
from coinfer.errors import CoinferError, Forbidden, NotFound, Unavailable
from coinfer.models.kept import KeptModel
from coinfer.models.runtime import Model
from coinfer.transport.aggregator_link import AggregatorLink
from coinfer.transport.channels import credentials, until_silent
from coinfer.transport.dialing import Dialer, Endpoint
from coinfer.transport.discovery import keep_connected
from coinfer.transport.failures import from_rpc
from coinfer.transport.messages import pack, unpack
from coinfer.transport.protocol import TASK_HEADER, check_protocol
from coinfer.transport.tls.identity import until_renewed
from coinfer.v1.aggregator_pb2 import JoinRequest, JoinResponse
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from coinfer_client.encoders import EncoderFollower
from coinfer_client.servicer import Predictor
from coinfer_client.session import JoinCall, Session
from coinfer_client.settings import ClientSettings
from coinfer_client.sharing import Sharer
from coinfer_client.state import ClientState
from coinfer_client.work import Auditor, WorkStream

log = logging.getLogger(__name__)

_PATIENCE = {Forbidden.status: 2 * SILENCE_SECONDS, NotFound.status: SILENCE_SECONDS}
"""Refusals that may pass. A dead predecessor holds this client's name until its heartbeats are
missed, and an aggregator takes a moment to read a new task's file."""
_CONNECT_SECONDS = 2 * SILENCE_SECONDS
_REFUSED_PAUSE = 4.0
_NOTICE_SECONDS = 0.2
"""Time for an aggregator to hear that the client has gone."""


@dataclass
class _Record:
    """How it has gone with one aggregator since the client was last a member there."""

    is_connecting: bool = False
    session: Session | None = None
    complaint: str = ""
    refused_since: float | None = None
    refuses: bool = False


class Joiner:
    def __init__(
        self,
        state: ClientState,
        predictor: Predictor,
        settings: ClientSettings,
        encoders: EncoderFollower,
        auditor: Auditor | None,
        sharer: Sharer,
        take_kind: Callable[[str, str], None],
    ) -> None:
        self._take_kind = take_kind
        self._state, self._predictor, self._settings = state, predictor, settings
        self._encoders, self._auditor, self._sharer = encoders, auditor, sharer
        self._dialer = Dialer(settings.aggregator, settings)
        self._metadata = credentials(settings.join_token)
        self._secret = secrets.token_urlsafe(32)
        self._records: dict[Endpoint, _Record] = {}
        self._asks_for, self._has_found_task = state.task, False

    @property
    def memberships(self) -> int:
        return sum(bool(r.session and r.session.is_member) for r in list(self._records.values()))

    async def run(self) -> None:
        """Until cancelled, or until every aggregator refuses this client."""
        while True:
            await race(keep_connected(self._find, self._join), until_renewed(self._settings.tls))
            log.info("joining again, with the renewed certificate")
            await asyncio.sleep(_NOTICE_SECONDS)

    async def leave(self, grace: float) -> None:
        """An aggregator ends its streams once no query needs them."""
        self._state.leave()
        ends = time.monotonic() + grace
        while self.memberships and time.monotonic() < ends:
            await asyncio.sleep(0.02)

    async def _find(self) -> set[Endpoint]:
        found = set() if self._state.is_leaving else await self._dialer.endpoints()
        known = found | {each for each, record in self._records.items() if record.is_connecting}
        self._records = {each: self._records.get(each) or _Record() for each in known}
        return found

    async def _join(self, endpoint: Endpoint) -> None:
        record, peer = self._records[endpoint], f"the aggregator at {endpoint}"
        failure: CoinferError = Unavailable(f"{peer} has stopped, or has let this client go")
        record.is_connecting = True
        try:
            await self._hold(endpoint, record)
        except grpc.aio.AioRpcError as error:
            failure = from_rpc(error, peer, explain=True)
        except TimeoutError:
            failure = Unavailable(f"{peer} is silent")
        except CoinferError as error:
            failure = error
        finally:
            session, record.session, record.is_connecting = record.session, None, False
        if isinstance(failure, NotFound) and self._has_found_task:
            # The operator may put the task back.
            failure = Unavailable(f"{peer} no longer holds the task {self._state.task!r}")
        if session and session.is_member and failure.status >= 429:
            record.complaint, record.refused_since = "", None
        if not self._state.is_leaving:
            await self._failed(record, peer, failure)

    async def _failed(self, record: _Record, peer: str, failure: CoinferError) -> None:
        record.refuses = failure.status < 429
        if patience := _PATIENCE.get(failure.status):
            record.refused_since = record.refused_since or time.monotonic()
            record.refuses = time.monotonic() - record.refused_since > patience
            if not record.refuses:
                return
        found_all = {each.target for each in self._records} == set(self._dialer.targets)
        if found_all and all(r.refuses for r in self._records.values()) and not self.memberships:
            raise failure
        if str(failure) != record.complaint:
            record.complaint = str(failure)
            if record.refuses:
                log.warning("%s refuses this client: %s", peer, failure)
            else:
                log.warning("%s; trying again every second", failure)
        if record.refuses:
            await asyncio.sleep(_REFUSED_PAUSE)

    async def _hold(self, endpoint: Endpoint, record: _Record) -> None:
        async with contextlib.AsyncExitStack() as channels:
            channel = await channels.enter_async_context(self._dialer.open(endpoint))
            task = (TASK_HEADER, self._asks_for.encode())
            call = AggregatorStub(channel).Join(metadata=(*self._metadata, task))
            greeting = await self._greeting(endpoint, call)
            offered = (
                unpack(EncoderSpec, greeting.encoder) if greeting.HasField("encoder") else None
            )
            joins_live = self._joins_live(offered, greeting)
            if not greeting.one_connection:
                channel = await channels.enter_async_context(self._dialer.open(endpoint))
            stream = AggregatorStub(channel).Work(metadata=self._metadata)
            work = WorkStream(stream, self._predictor, self._auditor, self._sharer)
            async with until_silent(_CONNECT_SECONDS):
                hello = JoinRequest(secret=self._secret, ticket=await work.ticket())
            # On the work stream's connection, so that no heartbeat waits behind a contribution.
            contribute = partial(
                self._contribute, AggregatorLink(endpoint, channel, self._metadata)
            )
            record.session = Session(
                endpoint, self._state, offered, work, lambda: self._predictor.capped_for, joins_live
            )
            fetch = partial(self._fetch_encoder, endpoint)
            await race(
                record.session.run(call, hello, greeting.patience_seconds, contribute),
                self._encoders.follow(offered, fetch) if joins_live else asyncio.Event().wait(),
            )

    def _joins_live(self, offered: EncoderSpec | None, greeting: JoinResponse) -> bool:
        """A site that cannot fit for the task as it is now still joins, if snapshots need it."""
        try:
            self._take_kind(greeting.kind, greeting.normal)
            self._encoders.check(offered)
        except CoinferError as refusal:
            copies = KeptModel.all_in(self._settings.state)
            if not any(
                note.site == self._state.name and copy.folder.exists() for copy, note in copies
            ):
                raise
            log.warning("%s; until then it serves snapshots alone", refusal)
            return False
        return True

    async def _greeting(self, endpoint: Endpoint, call: JoinCall) -> JoinResponse:
        """The aggregator speaks first, as a write to a refused stream would hide the reason."""
        peer = f"the aggregator at {endpoint}"
        with self._dialer.attempt(endpoint):
            async with until_silent(_CONNECT_SECONDS):
                greeting = await call.read()
        if not isinstance(greeting, JoinResponse):
            raise Unavailable(f"{peer} has stopped")
        check_protocol(greeting.protocol, peer, "this client")
        # From now on it asks for this task, so that it never strays into another. An aggregator
        # at which a named task has taken the place of `default` answers for that.
        if self._asks_for not in ("", DEFAULT_TASK, greeting.task):
            raise Unavailable(f"{peer} holds another task than the one that this client has joined")
        self._asks_for = self._asks_for or greeting.task
        self._state.task, self._has_found_task = greeting.task, True
        return greeting

    async def _fetch_encoder(self, endpoint: Endpoint, store: Path, digest: str) -> None:
        async with self._dialer.open(endpoint) as channel:
            link = AggregatorLink(endpoint, channel, self._metadata)
            await link.encoder(self._asks_for, digest, store)

    async def _contribute(self, link: AggregatorLink, model: Model, is_pinned: bool) -> None:
        client = pack(replace(self._state.status(model), model=model.spec))
        name = model.model_id if is_pinned else ""
        artifact = Artifact("contribution", name, model.spec.contribution)
        content = await asyncio.to_thread(model.contribution)
        await link.put(self._asks_for, artifact, content, client=client, secret=self._secret)
