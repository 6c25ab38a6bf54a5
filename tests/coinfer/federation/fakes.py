"""A federation on virtual time, whose clients answer as a test tells them to."""

import asyncio
import functools
import os
from collections import Counter
from pathlib import Path

import numpy as np

from coinfer.core.answers import Answer
from coinfer.core.arrays import images_in
from coinfer.core.origins import Origin, Origins
from coinfer.core.spec import ClientStatus, ModelSpec
from coinfer.federation.links import Reply
from coinfer.tasks.answering import TaskPolicy
from coinfer.tasks.definitions import Definition
from coinfer.tasks.rule_store import RuleStore
from coinfer.tasks.task import Task
from tests.virtual_time import now, run


def on_virtual_time(test):
    return functools.wraps(test)(lambda *given, **named: run(test(*given, **named)))


def images(count=1, size=32):
    """Each image is one flat grey: its row, modulo 256."""
    greys = np.arange(count).astype(np.uint8)
    return np.broadcast_to(greys[:, None, None, None], (count, size, size, 3))


def status(name, labels=("a", "b"), model_id="1", size=32):
    model = ModelSpec(tuple(labels), (9,) * len(labels), model_id, size)
    return ClientStatus(name, "ready", 1, "made up", model)


class FakeLink:
    """Its confidence is an image's grey, so an answer shows which image it is about."""

    def __init__(self, delay=0.01, busy=0.0, error=None, budget=None):
        self.delay, self.busy, self.error, self.budget = delay, busy, error, budget
        self.shapes = []
        self.cancelled = 0

    async def predict(self, inputs, model_id, images_after, origins):
        (inputs,) = inputs.values()
        self.shapes.append(inputs.shape)
        try:
            await asyncio.sleep(self.delay)
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        if self.error:
            raise self.error
        if self.budget:
            self.budget.spend(len(inputs), images_after)
        return Reply(
            Answer(np.full((len(inputs), 2), 0.5), inputs[:, 0, 0, 0] / 255).tensors, self.busy
        )


class Federation:
    def __init__(self, *links, encoder=None, clock=now, store=None, kind="single-label", **options):
        self.policy = TaskPolicy(**options)
        self.task = Task(
            "test",
            Definition(kind, encoder),
            store or RuleStore(Path(os.devnull)),
            self.policy,
            self,
            clock,
        )
        self.membership, self.fanout = self.task.membership, self.task.fanout
        self.failures = Counter()
        self.clients = [self.join(str(row), link) for row, link in enumerate(links)]

    def answered(self, client, seconds):
        pass

    def failed(self, client, reason):
        self.failures[client, reason] += 1

    def join(self, name, link=None, secret="secret", **model):
        return self.membership.admit(status(name, **model), link or FakeLink(), secret, "there")

    @property
    def states(self):
        return [client.status.state for client in self.membership]

    async def ask(self, pixels=None, runs=(), **query):
        if pixels is not None or not query:
            query["pixels"] = images() if pixels is None else pixels
        origins = Origins([Origin("", len(run)) for run in runs] or [Origin("", images_in(query))])
        ready = self.membership.ready().taking(query)
        return await self.task.ask(ready, query, origins, self.membership.clock(), everyone=False)

    async def timed(self):
        """Who answered a query, as a string of 1 and 0, and the seconds that it took."""
        started = now()
        (result,) = await self.ask()
        return "".join("01"[each is not None] for each in result.answers), round(now() - started, 2)

    async def pass_time(self, seconds, silent=()):
        """With heartbeats from all but `silent`, and the aggregator's upkeep."""
        for _ in range(round(2 * seconds)):
            await asyncio.sleep(0.5)
            for client in self.membership:
                if client not in silent:
                    self.membership.heard(client, client.capped_until - now())
            self.membership.remove_silent(self.policy.quorum, self.policy.deadline + 4)
            self.fanout.probe()
