import asyncio

import numpy as np
import pytest

from coinfer.errors import CoinferError
from coinfer_aggregator.links import CallbackLink


def pixels(red, images=1):
    return np.full((images, 32, 32, 3), (red, 100, 0), np.uint8)


def on_a_link(colours, scenario):
    """Run `scenario(stream link, plain link)` against the client `north`."""

    async def main():
        address = colours.services[2].address
        links = [CallbackLink(address, "token", "north", streams) for streams in (True, False)]
        try:
            await scenario(*links)
        finally:
            for link in links:
                await link.close()

    asyncio.run(main())


def test_each_query_on_a_stream_gets_its_own_answer_also_after_one_is_given_up(colours):
    async def scenario(streams, calls):
        reds = range(0, 240, 10)
        expected = [(await calls.predict(pixels(red), "")).answer.probabilities for red in reds]
        for turns in range(1, 6):
            late = asyncio.create_task(streams.predict(pixels(255, images=200), ""))
            for _ in range(turns * 3):
                await asyncio.sleep(0)
            late.cancel()
            answers = await asyncio.gather(*(streams.predict(pixels(red), "") for red in reds))
            np.testing.assert_array_equal([each.answer.probabilities for each in answers], expected)

    on_a_link(colours, scenario)


def test_an_error_on_a_stream_is_the_calls_error_and_spoils_no_later_query(colours):
    async def scenario(streams, calls):
        errors = []
        for link in (streams, calls):
            await link.predict(pixels(0), "")
            with pytest.raises(CoinferError) as caught:
                await link.predict(pixels(0), "another model")
            errors.append((caught.value.status, str(caught.value)))
            assert (await link.predict(pixels(0), "")).answer.probabilities.shape == (1, 2)
        assert errors[0] == errors[1]

    on_a_link(colours, scenario)
