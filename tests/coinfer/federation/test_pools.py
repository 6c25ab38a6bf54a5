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
from tests.coinfer.tasks.test_following import Followed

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
