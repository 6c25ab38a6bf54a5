import asyncio

from coinfer_gateway.decoding import Pace


def test_a_wave_goes_on_in_order_a_few_at_a_time_and_a_cancelled_task_holds_up_nobody():
    async def main():
        pace, passes = Pace(3), [[]]

        async def task(number):
            await pace.turn()
            passes[-1].append(number)

        tasks = [asyncio.create_task(task(number)) for number in range(11)]
        while not all(each.done() for each in tasks):
            await asyncio.sleep(0)
            tasks[7].cancel()
            passes.append([])
        await task(11)
        return [numbers for numbers in passes if numbers]

    assert asyncio.run(main()) == [[0, 1, 2], [3, 4, 5], [6, 8, 9], [10], [11]]
