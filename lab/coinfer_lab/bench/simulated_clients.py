"""Many clients in one process, each with its own connections, that answer at once and at random.

Run as `python -m coinfer_lab.bench.simulated_clients AGGREGATOR CLIENTS CLASSES ALL_CLASSES`.
SIGUSR1 starts or stops their reports of progress with each heartbeat, as while they retrain.
"""

import asyncio
import itertools
import signal
import sys
from contextlib import AsyncExitStack
from functools import lru_cache, partial

import grpc
import numpy as np

from coinfer.core.answers import Answer
from coinfer.core.heartbeats import HEARTBEAT_SECONDS
from coinfer.core.lifecycle import allow_files, alongside, run_service
from coinfer.core.spec import ModelSpec
from coinfer.transport.channels import credentials, open_channel
from coinfer.transport.messages import pack
from coinfer.transport.tensors import pack_tensors
from coinfer.v1.aggregator_pb2 import JoinRequest, JoinResponse, WorkRequest, WorkResponse
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from coinfer.v1.common_pb2 import Tensor
from coinfer.v1.status_pb2 import ClientStatus

_WINDOW_BYTES = 2**23
_JOINS_A_SECOND = 200
_KINDS_OF_ANSWER = 8

Work = grpc.aio.StreamStreamCall[WorkRequest, WorkResponse]


@lru_cache(64)
def _answer(kind: int, images: int, classes: int) -> list[Tensor]:
    evidence = np.random.default_rng(kind).uniform(-12, 0, (images, classes)).astype(np.float32)
    probabilities = np.exp(evidence) / np.exp(evidence).sum(1, keepdims=True)
    return list(pack_tensors(Answer(probabilities, probabilities.max(1), evidence).tensors))


class Crowd:
    def __init__(self, address: str, classes: int, all_classes: int) -> None:
        self.retraining = False
        self._address, self._classes, self._all_classes = address, classes, all_classes

    async def client(self, number: int) -> None:
        await asyncio.sleep(number / _JOINS_A_SECOND)
        async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
            channel = await stack.enter_async_context(open_channel(self._address))
            join = AggregatorStub(channel).Join(wait_for_ready=True, metadata=credentials(None))
            greeting = await join.read()
            assert isinstance(greeting, JoinResponse)
            if not greeting.one_connection:
                channel = await stack.enter_async_context(open_channel(self._address))
            work = AggregatorStub(channel).Work(metadata=credentials(None))
            first = await work.read()
            assert isinstance(first, WorkResponse)
            await work.write(WorkRequest(window_bytes=_WINDOW_BYTES))
            tasks.create_task(self._answer_tasks(number, work))
            info = self._info(number)
            request = JoinRequest(client=info, secret=info.name, ticket=first.ticket)
            info.ClearField("model")
            for beat in itertools.count():
                await join.write(request)
                await join.read()
                await asyncio.sleep(HEARTBEAT_SECONDS)
                info.progress = beat % 100 / 100
                request = JoinRequest(client=info if self.retraining else None)

    def _info(self, number: int) -> ClientStatus:
        """Neighbours share no class, until all classes are dealt out."""
        first = number * self._classes
        labels = [f"class {(first + n) % self._all_classes}" for n in range(self._classes)]
        model = pack(ModelSpec(tuple(labels), (100,) * len(labels), "simulated", score="evidence"))
        name = f"client-{number:04d}"
        return ClientStatus(name=name, state="ready", progress=1, recipe="random", model=model)

    async def _answer_tasks(self, number: int, work: Work) -> None:
        while isinstance(task := await work.read(), WorkResponse):
            if task.HasField("predict"):
                images = task.predict.inputs[0].shape[0]
                answer = _answer(number % _KINDS_OF_ANSWER, images, self._classes)
                await work.write(WorkRequest(id=task.id, outputs=answer))


async def _main(arguments: list[str], stop: asyncio.Event) -> None:
    address, (clients, classes, all_classes) = arguments[0], map(int, arguments[1:])
    allow_files(2 * clients + 100)
    crowd = Crowd(address, classes, all_classes)
    asyncio.get_running_loop().add_signal_handler(
        signal.SIGUSR1, lambda: setattr(crowd, "retraining", not crowd.retraining)
    )
    async with alongside(stop, *map(crowd.client, range(clients))):
        await stop.wait()


if __name__ == "__main__":
    run_service(partial(_main, sys.argv[1:]))
