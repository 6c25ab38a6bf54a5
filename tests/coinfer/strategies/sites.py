"""A task whose sites are heads of one strategy, on made-up features."""

import asyncio
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from coinfer.core.arrays import unit_length
from coinfer.core.spec import ClientStatus, EncoderSpec, ModelSpec
from coinfer.federation.links import Reply
from coinfer.strategies import AUTO
from coinfer.transport.tensors import pack_tensors, unpack_tensors
from coinfer.v1.aggregator_pb2 import WorkRequest
from tests.coinfer.federation.fakes import Federation

ENCODER = EncoderSpec("a" * 64, "made up", 32, 8)
LABELS = "abc"
_ALL = "abcdefgh"


def drawn(labels, seed=0):
    centres = np.eye(ENCODER.width)[[_ALL.index(label) for label in labels]]
    noise = np.random.default_rng(seed).normal(0, 0.1, centres.shape)
    return unit_length(centres + noise).astype(np.float32)


QUERIES = drawn(LABELS * 2, 99)


def carried(tensors):
    return unpack_tensors(WorkRequest(outputs=pack_tensors(tensors)).outputs)


class Site:
    """Replies as a client does, through the wire's form of tensors."""

    def __init__(self, strategy, held, seed=0, truly=None):
        labels = sorted(set(held))
        targets = np.array([labels.index(label) for label in held])
        given = (
            targets if strategy.kind == "single-label" else np.eye(len(labels), dtype="i1")[targets]
        )
        self.head = strategy.head.fit(drawn(truly or held, seed), given, len(labels))
        model = ModelSpec(tuple(labels), tuple(np.bincount(targets).tolist()), str(seed))
        model = replace(model, encoder=ENCODER.digest, width=ENCODER.width, score="evidence")
        self.model = self.head.describe(replace(model, strategy=strategy.name))
        self.images, self.error = 0, None
        self.sent, self.spoil = [], lambda reply: reply

    def reply(self, inputs):
        ((name, vectors),) = carried(inputs).items()
        reply = self.head.reply(name, vectors) or self.head.answer(vectors).tensors
        return carried(self.spoil(reply))

    async def predict(self, inputs, *details):
        self.sent += inputs
        self.images += len(next(iter(inputs.values())))
        if self.error:
            raise self.error
        return Reply(self.reply(inputs))


class Sites(Federation):
    def __init__(self, strategy, *holdings, **options):
        super().__init__(
            encoder=SimpleNamespace(spec=ENCODER),
            kind=strategy.kind,
            **{"clock": time.monotonic} | options,
        )
        self.strategy = strategy
        self.clients = [self.add(held, seed) for seed, held in enumerate(holdings)]

    def add(self, held, seed, gives=True, truly=None, name="", **changes):
        site, name = Site(self.strategy, held, seed, truly), name or str(seed)
        client = self.membership.admit(ClientStatus(name, recipe="any"), site, name, "there")
        return self.declare(client, site, gives, **changes)

    def declare(self, client, site, gives=True, **changes):
        model, name = replace(site.model, **changes), client.status.name
        if model.contribution and gives:
            client.given = model, self.strategy.read_contribution(site.head.contribution, model)
        self.membership.update(client, ClientStatus(name, "ready", 1, "any", model))
        return client

    def votes(self, **query):
        query = query or {"features": QUERIES}
        (asked,) = asyncio.run(self.ask(**query))
        return self.membership.ready().taking(query).cohort.votes(asked.answers)

    def result(self, **query):
        return AUTO(self.votes(**query), explain=True)
