"""The rules that an aggregator offers: the table's, and what its state folder adds to them."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Generic, TypeVar

from coinfer.core.answers import Answer
from coinfer.core.decisions import CalibrationStatus, Missing
from coinfer.core.labels import listed
from coinfer.core.storage import write_file
from coinfer.decisions.calibration import (
    UNCALIBRATED,
    Appearance,
    Calibration,
    Calibrations,
    Match,
)
from coinfer.decisions.missing import RollCall
from coinfer.errors import BadFormat, NotFound, Unavailable, unknown_name
from coinfer.strategies import AUTO, RULES, Cohort, Combined, rule_table
from coinfer.strategies.rule import Unfitted
from coinfer.strategies.voting import learned

T = TypeVar("T")
log = logging.getLogger(__name__)


class _StoredFile(Generic[T]):
    """A file that may be absent, and that another aggregator may replace."""

    def __init__(self, path: Path, parse: Callable[[bytes, str], T]) -> None:
        self.path, self._parse = path, parse
        self.value: T | None = None
        self.damage = ""
        self._stamp: tuple[int, int] | None = None

    def reload(self) -> bool:
        try:
            status = self.path.stat()
            stamp = (status.st_ino, status.st_mtime_ns)
        except OSError:
            stamp = None
        if stamp == self._stamp:
            return False
        try:
            value = self._parse(self.path.read_bytes(), str(self.path)) if stamp else None
            self.value, self.damage = value, ""
        except (BadFormat, OSError) as error:
            self.value, self.damage = None, str(error)
            log.error("%s", error)
        self._stamp = stamp
        return True

    def write(self, content: bytes | None, what: str) -> None:
        """None removes the file, a damaged one too."""
        if self.damage and content:
            raise BadFormat(f"the installed {what} was not replaced: {self.damage}")
        try:
            write_file(self.path, content) if content else self.path.unlink(missing_ok=True)
        except OSError as error:
            raise Unavailable(
                f"the aggregator cannot store the {what} ({error.strerror}); check its --state"
            ) from error


class RuleStore:
    """Any thread may call any method."""

    def __init__(self, state: Path) -> None:
        self.rules = RULES
        self._name = learned.Learned.name
        self._file = _StoredFile(
            state / "rules" / self._name / "rule.safetensors", learned.from_bytes
        )
        self._calibrations = {
            name: _StoredFile(state / "rules" / name / "calibration.json", Calibrations.from_bytes)
            for name in RULES
        }
        self._roll_calls = {local: RollCall((), local) for local in (False, True)}
        self._lock = threading.RLock()

    def reload(self) -> bool:
        """Load what has changed on disk, and say whether anything had."""
        with self._lock:
            if changed := self._file.reload():
                self.rules = rule_table(self._file.value or Unfitted(self._name, self._file.damage))
            if recalibrated := [file for file in self._calibrations.values() if file.reload()]:
                every = self._every_calibration()
                self._roll_calls = {local: RollCall(every, local) for local in (False, True)}
            return changed or bool(recalibrated)

    def _every_calibration(self) -> list[Calibration]:
        files = self._calibrations.values()
        return [each for file in files if file.value for each in file.value.every]

    def install(self, content: bytes) -> None:
        learned.from_bytes(content)
        self.reload()
        self._file.write(content, "rule")
        # The same clients now give other probabilities.
        for rule in (AUTO.name, self._name):
            self.remove_calibration(rule, lambda each: each.basis == self._name)
        self.reload()

    def content(self) -> bytes:
        if not self._file.value:
            raise NotFound(self.rules[self._name].why_unusable(Cohort([])))
        return self._file.path.read_bytes()

    def install_calibration(self, content: bytes) -> Calibrations:
        new = Calibrations.from_bytes(content)
        with self._lock:
            file = self._calibration_file(new.rule)
            serial = 1 + max((each.serial for each in self._every_calibration()), default=0)
            numbered = (each.model_copy(update={"serial": serial}) for each in new.every)
            new = Calibrations(new.rule, tuple(numbered))
            content = (file.value or Calibrations(new.rule)).replaced_by(new).to_bytes()
            Calibrations.from_bytes(content)
            file.write(content, "calibration")
            self.reload()
        return new

    def remove_calibration(
        self, rule: str, which: Callable[[Calibration], bool] | None = None
    ) -> None:
        """By default all of the rule's, and only then a file that cannot be read."""
        with self._lock:
            file = self._calibration_file(rule)
            every = file.value.every if file.value else ()
            rest = tuple(each for each in every if which and not which(each))
            if not which or rest != every:
                file.write(Calibrations(rule, rest).to_bytes() if rest else None, "calibration")
                self.reload()

    def _calibration_file(self, rule: str) -> _StoredFile[Calibrations]:
        if rule not in self._calibrations:
            raise unknown_name("rule", rule, RULES)
        self.reload()
        return self._calibrations[rule]

    def calibration(self, rule: str, cohort: Cohort) -> CalibrationStatus:
        if damage := self._calibrations[rule].damage:
            return CalibrationStatus(reason=damage)
        if not cohort:
            return CalibrationStatus()
        match = self._match(rule, cohort, self.rules[rule].choose(cohort).name)
        if missing := self.missing(cohort):
            match = match.stale(f"a later calibration had {listed(missing.clients)} too")
        return match.status

    def missing(self, cohort: Cohort, local: bool = False) -> Missing:
        return cohort.derived(self._roll_calls[local])

    def _match(self, rule: str, cohort: Cohort, basis: str) -> Match:
        calibrations = self._calibrations[rule].value
        return calibrations.match(cohort, basis) if calibrations else UNCALIBRATED

    def obstacles(self, cohort: Cohort) -> dict[str, str]:
        """For each rule, why it cannot be used with these clients; empty if it can."""
        return {
            name: rule.why_unusable(cohort) if cohort else "no client is ready"
            for name, rule in self.rules.items()
        }

    def combine(
        self,
        rule: str,
        cohort: Cohort,
        answers: Sequence[Answer | None],
        explain: bool = False,
        unfitted: bool = False,
        calibrated: bool = True,
        appearance: Appearance | None = None,
        local: bool = False,
    ) -> Combined:
        """From one answer, or None, for each client of the cohort.

        `unfitted` puts `auto` among the stateless rules in the place of any fitted one.
        """
        if rule not in self.rules:
            raise unknown_name("rule", rule, self.rules)
        votes = cohort.votes(answers)
        chosen = self.rules[rule].choose(votes.cohort)
        if unfitted and chosen.fitted:
            chosen = AUTO
        combined = chosen(votes, explain)
        match = self._match(rule, cohort, combined.rule) if calibrated else UNCALIBRATED
        if missing := self.missing(votes.cohort, local):
            combined = replace(combined, missing=missing)
        if missing or len(votes.cohort) < len(cohort):
            match = match.stale("a client did not answer")
        return match.apply(combined, appearance)
