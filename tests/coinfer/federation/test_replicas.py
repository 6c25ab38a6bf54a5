import asyncio
from dataclasses import replace

import pytest

from coinfer.core.spec import ClientStatus, ModelSpec
from coinfer.core.tasks import Artifact, TaskStatus
from coinfer.errors import DeadlineExceeded, InvalidInput, NotFound, Unavailable
from coinfer.federation.replicas import Replica, Replicas
from tests.virtual_time import now, run

MODEL = ModelSpec(("a",), (1,))


class Aggregator:
    def __init__(self, seconds=0.01, error=None, clients=2):
        self.seconds, self.error = seconds, error
        self.waited, self.cancelled = [], 0
        ready = tuple(ClientStatus(str(n), "ready", model=MODEL) for n in range(clients))
        self.replica = Replica(self, TaskStatus(clients=ready, deadline=2))


async def send(replica, waited=0):
    link = replica.link
    link.waited.append(waited)
    try:
        await asyncio.sleep(link.seconds)
    except asyncio.CancelledError:
        link.cancelled += 1
        raise
    if link.error:
        raise link.error
    return link


def following(*aggregators):
    replicas = Replicas(now)
    for aggregator in aggregators:
        replicas.heard(aggregator.replica)
    return replicas


def test_queries_are_spread_over_those_with_the_most_clients():
    async def scenario():
        replicas = following(a := Aggregator(), b := Aggregator(), Aggregator(clients=1))
        assert [await replicas.query(send, now()) for _ in range(4)] == [a, b, a, b]

    run(scenario())


def test_the_next_is_asked_within_the_same_deadline():
    async def scenario():
        replicas = following(Aggregator(0.3, Unavailable("down")), spare := Aggregator())
        assert await replicas.query(send, now()) is spare
        assert spare.waited == [pytest.approx(0.3)]

    run(scenario())


@pytest.mark.parametrize(
    ("errors", "since", "raised", "asked"),
    [
        ([], 0, Unavailable, 0),
        ([Unavailable("down")] * 2, 0, Unavailable, 2),
        ([InvalidInput("bad"), None], 0, InvalidInput, 1),
        ([None, None], -2, DeadlineExceeded, 0),
    ],
)
def test_what_no_aggregator_can_mend_is_raised(errors, since, raised, asked):
    async def scenario():
        aggregators = [Aggregator(error=error) for error in errors]
        with pytest.raises(raised):
            await following(*aggregators).query(send, since)
        assert sum(len(aggregator.waited) for aggregator in aggregators) == asked

    run(scenario())


def test_a_frozen_aggregator_is_hedged_at_half_time_and_shunned_until_it_is_heard():
    async def scenario():
        replicas = following(frozen := Aggregator(1000), spare := Aggregator())
        assert await replicas.query(send, 0) is spare
        assert now() == pytest.approx(1.01)
        assert [await replicas.query(send, now()) for _ in range(3)] == [spare] * 3
        assert (len(frozen.waited), frozen.cancelled) == (1, 1)
        frozen.seconds = 0
        replicas.heard(frozen.replica)
        assert {await replicas.query(send, now()) for _ in range(2)} == {frozen, spare}

    run(scenario())


def test_a_busy_aggregator_is_not_hedged():
    async def scenario():
        replicas = following(busy := Aggregator(1.5), spare := Aggregator(clients=1))
        slow = asyncio.create_task(replicas.query(send, 0))
        await asyncio.sleep(0.7)
        busy.seconds = 0.1
        await replicas.query(send, now())
        assert (await slow, spare.waited) == (busy, [])

    run(scenario())


def test_a_silent_aggregator_is_asked_only_if_there_is_no_other():
    async def scenario():
        replicas = following(silent := Aggregator(), other := Aggregator(clients=1))
        await asyncio.sleep(5)
        replicas.heard(other.replica)
        assert await replicas.query(send, now()) is other
        replicas.remove(other.replica)
        assert await replicas.query(send, now()) is silent

    run(scenario())


def test_an_aggregator_that_cannot_hear_its_clients_is_asked_last_until_it_can():
    async def scenario():
        replicas = following(cut := Aggregator(), other := Aggregator(clients=1))
        replicas.heard(cut.replica, cut_off=True)
        assert await replicas.query(send, now()) is other
        replicas.heard(cut.replica)
        assert await replicas.query(send, now()) is cut

    run(scenario())


def test_cancelling_a_hedged_query_cancels_both_calls():
    async def scenario():
        replicas = following(a := Aggregator(1000), b := Aggregator(1000))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(replicas.query(send, 0), 1.5)
        await asyncio.sleep(0.1)
        assert (a.cancelled, b.cancelled) == (1, 1)

    run(scenario())


def test_what_one_lacks_is_fetched_from_another():
    async def scenario():
        replicas = following(Aggregator(error=NotFound("none")), holder := Aggregator())
        assert await replicas.ask_any(send) is holder

    run(scenario())


@pytest.mark.parametrize(
    ("own", "lacks"),
    [((), True), (("old", 1), True), (("", 1), True), (("new", 1), False), (("new", 9), False)],
)
def test_one_that_lacks_what_another_has_installed_is_asked_last(own, lacks):
    async def scenario():
        late, holder = Aggregator(), Aggregator()
        new = Artifact("calibration", "auto", "new", 5)
        holder.replica.status = replace(holder.replica.status, installed=(new,))
        installed = (Artifact("calibration", "auto", *own),) if own else ()
        late.replica.status = replace(late.replica.status, installed=installed)
        replicas = following(late, holder)
        assert (late.replica.lacks, holder.replica.lacks) == ([(new, holder)] * lacks, [])
        asked = {await replicas.query(send, now()) for _ in range(4)}
        assert asked == ({holder} if lacks else {late, holder})

    run(scenario())


@pytest.mark.parametrize("is_listed", [False, True])
def test_what_goes_on_request_is_lacked_only_by_one_that_lists_it(is_listed):
    async def scenario():
        other, holder = Aggregator(), Aggregator()
        held = Artifact("calibration set", "id", "digest", 5, on_request=True)
        holder.replica.status = replace(holder.replica.status, installed=(held,))
        wanted = (replace(held, digest="", time=0),) * is_listed
        other.replica.status = replace(other.replica.status, installed=wanted)
        following(other, holder)
        assert (other.replica.lacks, holder.replica.lacks) == ([(held, holder)] * is_listed, [])

    run(scenario())
