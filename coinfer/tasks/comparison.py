"""Comparing a network with and without a site, on a calibration's images."""

import asyncio
from collections.abc import Iterable
from itertools import compress

from coinfer.core.answers import Answer
from coinfer.core.labels import label_key
from coinfer.decisions.kinds import KINDS
from coinfer.decisions.matching import is_about
from coinfer.decisions.refits import Refits
from coinfer.errors import Unavailable
from coinfer.federation.members import ClientProxy, ReadyClients
from coinfer.federation.membership import Membership
from coinfer.strategies import AUTO
from coinfer.tasks.asking import Asker


def held_classes(clients: Iterable[ClientProxy]) -> set[str]:
    """The keys of those that they have training images of."""
    models = filter(None, (client.status.model for client in clients))
    pairs = (pair for model in models for pair in zip(model.labels, model.counts, strict=True))
    return {label_key(label) for label, count in pairs if count}


class Comparison:
    def __init__(
        self,
        refits: Refits,
        site: ClientProxy,
        others: list[ClientProxy],
        membership: Membership,
        asker: Asker,
    ) -> None:
        self._refits, self._membership, self._asker = refits, membership, asker
        groups = [site], others, [*others, site]
        self._alone, self._before, self._after = map(membership.grouped, groups)
        self._row = self._after.clients.index(site)

    async def objection(self) -> str:
        """Why the site is to be held back, or "". Raises `Unavailable` if that cannot be told."""
        refits, listed = self._refits, self._membership.class_list
        if not is_about(refits.calibration, self._after.cohort, listed):
            return ""
        images, present = (refits.truths(listed), refits.groups), self._membership.ready().cohort
        kind = KINDS[refits.calibration.kind]
        # The site goes first, so that nobody else is asked in vain.
        own = self._alone.cohort.votes([await self._own_answer(self._alone, 0)])
        usual = present.votes(known) if any(known := refits.answers(present)) else None
        wrong = await asyncio.to_thread(kind.mislabelling, AUTO, own, usual, *images)
        if wrong or not self._before.clients:
            return wrong
        self._require_classes(
            all(pair) or not self._asker.trouble(self._before, row)
            for row, pair in enumerate(self._answers_of_others())
        )
        answer = await self._own_answer(self._after, self._row)
        for ready in (self._before, self._after):
            if rows := self._asker.due(refits, ready):
                await self._asker.ask(refits, ready, rows)
        self._require_classes(map(all, pairs := self._answers_of_others()))
        # One that lacks either answer is in neither.
        earlier = [after and before for before, after in pairs]
        later = [before and after for before, after in pairs]
        later.insert(self._row, answer)
        votes = self._before.cohort.votes(earlier), self._after.cohort.votes(later)
        if usual is None:
            # The members have just changed, so only now is there a network to measure it by.
            wrong = await asyncio.to_thread(kind.mislabelling, AUTO, own, votes[0], *images)
        return wrong or await asyncio.to_thread(kind.harm, AUTO, *votes, *images)

    async def _own_answer(self, ready: ReadyClients, row: int) -> Answer:
        if row in self._asker.due(self._refits, ready):
            await self._asker.ask(self._refits, ready, [row])
        if not (answer := self._refits.answers(ready.cohort)[row]):
            raise Unavailable(self._asker.trouble(ready, row) or "it has left")
        return answer

    def _answers_of_others(self) -> list[tuple[Answer | None, Answer | None]]:
        """Of each: without the site, and with it."""
        later = self._refits.answers(self._after.cohort)
        del later[self._row]
        return list(zip(self._refits.answers(self._before.cohort), later, strict=True))

    def _require_classes(self, is_heard: Iterable[bool]) -> None:
        """Raise `Unavailable` if a class of the others is lost with those that are not heard."""
        heard = held_classes(compress(self._before.clients, is_heard))
        for row, client in enumerate(self._before.clients):
            if not held_classes([client]) <= heard:
                why = self._asker.trouble(self._before, row) or "it has left"
                raise Unavailable(f"it must be compared with {client.status.name!r}, and {why}")
