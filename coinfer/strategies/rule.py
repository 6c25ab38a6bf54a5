"""The interface of every rule, stateless or fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from coinfer.core.arrays import Floats
from coinfer.core.kinds import KIND_NAMES, SINGLE_LABEL, KindName
from coinfer.core.predictions import RESULTS
from coinfer.core.results import Result, Vote
from coinfer.errors import Unavailable
from coinfer.strategies.cohort import Cohort, Votes
from coinfer.strategies.pooling import familiarity

REVISION = 3
"""Raise this when the same answers would give another result.

Calibrations, fitted rules and audits' verdicts then go stale, and the lab scores its answers again.
"""


class Scored(NamedTuple):
    probabilities: Floats
    """[images, classes]"""
    weights: Callable[[], Floats]
    """Computes [images, clients], in which each row sums to 1."""
    misfit: Floats | None = None
    """[images]; how far the raw scores are from those of a clear case, which a softmax hides."""

    @classmethod
    def softmax(cls, cohort: Cohort, scores: Floats, shares: Floats) -> "Scored":
        """From `scores: [images, classes]` and `shares: [entries]` or [images, entries]."""
        odds = np.exp(scores - scores.max(1, keepdims=True))
        odds /= odds.sum(1, keepdims=True)
        return cls(odds, lambda: cohort.by_client(shares * odds.take(cohort.columns, 1)))


class Rule(ABC):
    name: str
    summary: str
    """One sentence for users, in the API's reference and the dashboard."""
    fitted = False
    """It was fitted on labelled images, and holds for one cohort."""
    kinds: Sequence[KindName] = (SINGLE_LABEL,)
    """Of the tasks that it serves."""

    @property
    def digest(self) -> str:
        """What tells one fit of the rule from another; empty for a stateless rule."""
        return ""

    @abstractmethod
    def score(self, votes: Votes) -> Scored:
        """The result for one chunk of images. An image's result depends on no other image."""

    def familiarity(self, votes: Votes) -> Floats:
        return familiarity(votes)

    def why_unusable(self, cohort: Cohort) -> str:
        """Why it cannot be used with these clients, and the fix; empty if it can."""
        return ""

    def suits(self, cohort: Cohort) -> bool:
        """Whether `auto` should take it for these clients."""
        return False

    def choose(self, cohort: Cohort) -> "Rule":
        """The rule that does the work for these clients."""
        return self

    def __call__(self, votes: Votes, explain: bool = False) -> Result:
        rule = self.choose(votes.cohort)
        if reason := rule.why_unusable(votes.cohort):
            raise Unavailable(reason)
        return rule.result(votes, explain)

    def result(self, votes: Votes, explain: bool) -> Result:
        """Combine in chunks, with little memory beyond the answers and the result."""
        probabilities = np.empty((votes.images, len(votes.labels)), np.float32)
        familiar = np.empty(votes.images, np.float32)
        weights = np.empty((len(votes.cohort) if explain else 0, votes.images), np.float32)
        rows, misfits = slice(0, 0), []
        for chunk in votes.chunks():
            rows = slice(rows.stop, rows.stop + chunk.images)
            probabilities[rows], weigh, misfit = self.score(chunk)
            if misfit is not None:
                misfits.append(misfit)
            familiar[rows] = self.familiarity(chunk)
            if explain:
                weights[:, rows] = weigh().T
        shares = zip(votes.cohort.clients, votes.answers, weights, strict=False)
        explained = [Vote(*share) for share in shares]
        misfit = np.concatenate(misfits) if misfits else None
        return RESULTS[self.kinds[0]](
            self.name, votes.labels, probabilities, familiar, misfit=misfit, votes=explained
        )


class Auto(Rule):
    """The first of some rules that suits the clients who answered. The last suits all."""

    name = "auto"
    summary = "The best rule that the answering clients allow."
    kinds = KIND_NAMES

    def __init__(self, choices: Sequence[Rule]) -> None:
        self._choices = choices

    def choose(self, cohort: Cohort) -> Rule:
        return next(rule for rule in self._choices if rule.suits(cohort))

    def score(self, votes: Votes) -> Scored:
        return self.choose(votes.cohort).score(votes)


class Unfitted(Rule):
    """Keeps the place of a fitted rule that is not installed."""

    fitted = True

    def __init__(self, rule: type[Rule], damage: str = "") -> None:
        self.name, self.summary = rule.name, rule.summary
        self._reason = damage or (
            f"the rule {rule.name!r} is not fitted; run `coinfer fit --data` with labelled images"
        )

    def why_unusable(self, cohort: Cohort) -> str:
        return self._reason

    def score(self, votes: Votes) -> Scored:
        raise Unavailable(self._reason)
