"""A client's membership at one aggregator, which a test plays on virtual time."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from coinfer.core.spec import ClientStatus, EncoderSpec, ModelSpec
from coinfer.errors import InvalidInput
from coinfer.v1.aggregator_pb2 import JoinRequest, JoinResponse
from coinfer_client.session import Session
from coinfer_client.state import ClientState
from tests.coinfer.federation.fakes import on_virtual_time

ENCODER = EncoderSpec("a" * 64, "made up", 32, 4)


class Endpoint(NamedTuple):
    target: str = "there"


class Model:
    def __init__(self, model_id, **spec):
        self.model_id = model_id
        self.spec = replace(ModelSpec(("a",), (1,), model_id, encoder=ENCODER.digest), **spec)
        self.manifest = SimpleNamespace(labels=("a",), recipe="any", checksums={}, graphs=[])


class Aggregator:
    """It is the Join call and the work stream. `events` has what it was given, in order."""

    def __init__(self, *refused):
        self.state, self.events = ClientState(ClientStatus("north")), []
        self.refused, self.is_frozen, self.beats = refused, False, 0
        session = Session(Endpoint(), self.state, ENCODER, self, lambda: 0)
        self.session = asyncio.create_task(session.run(self, JoinRequest(), 10, self.contribute))

    async def write(self, request):
        self.beats, self.offered = self.beats + 1, request.client.model.model_id
        self.events += [self.offered] * bool(self.offered)

    async def read(self):
        await asyncio.sleep(1000 if self.is_frozen else 0.01)
        return JoinResponse(model_refusal="too large" * (self.offered in self.refused))

    async def contribute(self, model, is_pinned):
        await asyncio.sleep(5)
        self.events.append(f"contribution of {model.model_id}")

    async def run(self):
        await asyncio.Event().wait()

    def keep_alive(self):
        pass

    async def offer(self, model):
        self.state.serve(model)
        await asyncio.sleep(7)


@on_virtual_time
async def test_a_model_is_declared_once_after_its_contribution_and_heartbeats_go_on():
    there = Aggregator()
    await there.offer(Model("1", contribution="d" * 64))
    assert (there.events, there.beats >= 7) == (["contribution of 1", "1"], True)


@on_virtual_time
async def test_a_contribution_from_another_encoder_never_leaves_the_site():
    there = Aggregator()
    await there.offer(Model("1", contribution="d" * 64, encoder="b" * 64))
    assert there.events == []


@on_virtual_time
async def test_where_a_new_model_is_refused_the_earlier_one_serves_on():
    there = Aggregator("2", "3")
    for model_id in "123":
        await there.offer(Model(model_id))
    assert (there.events, there.session.done()) == (list("123"), False)
    assert there.state.model("1").model_id == "1"


@on_virtual_time
async def test_a_refused_first_model_ends_the_session_with_the_reason():
    there = Aggregator("1")
    await there.offer(Model("1"))
    with pytest.raises(InvalidInput, match="too large"):
        await there.session


@on_virtual_time
async def test_a_silent_aggregator_is_given_up_after_its_patience():
    there = Aggregator()
    await there.offer(Model("1"))
    there.is_frozen = True
    await asyncio.sleep(8)
    assert not there.session.done()
    with pytest.raises(TimeoutError):
        await there.session
    assert list(there.state.accepted) == ["there"]
