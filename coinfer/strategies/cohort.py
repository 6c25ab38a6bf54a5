"""The clients that a query goes to, and their answers: the input of every rule.

A client has few of a large network's classes, so nothing here is laid out as clients by classes.
An *entry* is one label of one client. Arrays over entries hold the clients' own, end to end.
"""

import copy
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from coinfer.core.answers import DISTANCE_POWER, EVIDENCE_FLOOR, LEAST_DISTANCE, Answer
from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.core.labels import LabelSpace
from coinfer.core.spec import ClientStatus, ModelSpec

T = TypeVar("T")

_KEPT_SUBSETS = 4
_SMALL_MATRIX = 2**13
"""Up to this size, a product with a matrix of ones and zeros is the quickest way to sum."""
_CHUNK_VALUES = 2**18
"""Images are combined so many values at a time, which bounds every rule's working memory."""

# A client without evidence is as sure of strangers as of its own images. So its best answer ranks
# below an image that another client recognises.
_HANDICAP = 1.5
# Rounded or label-only answers hold zeros, and one client's zero must not veto a class. Over many
# classes the floor is lower, or it would add up to most of the probability.
_LEAST_PROBABILITY = 0.003
_ALL_FLOORS = 0.03


class Cohort:
    """Clients with models, and the union of their classes. Made once, and used for many queries.

    It never changes, so threads may share it.
    """

    clients: tuple[ClientStatus, ...]
    models: tuple[ModelSpec, ...]
    gives_evidence: Mask
    """[clients]"""
    owners: Integers
    """[entries]; each entry's client."""
    columns: Integers
    """[entries]; its class, as a position in `labels`."""
    counts: Floats
    """[entries]; its training images."""

    def __init__(self, clients: Sequence[ClientStatus]) -> None:
        models = [client.model for client in clients if client.model]
        if len(models) < len(clients):
            raise ValueError("every client of a cohort needs a model")
        labels = [label for model in models for label in model.labels]
        self.label_space = LabelSpace(labels)
        self.labels = self.label_space.labels
        self._lay_out(
            clients,
            [model.score == "evidence" for model in models],
            self.label_space.positions(labels),
            np.array([count for model in models for count in model.counts], np.float64),
        )

    def _lay_out(
        self,
        clients: Sequence[ClientStatus],
        gives_evidence: Sequence[bool],
        columns: Integers,
        counts: Floats,
    ) -> None:
        self.clients = tuple(clients)
        self.models = tuple(client.model for client in clients if client.model)
        self.gives_evidence = np.array(gives_evidence, bool)
        self.columns, self.counts = columns, counts
        sizes = np.array([len(model.labels) for model in self.models], np.intp)
        self.owners = np.repeat(np.arange(len(sizes)), sizes)
        self._starts = sizes.cumsum() - sizes
        self._small = len(columns) * max(len(sizes), len(self.labels)) <= _SMALL_MATRIX
        if self._small:
            self._to_clients = np.eye(len(sizes))[self.owners]
            self._to_classes = np.eye(len(self.labels))[columns]
        self._expected = tuple(gives_evidence)
        self._subsets: dict[tuple[bool | None, ...], Cohort] = {}
        self._derived: dict[Callable[[Cohort], Any], Any] = {}

    def __len__(self) -> int:
        return len(self.clients)

    def votes(self, answers: Sequence[Answer | None]) -> "Votes":
        """One answer for each client. None leaves a client out; one at least must answer."""
        given = tuple(None if a is None else a.evidence is not None for a in answers)
        cohort = self if given == self._expected else self._subset(given)
        return Votes(cohort, [answer for answer in answers if answer is not None])

    def _subset(self, given: tuple[bool | None, ...]) -> "Cohort":
        """Those who answered, with the kind of score that each really gave. The classes stay."""
        if (subset := self._subsets.get(given)) is None:
            kept = np.array([kind is not None for kind in given])[self.owners]
            subset = copy.copy(self)
            subset._lay_out(
                [c for c, kind in zip(self.clients, given, strict=True) if kind is not None],
                [kind for kind in given if kind is not None],
                self.columns[kept],
                self.counts[kept],
            )
            self._subsets = dict([*self._subsets.items(), (given, subset)][-_KEPT_SUBSETS:])
        return subset

    def derived(self, derive: "Callable[[Cohort], T]") -> T:
        """`derive(self)`, computed once: for the part of a rule that depends on no image."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        result: T = self._derived[derive]
        return result

    @property
    def identity(self) -> dict[str, str]:
        """Each client's name, and a digest of all that decides its answers.

        A calibration, a fitted rule and an audit's verdict hold for one identity.
        """
        return self.derived(_identity)

    def changes_since(self, then: Mapping[str, str]) -> str:
        """The first few differences from an earlier identity, in words; empty for none."""
        if (now := self.identity) == then:
            return ""
        changes = [f"{name} is missing" for name in then if name not in now]
        changes += [f"{name} is new" for name in now if name not in then]
        changes += [
            f"{name} has another model, another defence or other classes"
            for name, digest in then.items()
            if now.get(name, digest) != digest
        ]
        more = f", and {len(changes) - 3} more" if len(changes) > 3 else ""
        return ", ".join(changes[:3]) + more

    def by_client(self, values: Floats) -> Floats:
        """Sums: [..., entries] to [..., clients]."""
        if self._small:
            return values @ self._to_clients
        return np.add.reduceat(values, self._starts, axis=-1)

    def by_class(self, values: Floats) -> Floats:
        """Sums: [entries] to [classes], or [images, entries] to [images, classes]."""
        if self._small:
            return values @ self._to_classes
        classes, cells = len(self.labels), self.columns
        rows = values.size // len(cells)
        if rows > 1:
            cells = cells + np.arange(0, rows * classes, classes)[:, None]
        sums: Any = np.bincount(cells.ravel(), values.ravel(), rows * classes)
        return np.reshape(sums, (*values.shape[:-1], classes))

    def shares(self, counts: Floats) -> Floats:
        """[entries]; each entry's part of its class's `counts: [entries]`."""
        totals = self.by_class(counts)
        return counts / np.where(totals > 0, totals, 1)[self.columns]

    @property
    def held(self) -> Mask:
        """[classes]; whether some client has training images of it."""
        return self.derived(_held)

    def classes_held(self) -> Floats:
        """[clients]; of how many classes each has training images."""
        return self.by_client(np.sign(self.counts))


class Votes:
    """The answers of all of a cohort's clients for some images. It copies none until asked."""

    def __init__(self, cohort: Cohort, answers: Sequence[Answer]) -> None:
        self.cohort, self.answers, self.labels = cohort, answers, cohort.labels
        self.images = len(answers[0].confidence)

    def of_images(self, rows: slice | Integers) -> "Votes":
        return Votes(self.cohort, [answer.of_images(rows) for answer in self.answers])

    def of_clients(self, rows: Sequence[int] | Integers) -> "Votes":
        kept = set(rows)
        return self.cohort.votes([a if row in kept else None for row, a in enumerate(self.answers)])

    def chunks(self) -> Iterator["Votes"]:
        step = max(1, _CHUNK_VALUES // max(len(self.cohort.columns), len(self.labels)))
        if step >= self.images:
            yield self
        else:
            for start in range(0, self.images, step):
                yield self.of_images(slice(start, start + step))

    @cached_property
    def probabilities(self) -> Floats:
        """[images, entries]"""
        return np.concatenate([a.probabilities for a in self.answers], 1, dtype=np.float32)

    @cached_property
    def confidence(self) -> Floats:
        """[images, clients]"""
        return np.array([answer.confidence for answer in self.answers], np.float32).T

    @cached_property
    def evidence(self) -> Floats:
        """[images, entries]; imputed as log(confidence × probability) where a client gives none."""
        scores = [a.probabilities if a.evidence is None else a.evidence for a in self.answers]
        evidence: Floats = np.concatenate(scores, 1, dtype=np.float32)
        if len(imputed := self.cohort.derived(_without_evidence)):
            floor = min(_LEAST_PROBABILITY, _ALL_FLOORS / len(self.labels))
            entries = slice(None) if len(imputed) == evidence.shape[1] else imputed
            claimed = evidence[:, entries] * self.confidence.take(self.cohort.owners[entries], 1)
            evidence[:, entries] = np.log(claimed + floor) - _HANDICAP
        for entries, shares, unheld in self.cohort.derived(_distance_scales):
            # Similar images lie close together, so differences of distances say little and ratios
            # much. The nearest class keeps its level, which says how familiar the image is.
            logs = np.log(np.maximum(-evidence, LEAST_DISTANCE))
            nearest = (self.cohort.by_class(shares * logs) + unheld).min(1, keepdims=True)
            spread = -np.exp(nearest) - DISTANCE_POWER * (logs[:, entries] - nearest)
            evidence[:, entries] = np.maximum(spread, EVIDENCE_FLOOR)
        return evidence


def _distance_scales(cohort: Cohort) -> list[tuple[Integers, Floats, Floats]]:
    """For each: its entries, all entries' shares in it, and infinity for each class it lacks."""
    names = np.array([model.scale.name for model in cohort.models])
    scales: list[tuple[Integers, Floats, Floats]] = []
    for name in {model.scale.name for model in cohort.models if model.scale.is_of_distances}:
        if (on_it := ((names == name) & cohort.gives_evidence)[cohort.owners]).any():
            shares = cohort.shares(cohort.counts * on_it)
            unheld = np.where(cohort.by_class(shares) > 0, 0, np.inf)
            scales.append((np.flatnonzero(on_it), shares, unheld))
    return scales


def _held(cohort: Cohort) -> Mask:
    return np.bincount(cohort.columns, cohort.counts, len(cohort.labels)) > 0


def _without_evidence(cohort: Cohort) -> Integers:
    return np.flatnonzero(~cohort.gives_evidence[cohort.owners])


def _identity(cohort: Cohort) -> dict[str, str]:
    """A class may be spelt otherwise, and it is the same model."""
    keys = iter(np.array(cohort.label_space.keys, object)[cohort.columns].tolist())
    identity = {}
    for client, model in zip(cohort.clients, cohort.models, strict=True):
        described = "\0".join([model.model_id, *islice(keys, len(model.labels))])
        # Stored digests have these only where they are set.
        described += "".join(f"\1{text}" for text in (client.defence, model.merging) if text)
        identity[client.name] = hashlib.sha256(described.encode()).hexdigest()[:16]
    return identity
