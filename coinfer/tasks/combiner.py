"""From the clients' answers to a result: choosing the rule, and the calibration that holds."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace

from coinfer.core.answers import Answer
from coinfer.core.decisions import CalibrationStatus
from coinfer.core.labels import listed
from coinfer.core.results import Result
from coinfer.core.tasks import RuleStatus
from coinfer.decisions.calibration import Calibration, Calibrations
from coinfer.decisions.deciding import UNCALIBRATED, Appearance, Match
from coinfer.decisions.matching import best_match
from coinfer.decisions.refits import Occasion, remember
from coinfer.errors import unknown_name
from coinfer.strategies import AUTO, Cohort, Rule
from coinfer.tasks.definitions import Definition
from coinfer.tasks.rulebook import Rulebook

_KEPT_MATCHES = 64


class Combiner:
    """For one definition of a task. Any thread may call any method."""

    def __init__(self, store: Rulebook, definition: Definition | None = None) -> None:
        self._store, self._definition = store, definition or Definition()
        self._matches: OrderedDict[object, Match] = OrderedDict()
        self._last: dict[tuple[str, bool], tuple[Calibrations, Match]] = {}
        self._lock = threading.Lock()

    def statuses(self, cohort: Cohort) -> tuple[RuleStatus, ...]:
        def status(name: str, rule: Rule) -> RuleStatus:
            reason = rule.why_unusable(cohort) if cohort else "no client is ready"
            fit = rule.choose(cohort).digest if cohort else ""
            return RuleStatus(name, not reason, reason, self.calibration(name, cohort), fit)

        rules = self._store.rules.items()
        return tuple(status(name, rule) for name, rule in rules if self._serves(rule))

    def _serves(self, rule: Rule) -> bool:
        return self._definition.kind in rule.kinds

    def calibration(self, rule: str, cohort: Cohort) -> CalibrationStatus:
        if damage := self._store.damage(rule):
            return CalibrationStatus(reason=damage)
        if not cohort:
            return CalibrationStatus(kept=self._store.kept(rule))
        return self.match(rule, cohort).status

    def match(self, rule: str, cohort: Cohort) -> Match:
        """The calibration that holds when all of a cohort answers."""
        return self._match(rule, cohort, cohort, self._store.rules[rule].choose(cohort))

    def combine(
        self,
        rule: str,
        cohort: Cohort,
        answers: Sequence[Answer | None],
        *,
        explain: bool = False,
        unfitted: bool = False,
        calibrated: bool = True,
        appearance: Appearance | None = None,
        local: bool = False,
        is_exact: bool = True,
        size: int = 1,
    ) -> Result:
        """A rule's result from one answer, or None, for each client of the cohort.

        `unfitted` puts `auto` among the stateless rules in the place of any fitted one. `local`
        says that the query had features alone, and so passed some ready clients over. No
        calibration vouches for answers whose plan was not exact. Each image is judged as a part
        of a case of this `size`.
        """
        if rule not in (rules := self._store.rules) or not self._serves(rules[rule]):
            raise unknown_name("rule", rule, (n for n, r in rules.items() if self._serves(r)))
        votes = cohort.votes(answers)
        chosen = rules[rule].choose(votes.cohort)
        if unfitted and chosen.fitted:
            chosen = AUTO.choose(votes.cohort)
        result = chosen(votes, explain)
        if missing := self._store.missing(votes.cohort, local):
            result = replace(result, missing=missing)
        if (normal := self._definition.normal) and not result.normal:
            result = replace(result, normal=votes.cohort.label_space.spelt([normal])[0])
        if not calibrated:
            return result
        match = self._match(rule, cohort, votes.cohort, chosen, local)
        if not is_exact:
            match = match.stale("a site has just left")
        result = match.apply(result, appearance, size)
        unlabelled = self._definition.unlabelled(votes.cohort.label_space)
        return result.blind_to(unlabelled) if unlabelled else result

    def _match(
        self, rule: str, asked: Cohort, answered: Cohort, basis: Rule, local: bool = False
    ) -> Match:
        store, normal = self._store, self._definition.normal
        version = store.version
        if not (calibrations := store.calibrations(rule)):
            return UNCALIBRATED
        occasion = Occasion(asked, answered, basis, normal, self._definition.classes)
        key = version, rule, local, occasion.key
        if match := self._matches.get(key):
            if match.status.state == "stale" and not basis.fitted:
                for waiting in store.refits_for(rule):
                    waiting.want(occasion)
            return match

        def refit(calibration: Calibration, stored: Match) -> Match:
            refits = store.refits_of(calibration)
            # A fitted rule may have learnt from these very images.
            if not refits or basis.fitted:
                return stored
            return refits.match(occasion, stored).as_strict_as(stored)

        trouble = "a client did not answer" if len(answered) < len(asked) else ""
        if missing := store.missing(answered, local):
            trouble = trouble or f"a later calibration had {listed(missing.clients)} too"
        match = best_match(calibrations, asked, basis, normal, occasion.classes, trouble, refit)
        match = Match(replace(match.status, kept=store.kept(rule)), match.decider)
        with self._lock:
            if (last := self._last.get((rule, local))) and last[0] is calibrations:
                match = match.as_strict_as(last[1])
            self._last[rule, local] = calibrations, match
            remember(self._matches, key, match, _KEPT_MATCHES)
        return match
