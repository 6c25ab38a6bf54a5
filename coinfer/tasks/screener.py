"""Holding a new or changed site back until a calibration's images show that it does no harm."""

import asyncio
import logging
import math
from collections import OrderedDict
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
from coinfer.tasks.seniority import Case, Site, open_cases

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
        self._idle_at: object = None
        """The members as they were when no site was found to screen."""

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
        if self._idle_at == (facts := (self._membership.ready(), self._membership.changes.count)):
            return
        self._idle_at, now = None, self._membership.clock()
        if not self._store.refits or not self._of_all.is_left:
            return
        if now < self._begins and self._membership.soon_ready().clients:
            return
        self._allowances = {name: a for name, a in self._allowances.items() if not a.is_whole}

        def turn(pair: tuple[Refits, Case]) -> float:
            return self._waits.get(_key(pair[0], pair[1].site.status), _Wait()).until

        cases = [
            (each, case)
            for each in self._sets()
            for case in open_cases(self._sites(each), self._needed(each), each.calibration.clients)
        ]
        self._idle_at = None if cases else facts
        if cases and turn(first := min(cases, key=turn)) <= now:
            await self._screen(*first)

    def _sites(self, refits: Refits) -> list[Site]:
        """The members that can be compared on a set, and those that wait for its verdict."""
        ready, sites = self._membership.soon_ready(), []
        for client, model, answer in zip(
            ready.clients, ready.models, refits.answers(ready.cohort), strict=True
        ):
            own = self._set_for(client.status)
            verdict = self._verdicts.get(_key(own, client.status)) if own else _TRUSTED
            if verdict and (answer or refits.kept.can_ask(model, ready.encoder)):
                sites.append(Site(client, client.status, verdict, is_subject=own is refits))
        for client in self._membership:
            if (status := client.unscreened) and self._set_for(status) is refits:
                verdict = self._verdicts.get(_key(refits, status))
                sites.append(Site(client, status, verdict, is_subject=True))
        return sites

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

    async def _screen(self, refits: Refits, case: Case) -> None:
        (client, status, *_), seniors, juniors = case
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
            await self._conclude(refits, case, objection)
        elif not client.gone.is_set():
            wait = _Wait(trouble, clock() + _RETRY_SECONDS, is_counted or has_asked)
            remember(self._waits, key, wait, _KEPT_VERDICTS)
        self._membership.refresh_all()

    async def _conclude(self, refits: Refits, case: Case, objection: str) -> None:
        key, name = _key(refits, case.site.status), case.site.status.name
        if objection:
            objection = f"screening holds it back, as {objection}; mend its labels, or {_OVERRULE}"
            log.warning("%r: %s", name, objection)
        else:
            log.info("%r has passed its screening", name)
        last = max((each.rank for each in self._verdicts.values()), default=0)
        earlier, needed = self._verdicts.get(key, Verdict(rank=last + 1)), self._needed(refits)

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
