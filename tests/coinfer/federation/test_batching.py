import asyncio
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinfer.core.results import Respondents, Result, join_results
from coinfer.errors import Overloaded, Unavailable
from coinfer.federation.batching import BATCH_ANSWER_BYTES, BATCH_INPUT_BYTES, Batcher
from coinfer.federation.requests import Question
from tests.virtual_time import now, run

ONE = Respondents((("one", "1"),))


class Echo:
    """A network that takes batches one after another. Its probability is an image's first pixel."""

    def __init__(self, seconds=0.01, each=0.001):
        self.batches, self.recalled, self.since = [], [], []
        self._seconds, self._each = seconds, each
        self._busy = asyncio.Lock()

    async def __call__(self, batch, since):
        images = sum(request.images for request in batch)
        self.batches.append(images)
        self.since.append(since)
        try:
            async with self._busy:
                await asyncio.sleep(self._seconds + self._each * images)
        except asyncio.CancelledError:
            self.recalled.append(images)
            raise
        return [[self.outcome(request, rule) for rule in request.rules] for request in batch]

    def outcome(self, request, rule):
        if rule == "capped":
            return Overloaded("later", retry_after=7)
        values = request.inputs["pixels"][:, 0, 0, :1].astype(np.float32)
        return Result(rule, ["only"], values, values[:, 0], asked=1, respondents=ONE)


def request(images=1, size=2, value=0, **options):
    values = ((np.arange(images) + value) % 256).astype(np.uint8)
    pixels = np.broadcast_to(values[:, None, None, None], (images, size, size, 3))
    return Question({"pixels": pixels}, **options)


def started(batcher, *requests):
    return [asyncio.create_task(batcher.ask(each)) for each in requests]


def test_a_lone_request_waits_for_nothing():
    async def scenario():
        (outcome,) = await Batcher(Echo(1, 0), now).ask(request(value=7))
        assert (outcome.probabilities.item(), now()) == (7, 1)

    run(scenario())


def test_a_few_requests_wait_for_a_large_batch_to_return_and_then_go_together():
    async def scenario():
        batcher, tasks = Batcher(echo := Echo(), now), []
        for burst in (5, 1, 1):
            tasks += started(batcher, *[request()] * burst)
            await asyncio.sleep(0.001)
        await asyncio.gather(*tasks)
        assert echo.batches == [5, 2]

    run(scenario())


def test_a_stalled_batch_holds_up_no_later_request():
    async def scenario():
        batcher = Batcher(echo := Echo(5), now)
        for _ in range(8):
            started(batcher, request())
            await asyncio.sleep(0.5)
        assert echo.batches == [1] * 8

    run(scenario())


@given(
    st.lists(
        st.tuples(
            st.sampled_from([1, 2, 100, 300]),
            st.sampled_from([2, 224]),
            st.sampled_from("abc"),
            st.sampled_from([None, None, 0, 0.05, 0.4]),
        ),
        max_size=10,
    )
)
def test_everyone_who_stays_gets_their_own_rows_whoever_leaves(plan):
    async def one(batcher, number, images, size, caller, patience):
        asked = request(images, size, number, rules=(caller, "other"), caller=caller)
        try:
            async with asyncio.timeout(patience):
                outcomes = await batcher.ask(asked)
        except TimeoutError:
            return
        assert [outcome.rule for outcome in outcomes] == [caller, "other"]
        greys = asked.inputs["pixels"][:, 0, 0, 0]
        assert outcomes[1].probabilities.ravel().tolist() == greys.tolist()

    async def scenario():
        batcher = Batcher(echo := Echo(), now)
        await asyncio.gather(*(one(batcher, number, *row) for number, row in enumerate(plan)))
        await one(batcher, 0, 256, 2, "last", None)
        assert max(echo.batches) == 256

    run(scenario())


@pytest.mark.parametrize(
    ("size", "answer_bytes", "most"),
    [(224, 0, BATCH_INPUT_BYTES // 224**2 // 3), (2, 240_000, BATCH_ANSWER_BYTES // 240_000)],
)
def test_batches_are_sized_by_bytes(size, answer_bytes, most):
    async def scenario():
        batcher = Batcher(echo := Echo(), now, lambda request: answer_bytes)
        await asyncio.gather(*started(batcher, request(256, size), *[request(1, size)] * 200))
        assert (max(echo.batches), sum(echo.batches)) == (most, 456)

    run(scenario())


def test_a_batch_keeps_to_the_results_that_an_aggregator_takes():
    async def scenario():
        batcher = Batcher(echo := Echo(), now)
        await asyncio.gather(*started(batcher, *[request(rules=tuple("abcdefghij"))] * 150))
        assert echo.batches == [102, 48]

    run(scenario())


def test_a_light_caller_waits_only_for_the_batches_that_are_out():
    async def scenario():
        batcher = Batcher(Echo(0, 1 / 256), now)
        started(batcher, *[request(256, caller="heavy")] * 20)
        await asyncio.sleep(0.5)
        await batcher.ask(request(caller="light"))
        assert now() == pytest.approx(2, abs=0.01)

    run(scenario())


def test_heavy_callers_get_equal_shares_however_many_connections_they_open():
    async def scenario():
        batcher, served = Batcher(Echo(), now), {"many": 0, "few": 0}

        async def loop(caller):
            while now() < 30:
                await batcher.ask(request(256, caller=caller))
                served[caller] += 1

        await asyncio.gather(*map(loop, ["many"] * 12 + ["few"] * 3))
        assert served["many"] - 12 <= served["few"] <= served["many"]

    run(scenario())


def test_abandoned_work_is_recalled_and_the_rest_is_never_sent():
    async def scenario():
        batcher = Batcher(echo := Echo(5), now)
        tasks = started(batcher, *[request(256)] * 4)
        await asyncio.sleep(1)
        for task in tasks:
            task.cancel()
        await asyncio.sleep(20)
        assert echo.batches == echo.recalled == [256, 256]

    run(scenario())


def test_a_refused_part_fails_alone_and_keeps_its_wait():
    async def scenario():
        tasks = started(Batcher(Echo(), now), request(rules=("capped",)), request())
        refused, (answered,) = await asyncio.gather(*tasks, return_exceptions=True)
        assert (refused.retry_after, answered.answered) == (7, 1)

    run(scenario())


def test_a_failed_batch_ends_the_rest_of_its_request():
    async def scenario():
        sent = []

        async def failing(batch, since):
            sent.append(batch)
            await asyncio.sleep(0.1 * len(sent))
            raise Unavailable("gone")

        with pytest.raises(Unavailable):
            await Batcher(failing, now).ask(request(256, 224))
        await asyncio.sleep(5)
        assert len(sent) == 2

    run(scenario())


def test_each_batch_of_a_large_request_has_a_deadline_of_its_own():
    async def scenario():
        await Batcher(echo := Echo(1, 0), now).ask(request(1024))
        assert echo.since == pytest.approx([0, 0, 1, 2])

    run(scenario())


def test_runs_are_joined_by_label_when_a_client_came_between_them():
    first = Result("r", ["b"], np.array([[1.0]]), np.zeros(1), asked=1, respondents=ONE)
    both = Respondents((*ONE.clients, ("two", "2")))
    second = replace(first, labels=["a", "b"], asked=2, respondents=both)
    joined = join_results([first, replace(second, probabilities=np.array([[0.75, 0.25]]))])
    assert (joined.labels, joined.probabilities.tolist()) == (["b", "a"], [[1, 0], [0.25, 0.75]])
    assert (joined.asked, joined.answered, joined.respondents.partly) == (2, 1, (("two", "2"),))
