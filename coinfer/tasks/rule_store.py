"""The rules that a task offers: the table's, and the fitted one and calibrations that it stores."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from coinfer.core.answers import Answer
from coinfer.core.decisions import CalibrationStatus, Missing
from coinfer.core.labels import listed
from coinfer.core.results import Result
from coinfer.core.tasks import Artifact, RuleStatus
from coinfer.decisions.calibration import UNCALIBRATED, Appearance, Calibration, Calibrations, Match
from coinfer.decisions.missing import RollCall
from coinfer.errors import unknown_name
from coinfer.strategies import AUTO, RULES, Cohort, Rule, rule_table
from coinfer.strategies.rule import Unfitted
from coinfer.strategies.voting import learned
from coinfer.strategies.voting.learned import Learned
from coinfer.tasks.artifacts import ArtifactFile


class RuleStore:
    """Any thread may call any method."""

    def __init__(self, state: Path) -> None:
        """`state` is the task's folder."""
        self._fitted = ArtifactFile(
            state / "rules" / Learned.name / "rule.safetensors", "rule", learned.from_bytes
        )
        self._calibrations = {
            name: ArtifactFile(
                state / "rules" / name / "calibration.json", "calibration", Calibrations.from_bytes
            )
            for name in RULES
        }
        self._files: list[ArtifactFile[Any]] = [self._fitted, *self._calibrations.values()]
        self._lock = threading.RLock()
        self._take_up()

    def reload(self) -> bool:
        """Load what has changed on disk, and say whether anything had."""
        with self._lock:
            if changed := any([file.reload() for file in self._files]):  # noqa: C419
                self._take_up()
            return changed

    def _take_up(self) -> None:
        fitted, every = self._fitted.installed, self._every_calibration()
        self.rules = rule_table(fitted.value or Unfitted(Learned, fitted.damage))
        self._roll_calls = {local: RollCall(every, local) for local in (False, True)}

    def _every_calibration(self) -> list[Calibration]:
        values = (file.installed.value for file in self._calibrations.values())
        return [each for value in values if value for each in value.every]

    @property
    def installed(self) -> tuple[Artifact, ...]:
        return tuple(
            file.installed.artifact for file in self._files if file.installed.artifact.time
        )

    def file(self, kind: str, name: str) -> ArtifactFile[Any]:
        files: dict[str, ArtifactFile[Any]] = {Learned.name: self._fitted}
        if name not in (files := files if kind == "rule" else self._calibrations):
            raise unknown_name("rule", name, files)
        return files[name]

    def copy(self, artifact: Artifact, content: bytes) -> bool:
        """Take over what a replica has installed or removed, unless this one's is newer."""
        with self._lock:
            self.reload()
            file = self.file(artifact.kind, artifact.name)
            own = file.installed.artifact
            if is_newer := (artifact.time, artifact.digest) > (own.time, own.digest):
                if content:
                    file.parse(content, f"the replica's {artifact.kind}")
                file.write(content or None, artifact.time)
                self.reload()
            return is_newer

    def install(self, content: bytes) -> None:
        learned.from_bytes(content)
        with self._lock:
            self.reload()
            self._fitted.write(content)
            # The same clients now give other probabilities.
            for rule in (AUTO.name, Learned.name):
                self.remove_calibration(rule, lambda each: each.basis == Learned.name)

    def install_calibration(self, content: bytes) -> Calibrations:
        new = Calibrations.from_bytes(content)
        with self._lock:
            self.reload()
            file = self.file("calibration", new.rule)
            serial = 1 + max((each.serial for each in self._every_calibration()), default=0)
            digests = {name: rule.digest for name, rule in self.rules.items()}
            stamped = (
                each.model_copy(update={"serial": serial, "fit": digests.get(each.basis, "")})
                for each in new.every
            )
            new = Calibrations(new.rule, tuple(stamped))
            content = (file.installed.value or Calibrations(new.rule)).replaced_by(new).to_bytes()
            Calibrations.from_bytes(content)
            file.write(content)
            self.reload()
        return new

    def remove_calibration(
        self, rule: str, which: Callable[[Calibration], bool] | None = None
    ) -> None:
        """Remove some of a rule's, or by default all, and only then a file that cannot be read."""
        with self._lock:
            self.reload()
            file = self.file("calibration", rule)
            every = file.installed.value.every if file.installed.value else ()
            rest = tuple(each for each in every if which and not which(each))
            if not which or rest != every:
                file.write(Calibrations(rule, rest).to_bytes() if rest else None)
                self.reload()

    def statuses(self, cohort: Cohort) -> tuple[RuleStatus, ...]:
        def status(name: str, rule: Rule) -> RuleStatus:
            reason = rule.why_unusable(cohort) if cohort else "no client is ready"
            fit = rule.choose(cohort).digest if cohort else ""
            return RuleStatus(name, not reason, reason, self.calibration(name, cohort), fit)

        return tuple(status(name, rule) for name, rule in self.rules.items())

    def calibration(self, rule: str, cohort: Cohort) -> CalibrationStatus:
        if damage := self._calibrations[rule].installed.damage:
            return CalibrationStatus(reason=damage)
        if not cohort:
            return CalibrationStatus()
        match = self._match(rule, cohort, self.rules[rule].choose(cohort))
        if missing := self.missing(cohort):
            match = match.stale(f"a later calibration had {listed(missing.clients)} too")
        return match.status

    def missing(self, cohort: Cohort, local: bool = False) -> Missing:
        return cohort.derived(self._roll_calls[local])

    def _match(self, rule: str, cohort: Cohort, basis: Rule) -> Match:
        calibrations = self._calibrations[rule].installed.value
        return calibrations.match(cohort, basis) if calibrations else UNCALIBRATED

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
    ) -> Result:
        """A rule's result from one answer, or None, for each client of the cohort.

        `unfitted` puts `auto` among the stateless rules in the place of any fitted one. `local`
        says that the query had features alone, and so passed some ready clients over.
        """
        if rule not in self.rules:
            raise unknown_name("rule", rule, self.rules)
        votes = cohort.votes(answers)
        chosen = self.rules[rule].choose(votes.cohort)
        if unfitted and chosen.fitted:
            chosen = AUTO.choose(votes.cohort)
        result = chosen(votes, explain)
        match = self._match(rule, cohort, chosen) if calibrated else UNCALIBRATED
        if missing := self.missing(votes.cohort, local):
            result = replace(result, missing=missing)
        if missing or len(votes.cohort) < len(cohort):
            match = match.stale("a client did not answer")
        return match.apply(result, appearance)
