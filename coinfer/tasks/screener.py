"""Holding a new or changed site back until a calibration's images show that it does no harm."""

import asyncio
import logging
from collections import OrderedDict
from dataclasses import replace

from coinfer.core.answers import Answer
from coinfer.core.spec import ClientStatus
from coinfer.decisions.calibration_set import model_key
from coinfer.decisions.matching import is_about
from coinfer.decisions.refits import Refits, remember
from coinfer.decisions.screening import harm, mislabelling
from coinfer.federation.allowance import Allowance
from coinfer.federation.membership import ClientProxy, Membership, ReadyClients
from coinfer.strategies import AUTO, Votes
from coinfer.tasks.asking import Asker
from coinfer.tasks.rule_store import RuleStore

log = logging.getLogger(__name__)

_KEPT_VERDICTS = 10_000
_START_SECONDS = 2.0
"""After a start, the members that a site is compared with need this long to join."""
_OF_ONE_NAME, _OF_ALL = (5, 300.0), (100, 10.0)
"""Screenings at once, and the seconds between later ones."""
_OVERRULE = "have the operator run `coinfer admit`"


class Screener:
    def __init__(self, store: RuleStore, membership: Membership, asker: Asker, rule: str) -> None:
        """The images are those of the calibration of `auto`, or else of the default `rule`."""
        self._store, self._membership, self._asker, self._rule = store, membership, asker, rule
        self._verdicts: OrderedDict[object, str] = OrderedDict()
        """The objection to each model, or "" if there is none."""
        self._waits: dict[str, tuple[float, str]] = {}
        """Until when each model that could not be asked is left alone, and why."""
        self._allowances: dict[str, Allowance] = {}
        self._of_all = Allowance(*_OF_ALL, membership.clock)
        self._begins = membership.clock() + _START_SECONDS
        self._seen: object = None

    def _refits(self) -> Refits | None:
        every = (*self._store.refits_for(AUTO.name), *self._store.refits_for(self._rule))
        return next((each for each in every if each.kept.inputs), None)

    def screened(self, status: ClientStatus) -> ClientStatus:
        """A ready client's status, with the state that its screening gives it."""
        if not (refits := self._refits()) or not status.model:
            return status
        key = model_key(status)
        if key in refits.kept.members or self._store.admitted.get(status.name) == key:
            return status
        if not refits.kept.can_ask(status.model, self._membership.encoder):
            return status
        if (verdict := self._verdicts.get((refits.labelled.id, key))) is None:
            verdict = self._waits.get(key, (0, None))[1]
        if verdict is None:
            return replace(status, state="screening")
        return replace(status, state="suspended", reason=verdict) if verdict else status

    async def step(self) -> None:
        """Screen one site that waits for it. Call this again and again."""
        refits, now = self._refits(), self._membership.clock()
        if (facts := (refits, self._store.admitted)) != self._seen:
            self._seen, self._waits = facts, {}
            self._membership.refresh_all()
        if not refits or now < self._begins:
            return
        self._allowances = {name: a for name, a in self._allowances.items() if not a.is_whole}
        self._waits = {key: wait for key, wait in self._waits.items() if wait[0] > now - 3600}
        for client in self._membership:
            if not (status := client.unscreened) or not self._of_all.is_left:
                continue
            key = model_key(status)
            if (refits.labelled.id, key) in self._verdicts or self._waits.get(key, (0,))[0] > now:
                continue
            allowance = self._allowances.setdefault(
                status.name, Allowance(*_OF_ONE_NAME, self._membership.clock)
            )
            if allowance.is_left:
                await self._screen(refits, replace(client, status=status, earlier=None), allowance)
            else:
                self._waits[key] = (
                    now + 10,
                    "it changes its model so often that its screening waits",
                )
            self._membership.refresh(client)
            return

    async def _screen(self, refits: Refits, site: ClientProxy, allowance: Allowance) -> None:
        name, key, encoder = site.status.name, model_key(site.status), self._membership.encoder
        # Its earlier model is no part of the comparison, as that will not stay.
        rest = [client for client in self._membership.ready().clients if client.status.name != name]
        alone, before = ReadyClients([site], encoder), ReadyClients(rest, encoder)
        after = ReadyClients(sorted([*rest, site], key=lambda c: c.status.name), encoder)
        truths, verdict = refits.truths(self._membership.class_list), ""
        if is_about(refits.calibration, after.cohort):
            # The site goes first, so that nobody else is asked in vain.
            if not (own := await self._answer_of(refits, alone, 0)):
                return
            model = alone.cohort.models[0]
            verdict = await asyncio.to_thread(mislabelling, model, own, truths, refits.groups)
            if rest and not verdict:
                if not await self._answer_of(refits, after, row := after.clients.index(site)):
                    return
                for ready in (before, after):
                    if rows := self._asker.due(refits, ready):
                        await self._asker.ask(refits, ready, rows)
                if votes := _votes(refits, before, after, row):
                    verdict = await asyncio.to_thread(harm, AUTO, *votes, truths, refits.groups)
            allowance.spend()
            self._of_all.spend()
        if verdict:
            verdict = f"screening holds it back, as {verdict}; mend its labels, or {_OVERRULE}"
            log.warning("%r: %s", name, verdict)
        else:
            log.info("%r has passed its screening", name)
        remember(self._verdicts, (refits.labelled.id, key), verdict, _KEPT_VERDICTS)

    async def _answer_of(self, refits: Refits, ready: ReadyClients, row: int) -> Answer | None:
        if row in self._asker.due(refits, ready):
            await self._asker.ask(refits, ready, [row])
        answer = refits.answers(ready.cohort)[row]
        if not answer and (why := self._asker.trouble(ready, row)):
            reason = f"it is not screened, as {why}; mend that, or {_OVERRULE}"
            self._waits[model_key(ready.statuses[row])] = self._membership.clock() + 1, reason
        return answer


def _votes(
    refits: Refits, before: ReadyClients, after: ReadyClients, row: int
) -> tuple[Votes, Votes] | None:
    """Without the site in `row` of `after`, and with it. One that lacks an answer is in neither."""
    own = (later := refits.answers(after.cohort)).pop(row)
    pairs = list(zip(refits.answers(before.cohort), later, strict=True))
    earlier, later = [b and a for a, b in pairs], [a and b for a, b in pairs]
    if not any(earlier):
        return None
    return before.cohort.votes(earlier), after.cohort.votes([*later[:row], own, *later[row:]])
