"""One spell of membership at one aggregator: heartbeats, the model on offer, and the work."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable

import grpc

from coinfer.core.heartbeats import HEARTBEAT_SECONDS, SILENCE_SECONDS
from coinfer.core.lifecycle import race
from coinfer.core.spec import EncoderSpec
from coinfer.errors import CoinferError
from coinfer.models.runtime import Model
from coinfer.transport.dialing import Endpoint
from coinfer.transport.statuses import pack_client, pack_model
from coinfer.v1.aggregator_pb2 import JoinRequest, JoinResponse
from coinfer_client.servicer import Predictor
from coinfer_client.state import ClientState
from coinfer_client.work import WorkStream

log = logging.getLogger(__name__)

JoinCall = grpc.aio.StreamStreamCall[JoinRequest, JoinResponse]
Introduce = Callable[[Model], Awaitable[None]]
"""Gives the aggregator a model's moment, which only a member may do."""
_LEAVING_SECONDS = 0.05


class Session:
    def __init__(
        self, endpoint: Endpoint, state: ClientState, predictor: Predictor, refused: Model | None
    ) -> None:
        """`refused` is a model that this aggregator has just ended a session over."""
        self.is_member = False
        self.encoder: EncoderSpec | None = None
        """The one that this aggregator offers."""
        self.work: WorkStream | None = None
        self.unconfirmed: Model | None = None
        """Declared, and not yet acknowledged."""
        self._endpoint = endpoint
        self._state = state
        self._predictor = predictor
        self._refused = refused
        self._introduced: Model | None = None
        self._declared: Model | None = None
        self._heard_at = self._asked_at = time.monotonic()

    async def run(
        self, call: JoinCall, hello: JoinRequest, patience: float, introduce: Introduce
    ) -> None:
        """Until a stream ends, or the aggregator is silent for `patience` seconds."""
        jobs = [self._heartbeats(call, hello), self._watch(patience), self._introduce(introduce)]
        if self.work:
            self.work.on_message = self._heard
            jobs.append(self._take_work(self.work))
        self._heard()
        try:
            await race(*jobs)
        finally:
            self._state.accepted.pop(self._endpoint, None)

    async def _take_work(self, work: WorkStream) -> None:
        await work.run()
        if self.unconfirmed or not self.is_member:
            # A refusal ends both streams, and its reason comes on the other connection.
            await asyncio.sleep(HEARTBEAT_SECONDS)

    def _heard(self) -> None:
        self._heard_at = time.monotonic()

    def _wanted(self) -> Model | None:
        state = self._state
        earlier = map(state.accepted.get, (self._endpoint, self._endpoint.target))
        newest = None if state.current is self._refused else state.current
        return next((model for model in (newest, *earlier) if model and self._suits(model)), None)

    def _suits(self, model: Model) -> bool:
        """A moment adds only to those from the same encoder."""
        return model.moment is None or model.spec.takes_features(self.encoder)

    async def _heartbeats(self, call: JoinCall, hello: JoinRequest) -> None:
        state, seen, request = self._state, -1, hello
        while True:
            if seen != state.changes.count:
                seen = state.changes.count
                self._describe(request)
            request.paused_seconds = self._predictor.capped_for
            self._asked_at = time.monotonic()
            with contextlib.suppress(asyncio.InvalidStateError):
                await call.write(request)
            if not isinstance(response := await call.read(), JoinResponse):
                return
            self._heard()
            self._acknowledged(response.model_refusal)
            for warning in response.class_warnings:
                log.warning("the aggregator at %s says: %s", self._endpoint, warning)
            request = JoinRequest()
            pause = _LEAVING_SECONDS if state.is_leaving else HEARTBEAT_SECONDS
            await state.changes.wait(seen, pause)

    def _describe(self, request: JoinRequest) -> None:
        model = self._wanted()
        if model is self._declared or (model and model.spec.moment and model != self._introduced):
            model = None
        self.unconfirmed = model
        request.client.CopyFrom(pack_client(self._state.status(model or self._declared)))
        if model:
            request.client.model.CopyFrom(pack_model(model.spec))

    def _acknowledged(self, refusal: str) -> None:
        state, model, self.unconfirmed = self._state, self.unconfirmed, None
        if not self.is_member:
            self.is_member = True
            log.info("joined the aggregator at %s as %r", self._endpoint, state.name)
            state.changes.announce()
        if model and refusal:
            self._keep_earlier(model, refusal)
        elif model:
            self._declared = model
            state.accepted[self._endpoint] = state.accepted[self._endpoint.target] = model

    def _keep_earlier(self, model: Model, refusal: str) -> None:
        self._refused = model
        warn_of_refused_model(self._endpoint, refusal)
        self._state.changes.announce()

    async def _introduce(self, introduce: Introduce) -> None:
        """Beside the heartbeats, as a moment is megabytes."""
        changes = self._state.changes
        while True:
            seen, model = changes.count, self._wanted()
            is_new = model not in (self._introduced, self._declared)
            if self.is_member and model and model.spec.moment and is_new:
                try:
                    await introduce(model)
                except CoinferError as error:
                    if error.status >= 429 or not self._declared:
                        self.unconfirmed = model
                        raise
                    self._keep_earlier(model, str(error))
                else:
                    self._introduced = model
                    changes.announce()
            await changes.wait(seen)

    async def _watch(self, patience: float) -> None:
        """Counts ticks and not seconds, so that a stall of this process is blamed on nobody."""
        silent, heard_at = 0.0, self._heard_at
        while silent < (patience or SILENCE_SECONDS):
            await asyncio.sleep(HEARTBEAT_SECONDS)
            silent = silent + HEARTBEAT_SECONDS if heard_at == self._heard_at else 0.0
            heard_at = self._heard_at
            # An acknowledgement can wait behind pixels on a slow link, where the way up is free.
            if self.work and time.monotonic() - self._asked_at > 1.25 * HEARTBEAT_SECONDS:
                self.work.keep_alive()
        raise TimeoutError


def warn_of_refused_model(endpoint: Endpoint, refusal: str) -> None:
    log.warning(
        "the aggregator at %s refuses the new model, so the earlier one serves there: %s",
        *(endpoint, refusal),
    )
