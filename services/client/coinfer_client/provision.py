"""Getting the model folder for an order: reuse it, or wait for a turn and train it."""

import asyncio
import json
import logging
import os
import sys
from collections.abc import Callable

from coinfer.core.storage import remove_partials
from coinfer.errors import CoinferError, Unavailable, error_for_status
from coinfer.learning.settings import KEEP_FREED_MEMORY
from coinfer.simulation.slots import cores, default_trainers, hold_one
from coinfer_client.order import Order

log = logging.getLogger(__name__)


async def provide(order: Order, trainers: int | None, progress: Callable[[float], None]) -> None:
    """Return once `order.folder` exists. An existing folder is never touched."""
    if order.folder.exists():
        return
    trainers = trainers or default_trainers()
    async with hold_one(order.state, [order.folder.name]):
        if order.folder.exists():
            return
        remove_partials(order.folder)
        progress(0)
        async with hold_one(order.state, [f"trainer-{turn}" for turn in range(trainers)]):
            log.info("training %s on %r", order.training.recipe, order.data)
            at_once = min(trainers, order.partition.clients)
            await _run_trainer(order, max(1, cores() // at_once), progress)


async def _run_trainer(order: Order, threads: int, progress: Callable[[float], None]) -> None:
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "coinfer_client.trainer"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env={"OMP_NUM_THREADS": str(threads), **KEEP_FREED_MEMORY, **os.environ},
        # Ctrl-C goes to the client alone, which ends the trainer without a traceback.
        start_new_session=True,
    )
    assert child.stdin
    assert child.stdout
    failure: CoinferError | None = None
    tenths = 0
    try:
        child.stdin.write(order.model_dump_json().encode() + b"\n")
        async for line in child.stdout:
            message = json.loads(line)
            if "error" in message:
                failure = error_for_status(message["status"], message["error"])
                continue
            progress(min(message["progress"], 0.99))
            if int(message["progress"] * 10) > tenths:
                tenths = int(message["progress"] * 10)
                log.info("training: %d%%", tenths * 10)
        await child.wait()
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    if child.returncode:
        raise failure or Unavailable(
            f"the trainer ended with status {child.returncode}; "
            "if it ran out of memory, lower --trainers or --input-size"
        )
