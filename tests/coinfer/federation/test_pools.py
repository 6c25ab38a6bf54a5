"""Members that come and go where pooling their contributions takes long."""

import asyncio
import gc
import threading
import weakref

import numpy as np
import pytest

from coinfer.core.spec import ClientStatus
from coinfer.federation import pools
from coinfer.strategies import AUTO, STRATEGIES
from tests.coinfer.strategies.sites import QUERIES, Site, Sites
from tests.coinfer.tasks import test_following
from tests.coinfer.tasks.test_following import Followed, restarted

RIDGE, HOLDINGS = STRATEGIES["ridge"], ("ab" * 40, "bc" * 40, "ca" * 40)


class Pooling:
    """Counts the poolings, each of which waits until it is let through."""

    def __init__(self, monkeypatch):
        self.count, self.may_run, real = 0, threading.Event(), pools.pooled

        def pooled(*arguments):
            self.count += 1
            assert self.may_run.wait(10)
            return real(*arguments)

        self.may_run.set()
        monkeypatch.setattr(pools, "pooled", pooled)
        monkeypatch.setattr(pools, "_WIDEST_AWAITED", 0)


@pytest.fixture
def pooling(monkeypatch):
    return Pooling(monkeypatch)


def pooled_network(*holdings):
    network = Sites(RIDGE, *holdings)
    asyncio.run(network.membership.pool())
    return network


def test_a_newcomer_is_ready_once_its_part_is_pooled_and_no_query_waits(pooling):
    network = pooled_network(*HOLDINGS[:2])
    newcomer = network.add(HOLDINGS[2], 2)

    async def meanwhile():
        pooling.may_run.clear()
        work = asyncio.create_task(network.membership.pool())
        await asyncio.sleep(0)
        (asked,) = await network.ask(features=QUERIES)
        assert (len(asked.answers), asked.is_exact, newcomer.status.state) == (2, True, "screening")
        pooling.may_run.set()
        await work

    asyncio.run(meanwhile())
    assert (newcomer.status.state, len(network.votes().cohort), pooling.count) == ("ready", 3, 2)


def test_after_a_leave_the_rest_answer_at_once_and_soon_exactly(pooling):
    network, expected = pooled_network(*HOLDINGS), pooled_network(*HOLDINGS[:2]).result()
    held, before = weakref.ref(network.membership.pools.serving), pooling.count
    network.result()
    network.membership.remove(network.clients.pop(), "it left")
    (asked,) = asyncio.run(network.ask(features=QUERIES))
    result = AUTO(network.membership.ready().cohort.votes(asked.answers))
    assert (asked.is_exact, result.label_names(), pooling.count) == (False, [*"abcabc"], before)
    asyncio.run(network.membership.pool())
    np.testing.assert_array_equal(network.result().probabilities, expected.probabilities)
    gc.collect()
    assert held() is None


def test_other_clients_come_and_go_with_no_pooling(pooling):
    network = pooled_network(*HOLDINGS)
    training = network.membership.admit(ClientStatus("new", recipe="any"), None, "s", "there")
    network.strategy = STRATEGIES["voting"]
    voter = network.add("ab" * 9, 7)
    for leaver in (training, voter):
        assert asyncio.run(network.ask(features=QUERIES))[0].is_exact
        network.membership.remove(leaver, "it left")
        asyncio.run(network.membership.pool())
    assert pooling.count == 1


def test_a_sites_earlier_model_answers_until_the_new_one_is_pooled(pooling):
    network = pooled_network(*HOLDINGS)
    site = network.clients[0]
    network.declare(site, Site(RIDGE, "ab" * 50, 9))
    assert (site.status.state, site.status.model.model_id) == ("ready", "0")
    assert asyncio.run(network.ask(features=QUERIES))[0].is_exact
    asyncio.run(network.membership.pool())
    assert (site.status.state, site.status.model.model_id) == ("ready", "9")


def test_no_answer_by_an_inexact_plan_is_sure(tmp_path):
    network = Followed(RIDGE, tmp_path)
    votes = network.votes()
    exact, inexact = (
        network.task.combiner.combine("auto", votes.cohort, votes.answers, is_exact=each)
        for each in (True, False)
    )
    assert ("sure" in exact.decision_names(), exact.calibration) == (True, "current")
    assert ("sure" in inexact.decision_names(), inexact.calibration) == (False, "stale")


def test_a_site_that_is_set_aside_again_and_again_is_pooled_for_once(pooling):
    network = pooled_network(*HOLDINGS)
    for seconds in [60, 0] * 5:
        network.membership.heard(network.clients[0], seconds)
        asyncio.run(network.membership.pool())
        assert len(network.votes().cohort) == (2 if seconds else 3)
    assert pooling.count == 2


def test_sites_that_are_all_capped_answer_as_soon_as_their_caps_end(pooling):
    network = pooled_network(*HOLDINGS)
    for seconds in 60, 0:
        asyncio.run(network.membership.pool())
        for client in network.clients:
            network.membership.heard(client, seconds)
    assert len(network.votes().cohort) == 3


@pytest.mark.parametrize("change", ["a site returns", "a newcomer leaves"])
def test_a_pool_that_is_outdated_when_it_is_done_is_not_used(pooling, change):
    network = pooled_network(*HOLDINGS)
    membership, serving = network.membership, network.membership.pools.serving
    if change == "a site returns":
        membership.heard(network.clients[0], 60)
    else:
        newcomer = network.add("ab" * 40, 9)

    async def meanwhile():
        work = asyncio.create_task(membership.pool())
        await asyncio.sleep(0)
        if change == "a site returns":
            membership.heard(network.clients[0])
        else:
            membership.remove(newcomer, "it left")
        await work

    asyncio.run(meanwhile())
    assert (membership.pools.serving, network.states) == (serving, ["ready"] * 3)


def test_after_a_restart_a_newcomer_is_compared_with_those_that_wait_for_a_pool(tmp_path, request):
    network = Followed(RIDGE, tmp_path)
    request.getfixturevalue("pooling")
    again = restarted(network, tmp_path)
    for seed, held in enumerate(test_following.HOLDINGS):
        again.add(held, seed)
    site, states = again.add("ef" * 4000 + "a", 9, truly="bc" * 4000 + "a"), set()
    for _ in range(8):
        again.settle(0.5)
        states.add(site.status.state)
    assert states == {"screening", "suspended"}
