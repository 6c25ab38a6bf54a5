import asyncio
import os
import signal
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
import uvloop

from coinfer.core.child import run_in_child
from coinfer.errors import InvalidInput, Overloaded, Unavailable

HERE = {"PYTHONPATH": str(Path(__file__).parents[3])}


def chatter(size, progress):
    os.write(1, b"onednn_verbose,info\n{not json\xff")
    for step in range(1001):
        progress(step / 1000, "counting")
    return bytes(size)


def fail(error, progress):
    raise error


def die(progress):
    os.kill(os.getpid(), signal.SIGKILL)


def linger(progress):
    progress(0, os.getpid())
    time.sleep(1000)


def run(job, progress=lambda *arguments: None):
    return run_in_child(job, progress, name="the job", advice="ask for less", variables=HERE)


def test_what_a_child_prints_disturbs_neither_its_result_nor_standard_output(capfd):
    seen = []
    result = uvloop.run(run(partial(chatter, 20_000_000), lambda *step: seen.append(step)))
    assert result == bytes(20_000_000)
    assert len(seen) == 101
    assert seen[-1] == (1, "counting")
    assert capfd.readouterr().out == ""


def test_a_failure_arrives_as_one_line():
    with pytest.raises(Overloaded, match="too many") as caught:
        uvloop.run(run(partial(fail, Overloaded("too many", retry_after=3))))
    assert caught.value.retry_after == 3
    with pytest.raises(InvalidInput, match=r"the job stopped: .*No space.*free space"):
        uvloop.run(run(partial(fail, OSError(28, "No space left"))))
    with pytest.raises(InvalidInput, match=r"needs torch, .*pip install --group training"):
        uvloop.run(run(partial(fail, ModuleNotFoundError(name="torch.nn"))))
    with pytest.raises(Unavailable, match=r"the job ended with status -9; .*ask for less"):
        asyncio.run(run(die))


def test_a_cancelled_child_is_gone():
    async def main():
        pids = asyncio.Queue()
        task = asyncio.create_task(run(linger, lambda done, pid: pids.put_nowait(pid)))
        pid = await pids.get()
        task.cancel()
        await asyncio.wait([task])
        return pid

    assert not psutil.pid_exists(uvloop.run(main()))
