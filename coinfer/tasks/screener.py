"""Holding a new or changed site back until a calibration's images show that it does no harm."""

import asyncio
import logging
import math
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from coinfer.core.labels import label_key
from coinfer.core.spec import ClientStatus
from coinfer.core.storage import digest_bytes
from coinfer.decisions.calibration_set import model_key
from coinfer.decisions.matching import classes_of, is_about
from coinfer.decisions.refits import Refits, remember
from coinfer.decisions.verdicts import Verdict, Verdicts
from coinfer.errors import CoinferError, Unavailable
from coinfer.federation.allowance import Allowance
from coinfer.federation.members import ClientProxy
from coinfer.federation.membership import Membership
from coinfer.strategies import AUTO, Cohort
from coinfer.tasks.asking import Asker
from coinfer.tasks.comparison import Comparison, held_classes
from coinfer.tasks.rule_store import RuleStore

log = logging.getLogger(__name__)

_KEPT_VERDICTS = 5_000
_RETRY_SECONDS = 2.0
_START_SECONDS = 2.0
"""After a start, the members that a site is compared with need this long to join."""
_OF_ONE_NAME, _OF_ALL = (5, 300.0), (100, 10.0)
"""Screenings at once, and the seconds between later ones."""
_OVERRULE = "have the operator run `coinfer admit`"
_TRUSTED = Verdict()


class _Wait(NamedTuple):
    """Of a model that could not be screened."""

    reason: str = ""
    until: float = -math.inf
    is_counted: bool = False
    """Whether the allowance of its name has paid for it."""


class _Case(NamedTuple):
    refits: Refits
    client: ClientProxy
    status: ClientStatus
    seniors: list[ClientProxy]
    """It is compared with these, which are trusted or passed before it."""
    juniors: list[ClientProxy]
    """And with these, which hold classes that the seniors lack."""


class Screener:
    def __init__(self, store: RuleStore, membership: Membership, asker: Asker, rule: str) -> None:
        """The images are those of the calibration of `auto`, or else of the default `rule`."""
        self._store, self._membership, self._asker, self._rule = store, membership, asker, rule
        self._verdicts: OrderedDict[str, Verdict] = OrderedDict(store.verdicts.models)
        self._waits: OrderedDict[str, _Wait] = OrderedDict()
        self._allowances: dict[str, Allowance] = {}
        self._of_all = Allowance(*_OF_ALL, membership.clock)
        self._begins = membership.clock() + _START_SECONDS
        self._foreign: set[Refits] = set()
        """Sets that share no class with any member, as they are of other data."""
        self._seen: object = None
        self._stored = store.verdicts
        self._changes = -1

    def _sets(self) -> list[Refits]:
        sets = [*self._store.refits_for(AUTO.name), *self._store.refits_for(self._rule)]
        return list(dict.fromkeys(sets))

    def _set_for(self, status: ClientStatus) -> Refits | None:
        """The images to screen a site on. None if it is trusted, or none are in its form."""
        assert status.model
        sets, key, encoder = self._sets(), model_key(status), self._membership.encoder
        if self._store.admitted.get(status.name) == key or any(key in s.kept.members for s in sets):
            return None
        usable = (each for each in sets if each.kept.can_ask(status.model, encoder))
        return min(usable, key=self._foreign.__contains__, default=None)

    def screened(self, status: ClientStatus) -> ClientStatus:
        """A ready client's status, with the state that its screening gives it."""
        if not (refits := self._store.refits and self._set_for(status)):
            return status
        if verdict := self._verdicts.get(key := _key(refits, status)):
            reason = verdict.objection
        elif not (reason := self._waits.get(key, _Wait()).reason):
            return replace(status, state="screening")
        return replace(status, state="suspended", reason=reason) if reason else status

    async def step(self) -> None:
        """Screen one site that waits for it. Call this again and again."""
        self._take_up_changes()
        now = self._membership.clock()
        if not self._store.refits or not self._of_all.is_left:
            return
        if now < self._begins and self._membership.soon_ready().clients:
            return
        self._allowances = {name: a for name, a in self._allowances.items() if not a.is_whole}

        def turn(case: _Case) -> float:
            return self._waits.get(_key(case.refits, case.status), _Wait()).until

        cases = (case for refits in self._sets() for case in self._cases(refits))
        if (case := min(cases, key=turn, default=None)) and turn(case) <= now:
            await self._screen(case)

    def _cases(self, refits: Refits) -> Iterator[_Case]:
        """The sites to screen on a set: new ones, and those judged while holders were away."""
        ready, needed = self._membership.soon_ready(), self._needed(refits)
        judged, new = [], []
        for client, model, answer in zip(
            ready.clients, ready.models, refits.answers(ready.cohort), strict=True
        ):
            own = self._set_for(client.status)
            verdict = self._verdicts.get(_key(own, client.status)) if own else _TRUSTED
            if verdict and (answer or refits.kept.can_ask(model, ready.encoder)):
                judged.append((verdict, client, client.status, own))
        for client in self._membership:
            if (status := client.unscreened) and self._set_for(status) is refits:
                if verdict := self._verdicts.get(_key(refits, status)):
                    judged.append((verdict, client, status, refits))
                else:
                    new.append((client, status))
        judged.sort(key=lambda each: each[0].rank)
        seniors: list[ClientProxy] = []
        held: set[str] = set()
        for place, (verdict, client, status, own) in enumerate(judged, 1):
            has_more_seniors = own is refits and not held <= set(verdict.compared)
            # A later site may share this one's fault. So it counts only if no other has a class,
            # and does not by itself lift an objection.
            lacked = needed - held if has_more_seniors else set()
            if own is refits and not (has_more_seniors or verdict.objection):
                lacked = needed - {*verdict.compared, *verdict.compared_later}
            later = (each for v, each, *_ in judged[place:] if not v.objection) if lacked else ()
            holders = [each for each in later if held_classes([each]) & lacked]
            if has_more_seniors or holders:
                yield _Case(refits, client, status, seniors.copy(), holders)
            elif not verdict.objection:
                seniors.append(client)
                held |= held_classes([client]) & needed
        for client, status in new:
            # Its earlier model is no part of the comparison, as that will not stay.
            others = [each for each in seniors if each.status.name != status.name]
            yield _Case(refits, client, status, others, [])

    def _needed(self, refits: Refits) -> set[str]:
        return set(map(label_key, classes_of(refits.calibration, self._membership.class_list)))

    def _take_up_changes(self) -> None:
        sets, membership, stored = self._sets(), self._membership, self._store.verdicts
        if len(sets) > 1 and self._changes != membership.changes.count:
            self._changes = membership.changes.count
            everyone = Cohort([client.status for client in membership if client.status.model])
            listed = membership.class_list
            self._foreign = {s for s in sets if not is_about(s.calibration, everyone, listed)}
        if stored is not self._stored:
            self._stored, self._seen = stored, None
            self._verdicts.update(stored.models)
        if (facts := (sets, self._foreign, self._store.admitted)) != self._seen:
            self._seen, self._foreign = facts, self._foreign & set(sets)
            membership.refresh_all()

    async def _screen(self, case: _Case) -> None:
        refits, client, status, seniors, juniors = case
        key, clock, replies = _key(refits, status), self._membership.clock, self._asker.replies
        allowance = self._allowances.setdefault(status.name, Allowance(*_OF_ONE_NAME, clock))
        is_counted = key in self._verdicts or self._waits.get(key, _Wait()).is_counted
        site = replace(client, status=status, earlier=None)
        comparison = Comparison(refits, site, seniors + juniors, self._membership, self._asker)
        objection, trouble = "", ""
        try:
            if not (is_counted or allowance.is_left):
                raise Unavailable("it changes its model too often")
            objection = await comparison.objection()
        except Unavailable as error:
            trouble = f"it is not screened yet, as {error}; wait, mend that, or {_OVERRULE}"
        if has_asked := self._asker.replies != replies:
            self._of_all.spend()
            if not is_counted:
                allowance.spend()
        if not trouble:
            await self._conclude(case, objection)
        elif not client.gone.is_set():
            wait = _Wait(trouble, clock() + _RETRY_SECONDS, is_counted or has_asked)
            remember(self._waits, key, wait, _KEPT_VERDICTS)
        self._membership.refresh_all()

    async def _conclude(self, case: _Case, objection: str) -> None:
        key, name = _key(case.refits, case.status), case.status.name
        if objection:
            objection = f"screening holds it back, as {objection}; mend its labels, or {_OVERRULE}"
            log.warning("%r: %s", name, objection)
        else:
            log.info("%r has passed its screening", name)
        last = max((each.rank for each in self._verdicts.values()), default=0)
        earlier, needed = self._verdicts.get(key, Verdict(rank=last + 1)), self._needed(case.refits)

        def classes(before: tuple[str, ...], sites: list[ClientProxy]) -> tuple[str, ...]:
            return tuple(sorted({*before, *held_classes(sites)} & needed))

        verdict = Verdict(
            objection=objection,
            rank=earlier.rank,
            compared=classes(earlier.compared, case.seniors),
            compared_later=classes(earlier.compared_later, case.juniors),
        )
        self._waits.pop(key, None)
        for gone in [k for k in self._verdicts if k.partition("/")[0] not in self._store.refits]:
            del self._verdicts[gone]
        remember(self._verdicts, key, verdict, _KEPT_VERDICTS)
        try:
            await asyncio.to_thread(self._store.keep_verdicts, Verdicts(models=self._verdicts))
        except CoinferError as error:
            log.error("%s; the sites will be screened again after a restart", error)
        self._membership.changes.announce()


def _key(refits: Refits, status: ClientStatus) -> str:
    """A class list that names a site's classes otherwise may change the verdict."""
    model = status.model
    assert model
    facts = model.labels, model.merging, model.contribution, model.noise, model.revision
    names = digest_bytes(ascii(facts).encode())[:16]
    return f"{refits.labelled.id}/{model_key(status)}/{names}"
