"""Holding a new or changed site back until a calibration's images show that it does no harm."""

import asyncio
import logging
import math
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from coinfer.core.answers import Answer
from coinfer.core.labels import label_key
from coinfer.core.spec import ClientStatus
from coinfer.decisions.calibration_set import model_key
from coinfer.decisions.matching import classes_of, is_about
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
    compared: frozenset[str] | None = None
    """Set if it has passed beside trusted sites that lack some classes: those that they held. It is
    not trusted itself then, and is screened again when they hold more."""
    until: float = math.inf
    """If it could not be screened: when that is tried again."""

    def is_due(self, now: float, trusted: list[ClientProxy]) -> bool:
        if self.until < math.inf:
            return self.until <= now
        return self.compared is not None and not _classes(trusted) <= self.compared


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
        now, ready = self._membership.clock(), self._membership.ready().clients
        trusted = [client for client in ready if self._verdict(client.status) == Verdict()]
        if trusted and now < self._begins:
            return
        self._allowances = {name: a for name, a in self._allowances.items() if not a.is_whole}
        due = []
        for client in self._membership:
            status = client.unscreened or client.status
            if status.state == "ready" and (refits := self._set_for(status)):
                last = self._verdicts.get(self._key(refits, status))
                if not last or last.is_due(now, trusted):
                    due.append(
                        (min(last.until, now) if last else -math.inf, client, status, refits)
                    )
        if due:
            _, client, status, refits = min(due, key=lambda each: each[0])
            verdict = await self._screen(
                refits, replace(client, status=status, earlier=None), trusted
            )
            if not client.gone.is_set() or verdict.until == math.inf:
                remember(self._verdicts, self._key(refits, status), verdict, _KEPT_VERDICTS)
            self._membership.refresh(client)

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

    async def _screen(
        self, refits: Refits, site: ClientProxy, trusted: list[ClientProxy]
    ) -> Verdict:
        name, clock, replies = site.status.name, self._membership.clock, self._asker.replies
        last = self._verdicts.get(self._key(refits, site.status))
        earlier_pass = last if last and last.compared is not None else None
        allowance = self._allowances.setdefault(name, Allowance(*_OF_ONE_NAME, clock))
        # Its earlier model is no part of the comparison, as that will not stay.
        trusted = [client for client in trusted if client.status.name != name]
        others = [c for c in self._membership.ready().clients if c.status.name != name]
        try:
            if not (allowance.is_left or earlier_pass):
                raise Unavailable("it changes its model too often")
            objection = await self._objection(refits, site, trusted)
            # Sites that are not trusted yet may be the only ones to hold a class.
            if not objection and _classes(others) != _classes(trusted):
                objection = await self._objection(refits, site, others)
        except Unavailable as error:
            waits = f"it is not screened yet, as {error}; wait, mend that, or {_OVERRULE}"
            # One that is heard already goes on answering.
            return (earlier_pass or Verdict(waits))._replace(until=clock() + _RETRY_SECONDS)
        finally:
            if self._asker.replies != replies:
                allowance.spend()
                self._of_all.spend()
        if objection:
            objection = f"screening holds it back, as {objection}; mend its labels, or {_OVERRULE}"
            log.warning("%r: %s", name, objection)
            return Verdict(objection)
        log.info("%r has passed its screening", name)
        needed = set(map(label_key, classes_of(refits.calibration, self._membership.class_list)))
        is_whole = trusted and needed <= _classes(trusted)
        return Verdict(compared=None if is_whole else _classes(trusted))

    async def _objection(self, refits: Refits, site: ClientProxy, others: list[ClientProxy]) -> str:
        present, listed = self._membership.ready(), self._membership.class_list
        known, encoder = refits.answers(present.cohort), present.encoder
        rest = [
            client
            for client, model, answer in zip(present.clients, present.models, known, strict=True)
            if client in others and (answer or refits.kept.can_ask(model, encoder))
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


def _classes(clients: Iterable[ClientProxy]) -> frozenset[str]:
    """The keys of those that they have training images of."""
    models = filter(None, (client.status.model for client in clients))
    pairs = (pair for model in models for pair in zip(model.labels, model.counts, strict=True))
    return frozenset(label_key(label) for label, count in pairs if count)


def _votes(
    refits: Refits, before: ReadyClients, after: ReadyClients, row: int
) -> tuple[Votes, Votes]:
    """Without the site in `row` of `after`, and with it. One that lacks an answer is in neither."""
    own = (later := refits.answers(after.cohort)).pop(row)
    pairs = list(zip(refits.answers(before.cohort), later, strict=True))
    earlier, later = [b and a for a, b in pairs], [a and b for a, b in pairs]
    answered = [client for client, answer in zip(before.clients, earlier, strict=True) if answer]
    if not own or _classes(answered) != _classes(before.clients):
        raise Unavailable("some other sites cannot be asked about the calibration's images now")
    return before.cohort.votes(earlier), after.cohort.votes([*later[:row], own, *later[row:]])
