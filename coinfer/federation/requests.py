"""What a user asks of the network through a gateway, and what comes back."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from coinfer.core.answers import Answer, concatenate
from coinfer.core.arrays import Floats, Pixels
from coinfer.core.spec import ClientStatus, ModelSpec


@dataclass(slots=True)
class Request:
    pixels: Pixels
    """[images, size, size, 3]"""
    rules: tuple[str, ...] = ("",)
    """All are applied to one round of answers. Empty names the aggregator's default."""
    explain: bool = False
    """The first rule's outcome carries the votes."""
    caller: str = ""
    """Whose share of the queue it uses."""
    user: str = ""
    request_id: str = ""

    @property
    def images(self) -> int:
        return len(self.pixels)

    @property
    def input_bytes(self) -> int:
        return self.pixels.nbytes

    @property
    def form(self) -> object:
        """Requests of equal form can share a batch."""
        return self.pixels.shape[1:]

    def of_images(self, rows: slice) -> "Request":
        return replace(self, pixels=self.pixels[rows])


@dataclass(frozen=True, slots=True)
class Vote:
    client: ClientStatus
    answer: Answer
    """Over the client's own labels."""
    weights: Floats
    """[images]; its share in the result."""

    @property
    def model(self) -> ModelSpec:
        assert self.client.model
        return self.client.model


@dataclass(frozen=True)
class Respondents:
    """The clients that answered, each as (name, model id)."""

    clients: tuple[tuple[str, str], ...]
    partly: tuple[tuple[str, str], ...] = ()
    """Those that answered only some batches of a large request."""

    @cached_property
    def cohort_id(self) -> str:
        """The same for the same clients with the same models, at any gateway and any time."""
        lines = sorted(f"{name}\t{model_id}\n" for name, model_id in (*self.clients, *self.partly))
        return hashlib.sha256("".join(lines).encode()).hexdigest()[:16]


@dataclass(slots=True)
class Outcome:
    """One rule's result for one request."""

    rule: str
    labels: Sequence[str]
    asked: int
    respondents: Respondents
    probabilities: Floats
    """[images, classes]"""
    familiarity: Floats
    """[images]"""
    votes: Sequence[Vote] = ()

    @property
    def answered(self) -> int:
        return len(self.respondents.clients)


def join_outcomes(outcomes: Sequence[Outcome]) -> Outcome:
    """Those of consecutive runs of images, between which clients may have come and gone."""
    labels = list(dict.fromkeys(label for outcome in outcomes for label in outcome.labels))
    columns = {label: column for column, label in enumerate(labels)}
    familiarity = np.concatenate([outcome.familiarity for outcome in outcomes])
    probabilities = np.zeros((len(familiarity), len(labels)), np.float32)
    start = 0
    for outcome in outcomes:
        rows = slice(start, start := start + len(outcome.familiarity))
        probabilities[rows, [columns[label] for label in outcome.labels]] = outcome.probabilities
    heard = [set(outcome.respondents.clients) for outcome in outcomes]
    always = set.intersection(*heard)
    answered = Respondents(tuple(sorted(always)), tuple(sorted(set.union(*heard) - always)))
    asked = max(outcome.asked for outcome in outcomes)
    votes = _join_votes(outcomes)
    return Outcome(outcomes[0].rule, labels, asked, answered, probabilities, familiarity, votes)


def _join_votes(outcomes: Sequence[Outcome]) -> list[Vote]:
    """Of the models that voted on every image."""
    runs: dict[object, list[Vote]] = {}
    for outcome in outcomes:
        for vote in outcome.votes:
            runs.setdefault((vote.client.name, vote.client.model), []).append(vote)
    return [
        Vote(
            votes[0].client,
            concatenate([vote.answer for vote in votes]),
            np.concatenate([vote.weights for vote in votes]),
        )
        for votes in runs.values()
        if len(votes) == len(outcomes)
    ]
