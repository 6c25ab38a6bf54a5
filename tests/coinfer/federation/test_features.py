"""Who is sent what, and whose moments count, in a network with an encoder."""

import asyncio
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coinfer.core.arrays import no_pixels, unit_length
from coinfer.core.spec import ClientStatus, EncoderSpec, ModelSpec, MomentSpec
from coinfer.errors import InvalidInput, Unavailable
from coinfer.federation.fanout import Fanout
from coinfer.federation.links import Reply
from coinfer.federation.membership import Membership, MembershipLimits
from coinfer.federation.requests import Features
from coinfer.strategies import AUTO
from coinfer.strategies.ridge.algebra import SCALE
from coinfer.strategies.ridge.gram import Moment
from coinfer.strategies.ridge.head import RidgeHead
from tests.coinfer.federation.fakes import FakeLink, Federation, images

ENCODER = EncoderSpec("a" * 64, "made up", 32, 6)
QUERIES = unit_length(np.random.default_rng(0).normal(size=(3, 6))).astype(np.float32)


class RidgeLink:
    def __init__(self, head):
        self.head, self.shapes = head, []

    async def predict(self, inputs, *details):
        self.shapes.append(inputs.shape)
        return Reply(self.head.respond(inputs))


class Sites(Federation):
    def __init__(self):
        super().__init__()
        self.membership = Membership(MembershipLimits(), time.monotonic, ENCODER)
        self.fanout = Fanout(self.membership, self.policy, self)

    def site(self, name, features, targets, digest=ENCODER.digest, gives=True):
        head = RidgeHead.fit(features, np.array(targets), 3)
        model = ModelSpec(tuple("abc"), tuple(map(int, head.counts)), "1", score="summand")
        model = replace(model, scale=SCALE, encoder=digest, moment=MomentSpec())
        client = self.membership.admit(
            ClientStatus(name, recipe="ridge"), RidgeLink(head), name, "there"
        )
        client.given = (model, Moment.checked(head.gram, model, 6)) if gives else None
        self.membership.update(client, ClientStatus(name, "ready", 1, "ridge", model))
        return client

    def query(self, pixels=False, features=True):
        ready = self.membership.ready().taking(pixels, features)
        given = Features(ENCODER, QUERIES) if features else None
        asking = self.fanout.ask(ready, images(3) if pixels else no_pixels(3), features=given)
        (run,) = asyncio.run(asking)
        return AUTO(ready.cohort.votes(run.answers))


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=30))
def test_the_answer_is_that_of_whoever_is_in_the_network_now(rows):
    owners, targets = map(np.array, zip(*rows, strict=True))
    features = unit_length(np.random.default_rng(len(rows)).normal(1, 1, (len(rows), 6)))
    network = Sites()
    clients = {
        o: network.site(str(o), features[owners == o], targets[owners == o]) for o in set(owners)
    }
    while clients:
        present = np.isin(owners, list(clients))
        pooled = RidgeHead.fit(features[present], targets[present], 3).answer(QUERIES)
        np.testing.assert_allclose(network.query().probabilities, pooled.probabilities, atol=2e-4)
        network.membership.remove(clients.popitem()[1], "it left")


def test_a_client_is_asked_only_in_the_form_that_it_takes():
    network, other = Sites(), FakeLink(0)
    site = network.site("site", QUERIES, [0, 1, 2]).link
    with pytest.raises(Unavailable, match="0 ready clients take pixels"):
        network.query(pixels=True, features=False)
    network.join("other", other)
    for pixels, features in [(True, True), (True, False), (False, True)]:
        network.query(pixels, features)
    assert (site.shapes, other.shapes) == ([(3, 6)] * 2, [(3, 32, 32, 3)] * 2)


def test_a_summand_needs_its_moment_and_the_networks_encoder():
    with pytest.raises(InvalidInput, match="must give a model's moment"):
        Sites().site("site", QUERIES, [0, 1, 2], gives=False)
    with pytest.raises(InvalidInput, match="not from this network's encoder"):
        Sites().site("site", QUERIES, [0, 1, 2], digest="b" * 64)
