"""Asking members about a calibration's kept images, beside the users' queries."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from coinfer.core.arrays import Tensors, images_in
from coinfer.core.origins import CALIBRATION, Origins
from coinfer.decisions.refits import Refits
from coinfer.errors import CoinferError, Overloaded, TooLarge
from coinfer.federation.fanout import Fanout
from coinfer.federation.members import ReadyClients

_RETRY_SECONDS = 5.0
_LONGEST_PAUSE = 600.0


class Failure(NamedTuple):
    why: str
    until: float
    pause: float


class Asker:
    def __init__(self, fanout: Fanout) -> None:
        self.replies = 0
        """How many it has had."""
        self._fanout = fanout
        self._failures: dict[tuple[str, str], Failure] = {}

    def trouble(self, ready: ReadyClients, row: int) -> str:
        """Why a client is not to be asked now, or ""."""
        failure = self._failures.get((ready.statuses[row].name, ready.models[row].model_id))
        return failure.why if failure and failure.until > self._fanout.clock() else ""

    def due(self, refits: Refits, ready: ReadyClients) -> list[int]:
        """The rows of those whose answers are missing, and can be had."""
        return [
            row
            for row, answer in enumerate(refits.answers(ready.cohort))
            if not answer
            and refits.kept.can_ask(ready.models[row], ready.encoder)
            and not self.trouble(ready, row)
        ]

    async def ask(self, refits: Refits, ready: ReadyClients, rows: Iterable[int]) -> None:
        """Give `refits` the answers of those who give them."""
        plan, rows = await ready.plan(), list(rows)
        forms = await asyncio.to_thread(plan.transform, refits.kept.inputs, rows)
        blinded = await asyncio.to_thread(plan.blinded, forms, rows)
        replies: list[Tensors | None] = [None] * len(ready.clients)

        async def one(row: int) -> None:
            client, model = ready.clients[row], ready.models[row]
            key, (inputs, restore) = (client.status.name, model.model_id), blinded[row]
            origins = Origins.of(CALIBRATION, images_in(inputs))
            try:
                replies[row] = restore(await self._fanout.ask_aside(client, model, inputs, origins))
                self._failures.pop(key, None)
                self.replies += 1
            except CoinferError as error:
                if not client.gone.is_set():
                    self._failed(key, error, images_in(inputs))

        await asyncio.gather(*map(one, rows))
        refits.learn(ready.cohort, await asyncio.to_thread(plan.answers, replies, forms))

    def _failed(self, key: tuple[str, str], error: CoinferError, images: int) -> None:
        now, before = self._fanout.clock(), self._failures.get(key)
        pause = min(2 * before.pause, _LONGEST_PAUSE) if before else _RETRY_SECONDS
        why = f"it did not answer about the calibration's images ({str(error)[:200]})"
        if isinstance(error, Overloaded | TooLarge):
            why = f"its query cap has no room for the {images} queries of the calibration"
        self._failures = {k: f for k, f in self._failures.items() if f.until > now - _LONGEST_PAUSE}
        self._failures[key] = Failure(why, now + pause, pause)
