"""The rules that an aggregator offers: the table's, and the fitted one in its state folder."""

import logging
from collections.abc import Sequence
from pathlib import Path

from coinfer.aggregation import RULES
from coinfer.aggregation.fitting import Fitting, from_bytes
from coinfer.aggregation.votes import Combined, Voter, Votes
from coinfer.core.storage import write_file
from coinfer.errors import BadFormat, NotFound, Unavailable, unknown_name

RULE_NAMES = (*RULES, "learned")
_NOT_FITTED = "the rule 'learned' is not fitted; run `coinfer fit --data` with labelled images"
log = logging.getLogger(__name__)


class Rulebook:
    def __init__(self, state: Path) -> None:
        self._file = state / "rules" / "learned" / "rule.safetensors"
        self._fitting: Fitting | None = None
        self._damage = ""
        self._loaded: tuple[int, int] | None = None

    def reload(self) -> bool:
        """Load the fitted rule if its file has changed, and say whether it had."""
        try:
            status = self._file.stat()
            stamp = (status.st_ino, status.st_mtime_ns)
        except OSError:
            stamp = None
        if stamp == self._loaded:
            return False
        try:
            fitting = from_bytes(self._file.read_bytes(), str(self._file)) if stamp else None
            self._fitting, self._damage = fitting, ""
        except (BadFormat, OSError) as error:
            self._fitting, self._damage = None, str(error)
            log.error("%s", error)
        self._loaded = stamp
        return True

    def install(self, content: bytes) -> None:
        from_bytes(content)
        self.reload()
        if self._damage:
            raise BadFormat(f"the installed rule was not replaced: {self._damage}")
        try:
            write_file(self._file, content)
        except OSError as error:
            raise Unavailable(
                f"the aggregator cannot store the rule ({error.strerror}); check its --state"
            ) from error
        self.reload()

    def content(self) -> bytes:
        if not self._fitting:
            raise NotFound(self._damage or _NOT_FITTED)
        return self._file.read_bytes()

    def obstacle(self, rule: str, voters: Sequence[Voter], any_evidence: bool) -> str:
        """Why a rule cannot be used with these clients; empty if it can."""
        if not voters:
            return "no client is ready"
        if rule == "evidence" and not any_evidence:
            return "no ready client has a recipe that gives evidence"
        if rule != "learned":
            return ""
        if not self._fitting:
            return self._damage or _NOT_FITTED
        return self._fitting.rule.staleness(voters) or ""

    def combine(self, rule: str, votes: Votes) -> Combined:
        fitting = self._fitting
        if rule == "auto" and fitting and fitting.is_best and fitting.rule.fits(votes):
            return fitting.rule(votes)
        if rule == "learned":
            if not fitting:
                raise Unavailable(self._damage or _NOT_FITTED)
            return fitting.rule(votes)
        if rule not in RULES:
            raise unknown_name("rule", rule, RULE_NAMES)
        return RULES[rule](votes)
