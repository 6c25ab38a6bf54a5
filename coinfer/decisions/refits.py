"""One calibration with its set, fitted again for each cohort that asks."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from coinfer.core.answers import Answer
from coinfer.core.cases import members_of
from coinfer.core.class_list import ClassList
from coinfer.core.decisions import FITTING
from coinfer.core.labels import LabelSpace
from coinfer.core.storage import digest_bytes
from coinfer.decisions.calibration import Calibration
from coinfer.decisions.calibration_set import CalibrationSet, answer_keys
from coinfer.decisions.cases import calibrate
from coinfer.decisions.deciding import Match
from coinfer.decisions.kinds import KINDS
from coinfer.decisions.matching import classes_of
from coinfer.decisions.observations import Observations, held_positions
from coinfer.errors import CoinferError
from coinfer.strategies import Cohort, Rule, Votes

_KEPT_FITS, _KEPT_WANTS = 64, 8
_KEPT_COHORTS = 4
"""Of answers, so that a site which comes and goes has nobody asked twice."""
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


def cohort_key(cohort: Cohort) -> str:
    """Equal for cohorts of the same clients, models and classes. Use `cohort.derived`."""
    return digest_bytes(repr([cohort.identity, cohort.labels]).encode())


@dataclass(frozen=True, eq=False)
class Occasion:
    """All that a calibration depends on, but for its images."""

    asked: Cohort
    answered: Cohort
    basis: Rule
    normal: str
    classes: ClassList | None

    @property
    def key(self) -> tuple[str, ...]:
        cohorts = self.asked.derived(cohort_key), self.answered.derived(cohort_key)
        return *cohorts, self.basis.name, self.normal


def remember(latest: "OrderedDict[_Key, _Value]", key: _Key, value: _Value, most: int) -> None:
    latest[key] = value
    latest.move_to_end(key)
    while len(latest) > most:
        latest.popitem(last=False)


class Refits:
    """Any thread may call any method."""

    def __init__(
        self, calibration: Calibration, kept: CalibrationSet, expected: Sequence[str] = ()
    ) -> None:
        """The `expected` classes are missed when nobody holds them, as its own are."""
        assert calibration.labelled
        self.calibration, self.kept, self.labelled = calibration, kept, calibration.labelled
        self._expected = expected
        self.groups = np.array(self.labelled.groups)
        self.trouble = ""
        """Why the present members' answers cannot be had."""
        self._answers: OrderedDict[object, Answer] = OrderedDict()
        self._fits: OrderedDict[object, Match | str] = OrderedDict()
        self._wanted: OrderedDict[object, Occasion] = OrderedDict()
        self._lock = threading.RLock()

    def truths(self, classes: ClassList | None) -> list[str]:
        kind, truths = KINDS[self.calibration.kind], self.labelled.truths
        renamed = (
            {each: kind.renamed(each, classes.name_of) for each in set(truths)} if classes else {}
        )
        return [renamed.get(each, each) for each in truths]

    def answers(self, cohort: Cohort) -> list[Answer | None]:
        """Those that it has of a cohort's clients."""
        with self._lock:
            keys = cohort.derived(answer_keys)
            for key in filter(self._answers.__contains__, keys):
                self._answers.move_to_end(key)
            return [self._answers.get(key) or self.kept.answer(key) for key in keys]

    def learn(self, cohort: Cohort, answers: Sequence[Answer | None]) -> None:
        with self._lock:
            for key, answer in zip(cohort.derived(answer_keys), answers, strict=True):
                if answer:
                    remember(self._answers, key, answer, _KEPT_COHORTS * max(len(cohort), 16))

    def match(self, occasion: Occasion, stored: Match) -> Match:
        """Its fit for this occasion. Until there is one, it is wanted, and `stored` serves."""
        with self._lock:
            if isinstance(fit := self._fits.get(occasion.key), Match):
                self._fits.move_to_end(occasion.key)
                return fit
        self.want(occasion)
        if stored.status.state == "current":
            return stored
        reason = f"{stored.status.reason}; {fit or self.trouble or FITTING}"
        return Match(replace(stored.status, reason=reason), stored.decider)

    def want(self, occasion: Occasion) -> None:
        """Only the latest few wants are kept, so whoever still waits says so again."""
        with self._lock:
            if occasion.key not in self._fits:
                remember(self._wanted, occasion.key, occasion, _KEPT_WANTS)

    def next_wanted(self) -> tuple[Occasion, Votes] | None:
        """The latest that has all its answers, whole cohorts first."""
        with self._lock:
            latest = reversed(self._wanted.values())
            for occasion in sorted(latest, key=lambda each: each.asked is not each.answered):
                names = occasion.answered.identity
                pairs = zip(occasion.asked.identity, self.answers(occasion.asked), strict=True)
                answers = [answer if name in names else None for name, answer in pairs]
                if sum(answer is not None for answer in answers) == len(names):
                    return occasion, occasion.asked.votes(answers)
        return None

    def fit(self, occasion: Occasion, votes: Votes) -> None:
        fit: Match | str
        try:
            result = replace(occasion.basis(votes), appearance=self.kept.appearance)
            seen = Observations(
                votes.cohort,
                result,
                self.truths(occasion.classes),
                self.groups,
                self.labelled.cases,
            )
            if tiled := self.labelled.tiled:
                merged = result.merged(list(members_of(tiled).values()))
                seen = replace(seen.of_rows(merged.drivers), result=merged.result)
            aims = self.calibration.model_copy(update={"normal": occasion.normal})
            decider = calibrate(seen, aims, self._absent(occasion)).decider
            fit = Match(decider.status(), decider)
        except CoinferError as error:
            fit = f"it cannot be fitted for those who are here: {error}"
        with self._lock:
            self._wanted.pop(occasion.key, None)
            remember(self._fits, occasion.key, fit, _KEPT_FITS)

    def _absent(self, occasion: Occasion) -> list[str]:
        """The classes that were held when it was made, and are not now."""
        then = LabelSpace([*classes_of(self.calibration, occasion.classes), *self._expected]).labels
        positions = held_positions(occasion.answered, then)
        return [name for name, position in zip(then, positions, strict=True) if position < 0]
