import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinfer.errors import Overloaded
from coinfer.federation.fairness import FairPool, FairQueue, FairSemaphore, Lease
from tests.virtual_time import now, run


def test_callers_get_equal_cost_and_keep_their_order():
    queue = FairQueue()
    for item in "ABC":
        queue.push("heavy", 3, item)
    for item in "uvwxyz":
        queue.push("light", 1, item)
    assert "".join(queue.pop() for _ in range(9)) == "uvAwxyBzC"


def test_a_slot_goes_to_the_light_caller_and_survives_those_who_leave():
    async def scenario():
        semaphore = FairSemaphore(1)

        async def work(caller):
            async with semaphore.slot(caller):
                await asyncio.sleep(1)

        heavy = [asyncio.create_task(work("heavy")) for _ in range(10)]
        await asyncio.sleep(0.5)
        await work("light")
        assert now() == 3
        for task in heavy:
            task.cancel()
        await work("light")
        assert now() == 4

    run(scenario())


class Pool(FairPool):
    def __init__(self):
        super().__init__(100, "full")
        self.leases = []

    def take(self, caller, size):
        lease = Lease(caller, lambda error: self.leases.remove(lease))
        self.hold(lease, size)
        self.leases.append(lease)

    def sizes(self):
        return [lease.held for lease in self.leases]


@pytest.mark.parametrize("caller", ["heavy", "light"])
def test_a_full_pool_refuses_heavy_requests_and_takes_light_ones(caller):
    pool = Pool()
    for _ in range(4):
        pool.take("heavy", 25)
    with pytest.raises(Overloaded):
        pool.take("heavy", 20)
    pool.take(caller, 10)
    pool.take(caller, 10)
    assert pool.sizes() == [25, 25, 25, 25, 10, 10]
    pool.take(caller, 10)
    assert pool.sizes() == [25, 25, 25, 10, 10, 10]


def test_an_empty_pool_takes_a_request_of_any_size():
    pool = Pool()
    pool.take("one", 1000)
    assert pool.sizes() == [1000]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 60)), max_size=40))
def test_a_pool_stays_bounded_and_always_has_room_for_a_newcomer(requests):
    pool = Pool()
    for caller, size in requests:
        before = pool.sizes()
        try:
            pool.take(caller, size)
        except Overloaded:
            assert pool.sizes() == before
        assert sum(pool.sizes()) <= 125
    pool.take("newcomer", 10)
