import asyncio

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinfer.errors import DeadlineExceeded, Overloaded, TooLarge, Unavailable
from coinfer.federation.memory import MemoryBudget
from coinfer_client.budget import Budget
from tests.coinfer.federation.fakes import FakeLink, Federation, images, on_virtual_time
from tests.virtual_time import now


@on_virtual_time
async def test_enough_answers_end_a_query_and_the_rest_are_cancelled_with_no_blame():
    links = FakeLink(0.1), FakeLink(0.2), FakeLink(5)
    network = Federation(*links, enough=2)
    assert [await network.timed() for _ in range(5)] == [("110", 0.2)] * 5
    await asyncio.sleep(0)
    assert (links[2].cancelled, network.failures, network.states) == (5, {}, ["ready"] * 3)


@on_virtual_time
async def test_enough_never_undercuts_the_quorum():
    network = Federation(FakeLink(0.1), FakeLink(0.2), FakeLink(0.3), enough=1, quorum=2)
    assert await network.timed() == ("110", 0.2)


@on_virtual_time
async def test_a_query_goes_on_at_its_deadline_and_fails_below_the_quorum():
    assert await Federation(FakeLink(), FakeLink(60), deadline=2).timed() == ("10", 1.8)
    (result,) = await Federation(FakeLink(), FakeLink(60), quorum=2).ask()
    assert isinstance(result.error, DeadlineExceeded)
    with pytest.raises(Unavailable, match="1 clients are ready, and the quorum is 2"):
        await Federation(FakeLink(), quorum=2).ask()


@pytest.mark.parametrize("error", [ZeroDivisionError(), TimeoutError(), Unavailable("down")])
@on_virtual_time
async def test_any_exception_in_a_call_is_that_clients_failure_at_once(error):
    network = Federation(FakeLink(), FakeLink(error=error))
    assert await network.timed() == ("10", 0.01)
    assert network.failures == {("1", "error"): 1}


@on_virtual_time
async def test_no_query_waits_for_a_client_that_is_gone():
    network = Federation(FakeLink(), FakeLink(60))
    asyncio.get_running_loop().call_later(1, network.membership.remove, network.clients[1], "dead")
    assert await network.timed() == ("10", 1)


@pytest.mark.parametrize(
    "link",
    [
        lambda: FakeLink(60),
        lambda: FakeLink(3),
        lambda: FakeLink(9.5, error=Overloaded("not now")),
        lambda: FakeLink(error=Unavailable("down")),
    ],
    ids=["mute", "a full link", "a late refusal", "broken"],
)
@on_virtual_time
async def test_a_client_that_makes_users_wait_is_passed_over_and_comes_back_when_it_can(link):
    bad = link()
    network = Federation(FakeLink(), FakeLink(), bad)
    for _ in range(3):
        await network.ask()
    for _ in range(10):
        assert await network.timed() == ("11", 0.01)
        await network.pass_time(10)
    assert "keeps failing" in network.clients[2].status.reason
    assert len(bad.shapes) < 3 + 8, "the probes grow rarer"
    bad.delay, bad.error = 0.01, None
    await network.pass_time(41)
    assert await network.timed() == ("111", 0.01)


@on_virtual_time
async def test_a_client_that_fails_every_other_query_is_set_aside_and_a_rare_failure_is_not():
    for every, state in [(2, "suspended"), (6, "ready")]:
        network = Federation(FakeLink(), flaky := FakeLink())
        for number in range(60):
            flaky.error = None if number % every else Unavailable("down")
            await network.ask()
        assert network.states[1] == state


@pytest.mark.parametrize(
    "links",
    [
        lambda: [FakeLink(), FakeLink(), FakeLink(6, busy=5.75)],
        lambda: [FakeLink(3), FakeLink(3), FakeLink(4)],
        lambda: [FakeLink(), FakeLink(), FakeLink(0.7)],
    ],
    ids=["a large model", "all far away", "one far away"],
)
@on_virtual_time
async def test_slowness_with_a_reason_sets_nobody_aside(links):
    network = Federation(*links())
    for _ in range(10):
        assert (await network.timed())[0] == "111"


@on_virtual_time
async def test_a_slow_client_stays_if_the_quorum_needs_it():
    network = Federation(FakeLink(), FakeLink(3), quorum=2)
    assert [await network.timed() for _ in range(6)] == [("11", 3)] * 6


@on_virtual_time
async def test_when_all_are_late_a_probe_decides_and_the_load_is_blamed():
    links = [FakeLink(60) for _ in range(3)]
    network = Federation(*links)
    for _ in range(3):
        await network.ask()
    links[0].delay = links[1].delay = 0.01
    await network.pass_time(11)
    assert network.states == ["ready", "ready", "suspended"]


@on_virtual_time
async def test_a_client_that_is_set_aside_while_a_probe_is_out_comes_back():
    network = Federation(FakeLink(), late := FakeLink(1))
    for _ in range(3):
        network.clients[1].breaker.excused()
    await network.pass_time(1)
    late.delay, late.error = 0.01, Unavailable("down")
    for _ in range(3):
        await network.ask()
    assert network.states[1] == "suspended"
    late.error = None
    await network.pass_time(30)
    assert network.states[1] == "ready"


@on_virtual_time
async def test_each_client_gets_its_own_size_and_a_large_query_goes_in_small_tasks():
    network = Federation()
    small, large = network.join("small"), network.join("large", size=224)
    (result,) = await network.ask(images(40, 224))
    assert small.link.shapes == [(40, 32, 32, 3)]
    assert large.link.shapes == [(6, 224, 224, 3)] * 6 + [(4, 224, 224, 3)]
    for answer in result.answers:
        np.testing.assert_allclose(answer.confidence, np.arange(40) / 255)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.integers(1, 40))
@on_virtual_time
async def test_a_query_cap_refuses_only_the_requests_that_do_not_fit(sizes, cap):
    ends = np.cumsum([0, *sizes]).tolist()
    runs = list(map(range, ends, ends[1:]))
    network = Federation(FakeLink(budget=Budget(cap, 100, now)))
    results = await network.ask(images(ends[-1]), runs)
    served = [result for result in results if not result.error]
    left = cap - sum(len(result.rows) for result in served)
    assert left >= 0
    assert [row for result in results for row in result.rows] == list(range(ends[-1]))
    for result in results:
        if result.error:
            assert len(result.rows) > left
            assert isinstance(result.error, TooLarge if len(result.rows) > cap else Overloaded)
        else:
            np.testing.assert_allclose(result.answers[0].confidence, np.array(result.rows) / 255)
    assert network.states == ["ready"]


@on_virtual_time
async def test_a_large_query_that_does_not_fit_a_cap_spends_none_of_it():
    network = Federation()
    network.join("capped", FakeLink(budget=Budget(30, 100, now)), size=224)
    await network.ask(images(10, 224))
    await asyncio.sleep(40)
    (refused,) = await network.ask(images(21, 224))
    assert refused.error.retry_after == pytest.approx(60, abs=1)
    assert not (await network.ask(images(20, 224)))[0].error


@on_virtual_time
async def test_a_spent_cap_shows_in_the_clients_state_and_in_the_wait():
    network = Federation(FakeLink(), FakeLink(), FakeLink(), quorum=2)
    for client, seconds in zip(network.clients, [50, 20, 90], strict=True):
        network.membership.heard(client, seconds)
    assert network.states == ["suspended"] * 3
    with pytest.raises(Overloaded) as refusal:
        await network.ask()
    assert refusal.value.retry_after == 50
    await network.pass_time(50)
    assert await network.timed() == ("11", 0.01)


@on_virtual_time
async def test_large_queries_take_turns_at_the_memory_and_a_small_one_passes_them():
    budget, started = MemoryBudget(megabytes=100), {}

    async def query(name, images, patience=10):
        async with budget.hold(images, 500_000, patience):
            started[name] = now()
            await asyncio.sleep(3)

    await asyncio.gather(query("first", 200), query("second", 150), query("small", 1))
    assert started == {"first": 0, "small": 0, "second": 3}
    with pytest.raises(TooLarge, match="about 200 images"):
        await query("too large", 201)
    _, late = await asyncio.gather(query("a", 150), query("b", 150, 1), return_exceptions=True)
    assert isinstance(late, Overloaded)
