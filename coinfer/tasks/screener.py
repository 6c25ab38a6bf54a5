"""Holding a new or changed site back until a calibration's images show that it does no harm."""

import asyncio
import logging
import math
from collections import OrderedDict
from dataclasses import replace
from typing import NamedTuple

from coinfer.core.answers import Answer
from coinfer.core.spec import ClientStatus
from coinfer.decisions.calibration_set import model_key
from coinfer.decisions.matching import is_about
from coinfer.decisions.refits import Refits, remember
from coinfer.decisions.screening import harm, mislabelling
from coinfer.errors import Unavailable
from coinfer.federation.allowance import Allowance
from coinfer.federation.membership import ClientProxy, Membership, ReadyClients
from coinfer.strategies import AUTO, Cohort, Votes
from coinfer.tasks.asking import Asker
from coinfer.tasks.rule_store import RuleStore

log = logging.getLogger(__name__)

_KEPT_VERDICTS = 10_000
_RETRY_SECONDS = 2.0
_START_SECONDS = 2.0
"""After a start, the members that a site is compared with need this long to join."""
_OF_ONE_NAME, _OF_ALL = (5, 300.0), (100, 10.0)
"""Screenings at once, and the seconds between later ones."""
_OVERRULE = "have the operator run `coinfer admit`"


class Verdict(NamedTuple):
    objection: str = ""
    is_provisional: bool = False
    """It has passed with no trusted site to compare it with, and is screened again beside one."""
    until: float = math.inf
    """If it could not be screened: when that is tried again."""

    def is_due(self, now: float, has_trusted: bool) -> bool:
        if self.until < math.inf:
            return self.until <= now
        return self.is_provisional and has_trusted


class Screener:
    def __init__(self, store: RuleStore, membership: Membership, asker: Asker, rule: str) -> None:
        """The images are those of the calibration of `auto`, or else of the default `rule`."""
        self._store, self._membership, self._asker, self._rule = store, membership, asker, rule
        self._verdicts: OrderedDict[object, Verdict] = OrderedDict()
        self._allowances: dict[str, Allowance] = {}
        self._of_all = Allowance(*_OF_ALL, membership.clock)
        self._begins = membership.clock() + _START_SECONDS
        self._foreign: set[Refits] = set()
        """Sets that share no class with any member, as they are of other data."""
        self._seen: object = None
        self._changes = -1

    def _sets(self) -> list[Refits]:
        return [*self._store.refits_for(AUTO.name), *self._store.refits_for(self._rule)]

    def _set_for(self, status: ClientStatus) -> Refits | None:
        """The images to screen a site on. None if it is trusted, or none are in its form."""
        assert status.model
        sets, key, encoder = self._sets(), model_key(status), self._membership.encoder
        if self._store.admitted.get(status.name) == key or any(key in s.kept.members for s in sets):
            return None
        usable = (each for each in sets if each.kept.can_ask(status.model, encoder))
        return min(usable, key=self._foreign.__contains__, default=None)

    def _key(self, refits: Refits, status: ClientStatus) -> object:
        """A class list that names a site's classes otherwise may change the verdict."""
        assert status.model
        return (
            refits.labelled.id,
            model_key(status),
            hash(status.model.labels),
            status.model.merging,
        )

    def _verdict(self, status: ClientStatus) -> Verdict | None:
        refits = self._set_for(status) if self._store.refits else None
        return self._verdicts.get(self._key(refits, status)) if refits else Verdict()

    def screened(self, status: ClientStatus) -> ClientStatus:
        """A ready client's status, with the state that its screening gives it."""
        if (verdict := self._verdict(status)) is None:
            return replace(status, state="screening")
        if verdict.objection:
            return replace(status, state="suspended", reason=verdict.objection)
        return status

    async def step(self) -> None:
        """Screen one site that waits for it. Call this again and again."""
        self._take_up_changes()
        if not self._store.refits or not self._of_all.is_left:
            return
        now, ready = self._membership.clock(), self._membership.ready()
        verdicts = [self._verdict(status) for status in ready.statuses]
        has_trusted = any(verdict and not verdict.is_provisional for verdict in verdicts)
        if has_trusted and now < self._begins:
            return
        self._allowances = {name: a for name, a in self._allowances.items() if not a.is_whole}
        for client in self._membership:
            status = client.unscreened or client.status
            if status.state != "ready" or not (refits := self._set_for(status)):
                continue
            last = self._verdicts.get(key := self._key(refits, status))
            if not last or last.is_due(now, has_trusted):
                verdict = await self._screen(refits, replace(client, status=status, earlier=None))
                if last and last.is_provisional and verdict.until < math.inf:
                    # It goes on answering while its second screening has to wait.
                    verdict = last._replace(until=verdict.until)
                elif not has_trusted and verdict == Verdict():
                    verdict = Verdict(is_provisional=True)
                if not client.gone.is_set() or verdict.until == math.inf:
                    remember(self._verdicts, key, verdict, _KEPT_VERDICTS)
                self._membership.refresh(client)
                return

    def _take_up_changes(self) -> None:
        sets, membership = self._sets(), self._membership
        if len(sets) > 1 and self._changes != membership.changes.count:
            self._changes = membership.changes.count
            everyone = Cohort([client.status for client in membership if client.status.model])
            listed = membership.class_list
            self._foreign = {s for s in sets if not is_about(s.calibration, everyone, listed)}
        if (facts := (sets, self._foreign, self._store.admitted)) != self._seen:
            self._seen, self._foreign = facts, self._foreign & set(sets)
            membership.refresh_all()

    async def _screen(self, refits: Refits, site: ClientProxy) -> Verdict:
        name, clock = site.status.name, self._membership.clock
        allowance = self._allowances.setdefault(name, Allowance(*_OF_ONE_NAME, clock))
        try:
            if not allowance.is_left:
                raise Unavailable("it changes its model too often")
            objection = await self._objection(refits, site)
        except Unavailable as error:
            waits = f"it is not screened yet, as {error}; wait, mend that, or {_OVERRULE}"
            return Verdict(waits, until=clock() + _RETRY_SECONDS)
        allowance.spend()
        self._of_all.spend()
        if not objection:
            log.info("%r has passed its screening", name)
            return Verdict()
        objection = f"screening holds it back, as {objection}; mend its labels, or {_OVERRULE}"
        log.warning("%r: %s", name, objection)
        return Verdict(objection)

    async def _objection(self, refits: Refits, site: ClientProxy) -> str:
        present, listed = self._membership.ready(), self._membership.class_list
        known, encoder = refits.answers(present.cohort), present.encoder
        # Its earlier model is no part of the comparison, as that will not stay.
        rest = [
            client
            for client, model, answer in zip(present.clients, present.models, known, strict=True)
            if client.status.name != site.status.name
            and (answer or refits.kept.can_ask(model, encoder))
        ]
        alone, before = ReadyClients([site], encoder), ReadyClients(rest, encoder)
        after = ReadyClients(sorted([*rest, site], key=lambda c: c.status.name), encoder)
        if not is_about(refits.calibration, after.cohort, listed):
            return ""
        images = refits.truths(listed), refits.groups
        # The site goes first, so that nobody else is asked in vain.
        own = alone.cohort.votes([await self._answer_of(refits, alone, 0)])
        usual = present.cohort.votes(known) if any(known) else None
        if (wrong := await asyncio.to_thread(mislabelling, AUTO, own, usual, *images)) or not rest:
            return wrong
        await self._answer_of(refits, after, row := after.clients.index(site))
        for ready in (before, after):
            if rows := self._asker.due(refits, ready):
                await self._asker.ask(refits, ready, rows)
        return await asyncio.to_thread(harm, AUTO, *_votes(refits, before, after, row), *images)

    async def _answer_of(self, refits: Refits, ready: ReadyClients, row: int) -> Answer:
        if row in self._asker.due(refits, ready):
            await self._asker.ask(refits, ready, [row])
        if not (answer := refits.answers(ready.cohort)[row]):
            raise Unavailable(self._asker.trouble(ready, row) or "it has left")
        return answer


def _votes(
    refits: Refits, before: ReadyClients, after: ReadyClients, row: int
) -> tuple[Votes, Votes]:
    """Without the site in `row` of `after`, and with it. One that lacks an answer is in neither."""
    own = (later := refits.answers(after.cohort)).pop(row)
    pairs = list(zip(refits.answers(before.cohort), later, strict=True))
    earlier, later = [b and a for a, b in pairs], [a and b for a, b in pairs]
    if not own or 2 * sum(map(bool, earlier)) < len(earlier):
        raise Unavailable("most other sites cannot be asked about the calibration's images now")
    return before.cohort.votes(earlier), after.cohort.votes([*later[:row], own, *later[row:]])
