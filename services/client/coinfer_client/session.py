"""One spell of membership at one aggregator: heartbeats, the model on offer, and the work."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from weakref import WeakSet

import grpc

from coinfer.core.heartbeats import HEARTBEAT_SECONDS
from coinfer.core.lifecycle import race
from coinfer.core.spec import EncoderSpec
from coinfer.core.tasks import Pin
from coinfer.errors import CoinferError, InvalidInput
from coinfer.models.runtime import Model
from coinfer.transport.dialing import Endpoint
from coinfer.transport.messages import pack, unpack
from coinfer.v1.aggregator_pb2 import JoinRequest, JoinResponse, KeptModels
from coinfer_client.state import ClientState
from coinfer_client.work import WorkStream

log = logging.getLogger(__name__)

JoinCall = grpc.aio.StreamStreamCall[JoinRequest, JoinResponse]
Contribute = Callable[[Model, bool], Awaitable[None]]
"""Gives the aggregator a model's contribution, perhaps a pinned one's. Only a member may."""
_LEAVING_SECONDS = 0.05


class Session:
    """It joins with no model, and then declares the newest that this aggregator will take."""

    def __init__(
        self,
        endpoint: Endpoint,
        state: ClientState,
        encoder: EncoderSpec | None,
        work: WorkStream,
        capped_for: Callable[[], float],
        joins_live: bool = True,
    ) -> None:
        """`encoder` is the one that this aggregator offers. Some clients serve snapshots alone."""
        self.is_member, self._joins_live = False, joins_live
        self._endpoint, self._state, self._encoder = endpoint, state, encoder
        self._work, self._capped_for = work, capped_for
        self._refused: WeakSet[Model] = WeakSet()
        self._contributed: Model | None = None
        self._declared: Model | None = None
        self._given_for_pins: set[str] = set()
        self._heard_at = self._asked_at = time.monotonic()

    async def run(
        self, call: JoinCall, hello: JoinRequest, patience: float, contribute: Contribute
    ) -> None:
        """Until a stream ends, or the aggregator is silent for `patience` seconds."""
        self._work.on_message = self._heard
        try:
            await race(
                self._heartbeats(call, hello),
                self._watch(patience),
                self._contribute(contribute),
                self._take_work(),
            )
        finally:
            self._state.accepted.pop(self._endpoint, None)
            self._state.pins.pop(self._endpoint, None)

    async def _take_work(self) -> None:
        await self._work.run()
        if not self.is_member:
            # A refusal ends both streams, and its reason comes on the other connection.
            await asyncio.sleep(HEARTBEAT_SECONDS)

    def _heard(self) -> None:
        self._heard_at = time.monotonic()

    def _wanted(self) -> Model | None:
        state = self._state
        earlier = map(state.accepted.get, (self._endpoint, self._endpoint.target))
        return next((m for m in (state.current, *earlier) if m and self._may_offer(m)), None)

    def _may_offer(self, model: Model) -> bool:
        """A contribution is of use only beside those from the same encoder."""
        fits = not model.spec.contribution or model.spec.takes_features(self._encoder)
        return self.is_member and self._joins_live and fits and model not in self._refused

    async def _heartbeats(self, call: JoinCall, request: JoinRequest) -> None:
        state, seen = self._state, -1
        while True:
            offered = None
            if seen != state.changes.count:
                seen, offered = state.changes.count, self._new_model()
                status = state.status(offered or self._declared)
                status = replace(status, model=offered.spec if offered else None)
                kept = KeptModels(model_ids=self._kept())
                request.MergeFrom(JoinRequest(client=pack(status), kept=kept))
            request.paused_seconds = self._capped_for()
            self._asked_at = time.monotonic()
            with contextlib.suppress(asyncio.InvalidStateError):
                await call.write(request)
            if not isinstance(response := await call.read(), JoinResponse):
                return
            self._acknowledged(offered, response)
            request = JoinRequest()
            await state.changes.wait(
                seen, _LEAVING_SECONDS if state.is_leaving else HEARTBEAT_SECONDS
            )

    def _kept(self) -> list[str]:
        pins = self._state.pins.get(self._endpoint, ())
        return [pin.model_id for pin in pins if pin.model_id in self._state.kept]

    def _new_model(self) -> Model | None:
        """The model to declare now, if any. Its contribution must have gone before it."""
        model = self._wanted()
        if not model or model is self._declared:
            return None
        return model if not model.spec.contribution or model is self._contributed else None

    def _acknowledged(self, offered: Model | None, response: JoinResponse) -> None:
        state = self._state
        self._heard()
        if not self.is_member:
            self.is_member = True
            log.info("joined the aggregator at %s as %r", self._endpoint, state.name)
            state.changes.announce()
        if response.HasField("pins"):
            pins = state.pins[self._endpoint] = [unpack(Pin, pin) for pin in response.pins.pins]
            self._given_for_pins &= {pin.model_id for pin in pins if pin.lacks_contribution}
            state.changes.announce()
        for warning in response.warnings:
            log.warning("the aggregator at %s says: %s", self._endpoint, warning)
        if offered and response.model_refusal:
            self._keep_earlier(offered, InvalidInput(response.model_refusal))
        elif offered:
            self._declared = offered
            state.accepted[self._endpoint] = state.accepted[self._endpoint.target] = offered

    def _keep_earlier(self, model: Model, refusal: CoinferError) -> None:
        """With no earlier model to serve, the refusal ends the session."""
        self._refused.add(model)
        if not self._wanted():
            raise refusal
        log.warning(
            "the aggregator at %s refuses the new model, so the earlier one serves there: %s",
            self._endpoint,
            refusal,
        )
        self._state.changes.announce()

    async def _contribute(self, contribute: Contribute) -> None:
        """Beside the heartbeats, as a contribution is megabytes."""
        changes = self._state.changes
        while True:
            seen, model = changes.count, self._wanted()
            if (
                model
                and model.spec.contribution
                and model not in (self._contributed, self._declared)
            ):
                try:
                    await contribute(model, False)
                except CoinferError as error:
                    if error.status >= 429:
                        raise
                    self._keep_earlier(model, error)
                else:
                    self._contributed = model
                    changes.announce()
            await self._contribute_for_pins(contribute)
            await changes.wait(seen)

    async def _contribute_for_pins(self, contribute: Contribute) -> None:
        """The aggregator takes the newest model's from the task, so that goes only once."""
        for pin in self._state.pins.get(self._endpoint, ()):
            model, newest = self._state.kept.get(pin.model_id), self._wanted()
            is_due = pin.lacks_contribution and pin.model_id not in self._given_for_pins
            if model and is_due and not (newest and newest.model_id == pin.model_id):
                self._given_for_pins.add(pin.model_id)
                try:
                    await contribute(model, True)
                except CoinferError as error:
                    if error.status >= 429:
                        raise
                    log.warning(
                        "the aggregator at %s refuses a kept model: %s", self._endpoint, error
                    )

    async def _watch(self, patience: float) -> None:
        """Counts ticks and not seconds, so that a stall of this process is blamed on nobody."""
        silent, heard_at = 0.0, self._heard_at
        while silent < patience:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            silent = silent + HEARTBEAT_SECONDS if heard_at == self._heard_at else 0.0
            heard_at = self._heard_at
            # An acknowledgement can wait behind pixels on a slow link, where the way up is free.
            if time.monotonic() - self._asked_at > 1.25 * HEARTBEAT_SECONDS:
                self._work.keep_alive()
        raise TimeoutError
