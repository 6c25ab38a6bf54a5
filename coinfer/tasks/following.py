"""Keeping a task's calibrations current while its members come and go."""

import asyncio
import logging
import time

from coinfer.decisions.matching import is_about
from coinfer.decisions.refits import Refits
from coinfer.federation.allowance import Allowance
from coinfer.federation.members import ReadyClients
from coinfer.federation.membership import Membership
from coinfer.tasks.asking import Asker
from coinfer.tasks.rulebook import Rulebook

log = logging.getLogger(__name__)

_ROUNDS, _ROUND_SECONDS = 30, 20.0
"""However sites flap, the others are asked again so many times, and then once in this time."""
_REST_FOR_WORK = 4
"""Which clients are late may differ with each query, so fitting for them gets a fifth of a core."""


class Follower:
    """Each of its two steps is called again and again, beside the other."""

    def __init__(self, store: Rulebook, membership: Membership, asker: Asker) -> None:
        self._store, self._membership, self._asker = store, membership, asker
        self._rounds = Allowance(_ROUNDS, _ROUND_SECONDS, membership.clock)
        self._seen: ReadyClients | None = None

    async def ask(self) -> None:
        """Get the answers that a set lacks, once the members have been the same for two steps."""
        ready, before, self._seen = (now := self._membership.ready()), self._seen, now
        if ready is not before or not ready.clients:
            return
        for refits in self._store.refits.values():
            if not is_about(refits.calibration, ready.cohort, self._membership.class_list):
                continue
            if (rows := self._asker.due(refits, ready)) and self._rounds.is_left:
                self._rounds.spend()
                await self._asker.ask(refits, ready, rows)
            if (trouble := self._trouble(refits, ready)) != refits.trouble:
                refits.trouble = trouble
                if trouble:
                    log.warning("the calibration cannot follow the members: %s", trouble)
                self._changed()

    async def fit(self) -> None:
        for refits in self._store.refits.values():
            if wanted := refits.next_wanted():
                (occasion, votes), started = wanted, time.monotonic()
                await asyncio.to_thread(refits.fit, occasion, votes)
                self._changed()
                if occasion.asked is occasion.answered:
                    log.info("fitted the calibration again, for %d clients", len(votes.cohort))
                else:
                    await asyncio.sleep(min(_REST_FOR_WORK * (time.monotonic() - started), 2))

    def _changed(self) -> None:
        self._store.version += 1
        self._membership.changes.announce()

    def _trouble(self, refits: Refits, ready: ReadyClients) -> str:
        for row, answer in enumerate(refits.answers(ready.cohort)):
            name = ready.statuses[row].name
            if answer:
                continue
            if not refits.kept.can_ask(ready.models[row], ready.encoder):
                return (
                    f"its images are not kept in the form that {name!r} takes, so run "
                    "`coinfer calibrate` again; with --keep it then follows by itself"
                )
            if why := self._asker.trouble(ready, row):
                return f"{name!r} must be asked again, and {why}"
            if not self._rounds.is_left:
                return f"members change so often that they are asked every {_ROUND_SECONDS:g} s"
        return ""
